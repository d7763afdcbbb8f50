"""Progress and warnings. They go to stderr, through the `kasr` logger, so stdout holds results alone."""

import contextlib
import io
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator

LOG_EVERY_SECONDS = 30.0

logger = logging.getLogger("kasr")


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up each time, since a progress bar or a notebook may have replaced it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


logger.addHandler(_StderrHandler())
logger.setLevel(logging.INFO)
logger.propagate = False


def say(message: str) -> None:
    logger.info(message)


def warn(message: str) -> None:
    logger.warning(message)


def verbose() -> bool:
    """Whether the libraries' own logs and tracebacks are wanted (`--verbose` sets the variable)."""
    return os.environ.get("KASR_VERBOSE", "") not in ("", "0")


def on_terminal() -> bool:
    return sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)


def format_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.3g} {unit}"
    return f"{size / 1e3:.3g} kB"


@contextlib.contextmanager
def progress(title: str, total: float | None, *, log: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `update(done, note="")`: a bar on a terminal; elsewhere, if `log`, an occasional line."""
    if on_terminal():
        from rich import progress as bars
        from rich.console import Console

        columns = (*bars.Progress.get_default_columns(), bars.TextColumn("{task.fields[note]}", markup=False))
        with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total, note="")
            yield lambda done, note="": bar.update(task, completed=done, note=note)
        return

    last = time.monotonic()

    def update(done: float, note: str = "") -> None:
        nonlocal last
        if log and time.monotonic() - last >= LOG_EVERY_SECONDS:
            last = time.monotonic()
            share = f"{done / total:.0%}" if total else ""
            say(f"{title}: {share} {note}".rstrip())

    yield update


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops whatever libraries print meanwhile. Their native code writes straight to descriptor 2."""
    if verbose():
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, contextlib.redirect_stdout(io.StringIO()):
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)

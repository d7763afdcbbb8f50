"""Progress and warnings. They go to stderr, through the `kasr` logger, so stdout holds results alone."""

import contextlib
import functools
import importlib.util
import io
import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

LOG_EVERY_SECONDS = 30.0

logger = logging.getLogger("kasr")
_in_command = ContextVar("in_command", default=False)


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up each time, since a progress bar or a notebook may have replaced it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


logger.addHandler(_StderrHandler())
logger.setLevel(logging.INFO)
logger.propagate = False
say = logger.info
warn = logger.warning


def verbose() -> bool:
    """Whether the libraries' own logs and tracebacks are wanted (`--verbose` sets the variable)."""
    return os.environ.get("KASR_VERBOSE", "") not in ("", "0")


def on_terminal() -> bool:
    stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)  # A visible bar wraps the real stream.
    return stream.isatty() and logger.isEnabledFor(logging.INFO)


@contextlib.contextmanager
def command() -> Iterator[None]:
    """Marks the thread that runs the `kasr` command: it writes UTF-8, and it alone may redirect standard streams."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file name's undecodable byte becomes \\udcXX, which is also valid JSON.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    token = _in_command.set(True)
    try:
        yield
    finally:
        _in_command.reset(token)


def format_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.3g} {unit}"
    return f"{size / 1e3:.3g} kB"


@functools.cache
def _bars() -> Any:
    """Returns the single rich display that nested progress bars share."""
    from rich import progress as rich
    from rich.console import Console

    text = [rich.TextColumn(field, markup=False) for field in ("{task.description}", "{task.fields[note]}")]
    columns = text[0], rich.BarColumn(20), rich.TaskProgressColumn(), rich.TimeRemainingColumn(), text[1]
    redirects = {"redirect_stdout": False, "redirect_stderr": _in_command.get()}
    return rich.Progress(*columns, console=Console(stderr=True), transient=True, **redirects)  # type: ignore[arg-type]


@contextlib.contextmanager
def progress(title: str, total: float | None, *, log: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `update(done, note="")`. It draws a bar on a terminal, and otherwise logs occasional lines if `log`."""
    # The light install has no rich.
    if on_terminal() and threading.current_thread() is threading.main_thread() and importlib.util.find_spec("rich"):
        bars = _bars()
        task = bars.add_task(title, total=total, note="")
        bars.start()
        try:
            yield lambda done, note="": bars.update(task, completed=done, note=note)
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()
                _bars.cache_clear()
        return

    last = time.monotonic()

    def update(done: float, note: str = "") -> None:
        nonlocal last
        if log and time.monotonic() - last >= LOG_EVERY_SECONDS:
            last = time.monotonic()
            percentage = f"{done / total:.0%}" if total else ""
            say(f"{title}: {percentage} {note}".rstrip())

    yield update


@contextlib.contextmanager
def running_text() -> Iterator[Callable[[str], None]]:
    """Yields `show(text)`, which prints the end of a growing text: in place on a terminal, else when it changes."""
    terminal, shown = on_terminal(), ""
    width = shutil.get_terminal_size().columns - 5 if terminal else 100

    def show(text: str) -> None:
        nonlocal shown
        end = f"... {text[-width:]}" if len(text) > width else text
        if end != shown:
            shown = end
            if terminal:
                print(f"\r\x1b[K{end}", end="", file=sys.stderr, flush=True)
            else:
                say(f"partial: {end}")

    try:
        yield show
    finally:
        if terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Inside a command, discards what libraries print, including what native code writes to file descriptor 2."""
    if verbose() or not _in_command.get():
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)

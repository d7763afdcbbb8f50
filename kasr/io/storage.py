"""Reading and writing the files that users keep. Nothing is ever left half written under its final name."""

import contextlib
import functools
import json
import os
import shutil
import stat
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import platformdirs

from kasr.errors import KasrError
from kasr.io import console
from kasr.io.lines import numbered_lines
from kasr.io.remote import require_local

Arrays = Mapping[str, np.ndarray]
Loaded = TypeVar("Loaded")
MAX_ARRAYS_EXPANSION, MIN_ARRAYS_LIMIT = 50, 100_000_000


def cache_folder(name: str) -> Path:
    """Returns the named subfolder of kasr's per-user cache."""
    return platformdirs.user_cache_path("kasr") / name


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KasrError(f"{path}: cannot be read: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """Returns the file's text, with every line ended by a line feed."""
    return "".join(f"{line}\n" for _, line in numbered_lines(path))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the number and the stripped text of each line that is not blank."""
    for number, line in numbered_lines(path):
        if line := line.strip():
            yield number, line


def read_json(path: Path) -> Any:
    try:
        return json.loads("\n".join(line for _, line in numbered_lines(path, any_bytes=True)))
    except (ValueError, RecursionError) as error:
        raise KasrError(f"{path}: the file is damaged ({error}). Restore it from a copy.") from error


def despite_parser_race(read: Callable[[], Loaded]) -> Loaded:
    """Calls `read`, which loads a NumPy file, and again if another thread made the parse of its header fail.

    Before 3.11.8, all threads share the state of Python's parser: https://github.com/python/cpython/issues/106905.
    """
    while True:
        try:
            return read()
        except SystemError as error:
            if "AST constructor" not in str(error):
                raise


class LazyArrays(Mapping[str, np.ndarray]):
    """Arrays that are read or computed each time that they are asked for, so that only one need be in memory."""

    def __init__(self, readers: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self._readers = readers

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self._readers[name]())

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    return dict(open_arrays(path))


def open_arrays(path: Path) -> Arrays:
    """The arrays of an HDF5 file by name. It stays open for as long as the result. External datasets are refused."""
    import h5py

    try:
        source = path.open("rb")
    except OSError as error:
        raise KasrError(f"{path}: cannot be read: {error.strerror}.") from error
    readers: dict[str, Callable[[], np.ndarray]] = {}
    remaining = max(MIN_ARRAYS_LIMIT, MAX_ARRAYS_EXPANSION * os.fstat(source.fileno()).st_size)

    @contextlib.contextmanager
    def reporting_damage() -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, OverflowError, ValueError) as error:
            raise KasrError(f"{path}: the file is damaged ({error}). Restore it from a copy.") from error

    def read(item: Any) -> np.ndarray:
        with reporting_damage():
            return item[()]

    def collect(name: str, item: Any) -> None:
        nonlocal remaining
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise KasrError(f"{path}: '{name}' is read from another file, so kasr did not write this one.")
            if (remaining := remaining - item.nbytes) < 0:
                raise KasrError(
                    f"{path}: this unpacks to over {MAX_ARRAYS_EXPANSION} times its size, which real weights never do."
                )
            readers[name] = functools.partial(read, item)

    arrays = LazyArrays(readers)
    with contextlib.ExitStack() as opened, reporting_damage():
        file = opened.enter_context(h5py.File(opened.enter_context(source), "r"))
        file.visititems(collect)  # This follows no links.
        weakref.finalize(arrays, opened.pop_all().close)
    return arrays


@contextlib.contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KasrError(f"{path}: cannot be written: {error.strerror}.") from error


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    """Yields a draft that becomes `path` if the block succeeds. A link, a pipe or a device is written through."""
    require_local(path)
    with reporting_write_errors(path):
        if is_stream(path):
            with tempfile.TemporaryFile() as spool:
                yield spool
                spool.seek(0)
                with path.open("ab") as stream:
                    shutil.copyfileobj(spool, stream)
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{target.name[:100]}.{threading.get_native_id()}.partial")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w+b") as file:
                yield file
            with contextlib.suppress(OSError):  # A private file stays private.
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device, or one of this process's open files, such as /dev/stdout."""
    if not os.path.exists(path):
        return False
    mode = path.stat().st_mode
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or str(path).startswith(("/dev/std", "/dev/fd/"))


def write_bytes(path: Path, data: bytes | memoryview, *, durable: bool = True) -> None:
    """Replaces `path` atomically. `durable` also syncs it to disk, which a cache does not need."""
    with replacing_file(path) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def copy_file(source: Path, path: Path) -> None:
    """Replaces `path` atomically with a copy of `source`, without holding the file in memory."""
    try:
        with replacing_file(path) as file, source.open("rb") as original:
            shutil.copyfileobj(original, file)
    except KasrError as error:
        if not source.is_file():
            raise KasrError(f"{source}: no such file, so it cannot be stored with the model. Put it back.") from error
        raise


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))  # A file name need not be UTF-8.


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_arrays(path: Path, arrays: Arrays) -> None:
    import h5py

    with replacing_file(path) as draft:
        patient = _PatientFile(draft)
        with h5py.File(patient, "w") as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=np.asarray(array, order="C"), track_times=False)
        if patient.error:
            raise patient.error
        draft.flush()
        os.fsync(draft.fileno())


class _PatientFile:
    """Keeps an error, such as a full disk, until HDF5 has finished. It cannot close a file whose writes fail."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._file, name)

        def call(*arguments: Any) -> Any:
            try:
                return 0 if self.error else method(*arguments)
            except OSError as error:
                self.error = error
                return 0

        return call


def append_line(path: Path, line: str) -> None:
    with reporting_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(line + "\n")


def remove_folder(folder: Path) -> None:
    """Renames the folder before deleting it, so that a killed process cannot leave half of it in place."""
    if folder.exists():
        hidden = folder.with_name(f".{folder.name}.removed")
        shutil.rmtree(hidden, ignore_errors=True)
        shutil.rmtree(folder.replace(hidden))


@contextlib.contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty draft that becomes `folder` if the block succeeds. If it fails, `folder` is unchanged.

    Another writer of the same folder waits until the block has ended.
    """
    require_local(folder)
    folder = folder.resolve()
    draft, old = (folder.with_name(f".{folder.name}.{kind}") for kind in ("partial", "old"))
    with sole_writer(folder):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            draft.mkdir()
            yield draft
            if folder.exists():
                folder.replace(old)
            draft.replace(folder)
        finally:
            _finish_or_undo_replacement(folder)
            shutil.rmtree(draft, ignore_errors=True)


def recover_folder(folder: Path) -> None:
    """Restores the old folder if a writer was killed between moving it away and moving its draft in."""
    folder = folder.resolve()
    if folder.name and not folder.exists() and folder.with_name(f".{folder.name}.old").exists():
        with sole_writer(folder):
            pass  # Taking the lock restores it.


def _finish_or_undo_replacement(folder: Path) -> None:
    old = folder.with_name(f".{folder.name}.old")
    if folder.exists():
        shutil.rmtree(old, ignore_errors=True)
    elif old.exists():
        old.replace(folder)


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Waits for any other writer of `folder`, and cleans up after a killed one. A lock ends with its process."""
    import filelock  # This is slow to import, and a transcription does not need it.

    lock_file = folder.with_name(f".{folder.name}.lock")
    lock = filelock.FileLock(lock_file)
    with reporting_write_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            console.say(f"Waiting for another process, which is writing {folder}.")
            lock.acquire()
    try:
        _finish_or_undo_replacement(folder)
        yield
    finally:
        with contextlib.suppress(OSError):
            lock_file.unlink()  # filelock notices this, and locks a new file.
        lock.release()

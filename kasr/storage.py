"""Reading and writing the files that users keep. Nothing is ever left half written under its final name."""

import codecs
import contextlib
import io
import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kasr.errors import KasrError

Arrays = Mapping[str, np.ndarray]


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KasrError(f"{path}: cannot be read: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """Text as editors save it: UTF-8 or UTF-16, with or without a BOM, with any line ends."""
    data = read_bytes(path)
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif len(data) >= 4 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise KasrError(
            f"{path}:{line}: byte 0x{error.object[error.start]:02X} is not UTF-8 or UTF-16 text, and other "
            "encodings cannot be told apart. Save the file as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := line.strip():
            yield number, line


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except ValueError as error:
        raise KasrError(f"{path}: the file is damaged ({error}). Restore it from a copy.") from error


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an HDF5 file, by name."""
    import h5py

    arrays = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = np.asarray(item[()])

    try:
        with h5py.File(io.BytesIO(read_bytes(path)), "r") as file:
            file.visititems(collect)
    except (OSError, RuntimeError) as error:
        raise KasrError(f"{path}: the file is damaged ({error}). Restore it from a copy.") from error
    return arrays


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    """Yields a draft that becomes `path` if the block succeeds."""
    draft = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w+b") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise KasrError(f"{path}: cannot be written: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_bytes(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replaces `path` in one move. `durable` waits for the disk, which a cache need not."""
    with replacing_file(path) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def copy_file(source: Path, path: Path) -> None:
    """Replaces `path` in one move, without holding the file in memory."""
    try:
        with replacing_file(path) as file, source.open("rb") as original:
            shutil.copyfileobj(original, file)
    except KasrError as error:
        if not source.is_file():
            raise KasrError(f"{source}: no such file, so it cannot be stored with the model. Put it back.") from error
        raise


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_arrays(path: Path, arrays: Arrays) -> None:
    import h5py

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)
    write_bytes(path, buffer.getvalue())


def append_line(path: Path, line: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")


def remove_folder(folder: Path) -> None:
    """Takes the folder out of sight first, so that a kill cannot leave half of it in place."""
    if folder.exists():
        hidden = folder.with_name(f".{folder.name}.removed")
        shutil.rmtree(hidden, ignore_errors=True)
        shutil.rmtree(folder.replace(hidden))


@contextlib.contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty draft that becomes `folder` if the block succeeds. If it fails, `folder` stays."""
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise KasrError(f"{folder}: cannot be written: {error.strerror}.") from error
    try:
        yield draft
        remove_folder(folder)
        draft.replace(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)

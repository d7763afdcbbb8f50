"""Reading and writing the files that users keep. Nothing is ever left half written under its final name."""

import codecs
import contextlib
import io
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from kasr.errors import KasrError
from kasr.remote import require_local

Arrays = Mapping[str, np.ndarray]
MAX_ARRAYS_EXPANSION, MIN_ARRAYS_LIMIT = 50, 100_000_000


def cache_folder(name: str) -> Path:
    """A place in the user's cache folder."""
    import platformdirs

    return platformdirs.user_cache_path("kasr") / name


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise KasrError(f"{path}: cannot be read: {error.strerror}.") from error


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


def encoding_of(data: bytes) -> str:
    """Of text that begins with `data`."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(data) >= 4 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    if b"\0\0" not in (head := data[:4096]):  # In another script, only spaces and line ends have a zero byte.
        for match in re.finditer(rb"\0[ \r\n]|[ \r\n]\0", head):
            if not match.start() % 2:
                return "utf-16-be" if match[0][0] == 0 else "utf-16-le"
    return "utf-8-sig"


def decode_text(data: bytes, path: object) -> str:
    """Text as editors save it: UTF-8 or UTF-16, with or without a BOM, with any line ends."""
    try:
        text = data.decode(encoding_of(data))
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
    except (ValueError, RecursionError) as error:
        raise KasrError(f"{path}: the file is damaged ({error}). Restore it from a copy.") from error


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an HDF5 file, by name. They must all lie in the file itself."""
    import h5py

    arrays, data = {}, read_bytes(path)
    left = max(MIN_ARRAYS_LIMIT, MAX_ARRAYS_EXPANSION * len(data))

    def collect(name: str, item: Any) -> None:
        nonlocal left
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise KasrError(f"{path}: '{name}' is read from another file, so kasr did not write this one.")
            if (left := left - item.nbytes) < 0:
                raise KasrError(
                    f"{path}: this unpacks to over {MAX_ARRAYS_EXPANSION} times its size, as no weights do."
                )
            arrays[name] = np.asarray(item[()])

    try:
        with h5py.File(io.BytesIO(data), "r") as file:
            file.visititems(collect)  # which follows no link
    except (OSError, RuntimeError) as error:
        raise KasrError(f"{path}: the file is damaged ({error}). Restore it from a copy.") from error
    return arrays


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    """Yields a draft that becomes `path` if the block succeeds."""
    require_local(path)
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
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
    except OSError as error:
        raise KasrError(f"{path}: cannot be written: {error.strerror}.") from error


def remove_folder(folder: Path) -> None:
    """Takes the folder out of sight first, so that a kill cannot leave half of it in place."""
    if folder.exists():
        hidden = folder.with_name(f".{folder.name}.removed")
        shutil.rmtree(hidden, ignore_errors=True)
        shutil.rmtree(folder.replace(hidden))


@contextlib.contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty draft that becomes `folder` if the block succeeds. If it fails, `folder` stays."""
    require_local(folder)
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

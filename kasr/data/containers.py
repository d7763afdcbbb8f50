"""A clip's bytes, wherever they lie, and whether they are all there."""

import io
import os
import re
from pathlib import Path
from typing import Any

from kasr.data.records import Audio
from kasr.errors import DataError
from kasr.remote import Url

_PLACEHOLDER_SIZE = 0x7FFF0000  # What programs that write to a pipe put in the header.
#: How libsndfile's log tells of a short WAV, AIFF, AU, Wave64 or RF64 file, with the stated and the real size.
_SHORT = re.compile(r"^\s*(?:data|SSND|Data Size|riff|Riff size) +: (\d+) \(should be (\d+)\)", re.MULTILINE)
_HEAD_BYTES = 4096


class _Guarded:
    """A remote file for libsndfile, which would take a failed read for the end. `raise_failure` tells."""

    def __init__(self, file: Any) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.failure: BaseException | None = None

    def read(self, size: int = -1) -> bytes:
        try:
            return b"" if self.failure else self._file.read(size)
        except BaseException as error:
            self.failure = error
            return b""


def open_bytes(audio: Audio) -> Any:
    """A local file's path, or else an object to read and seek in."""
    path, member = audio.path, audio.member
    try:
        if isinstance(path, Url):
            if member and member.size:
                return io.BytesIO(path.read_bytes(member.start, member.start + member.size))
            return io.BytesIO() if member else _Guarded(path.open())
        if member:
            with path.open("rb") as file:
                file.seek(member.start)
                return io.BytesIO(file.read(member.size))
    except OSError as error:
        raise DataError(f"{audio}: no such audio file ({error.strerror}). Correct the path.") from error
    if not os.path.isfile(path):
        cause = "this is a folder, not an audio file" if os.path.isdir(path) else "no such audio file"
        raise DataError(f"{audio}: {cause}. Correct the path.")
    return path


def raise_failure(source: Any) -> None:
    if isinstance(source, _Guarded) and (failure := source.failure):
        raise DataError(f"{failure.filename}: {failure.strerror}.") if isinstance(failure, OSError) else failure


def shortfall(file: Any) -> str | None:
    """What libsndfile's open file lacks by its own header, if anything."""
    log = file.extra_info
    if "should be" in log and (sizes := _SHORT.search(log)) and int(sizes[2]) + 1 < int(sizes[1]) < _PLACEHOLDER_SIZE:
        return f"the file ends after {sizes[2]} of {sizes[1]} bytes"
    if "lacks an end-of-stream bit" in log and "Junk after the last page" in log:
        return "the file ends in the middle of a page"
    stated = file.format == "NIST" and re.search(rb"sample_count -i (\d{1,15})", _read_at(file.name, 0))
    if stated and int(stated[1]) > file.frames * file.channels:
        return f"the file ends after {file.frames} of {int(stated[1])} samples"
    return None


def states_length(file: Any) -> bool:
    """False for an MP3 with no Xing header, whose length libsndfile only guesses from its first frame."""
    if file.format != "MP3":
        return True
    head = _read_at(file.name, 0)
    if head.startswith(b"ID3"):
        head = _read_at(file.name, 10 + sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(head[9:5:-1])))
    return b"Xing" in head or b"Info" in head


def _read_at(source: Any, start: int) -> bytes:
    if isinstance(source, str | Path):
        with open(source, "rb") as file:
            return _read_at(file, start)
    place = source.tell()
    source.seek(start)
    data = source.read(_HEAD_BYTES)
    source.seek(place)
    return data

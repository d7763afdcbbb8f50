"""Opens a clip's bytes, and detects what FFmpeg does not: concatenated files, truncation and unfinished headers."""

import contextlib
import io
import itertools
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from kasr.data.records import Member
from kasr.errors import DataError
from kasr.io.remote import Location, RemoteFile, Url

#: The sizes that programs put in the header when they write to a pipe.
_PLACEHOLDER_SIZES = range(0x7F000000, 2**64 + 9)
#: For AIFF, AVI, RF64 and Wave64: the size field's type and offset, and how many bytes it does not count.
_SIZE_FIELDS = {b"FORM": (">I", 4, 8), b"RIFF": ("<I", 4, 8), b"RF64": ("<Q", 20, 8), b"riff": ("<Q", 16, 0)}
_OGG_HEADER, _OGG_FIRST_PAGE = 27, 2
_FLAC_HEADER, _SEARCH_BYTES = re.compile(rb"fLaC[\0\x80]\0\0\x22"), 1 << 20


class Part(NamedTuple):
    """A byte range that is a file of its own. `unfinished` means that its header understates its size."""

    start: int
    size: int
    unfinished: bool = False


class Window:
    """A byte range as a file object. FFmpeg would mistake a failed read for the end, so `failure` keeps the error."""

    def __init__(self, file: Any, start: int, size: int, name: str = "") -> None:
        self.name = name  # FFmpeg takes its suffix as a hint.
        self._file, self._start, self.size, self._position = file, start, size, 0
        self.failure: BaseException | None = None
        self.is_remote = isinstance(file, RemoteFile)

    def read(self, size: int) -> bytes:
        try:
            data = b"" if self.failure else self.at(self._position, size)
        except BaseException as error:
            self.failure, data = error, b""
        self._position += len(data)
        return data

    def at(self, position: int, size: int) -> bytes:
        if position >= self.size:
            return b""
        self._file.seek(self._start + position)
        return self._file.read(min(size, self.size - position))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def part(self, start: int, size: int) -> "Window":
        return Window(self._file, self._start + start, size, self.name)


@contextlib.contextmanager
def open_bytes(path: Location, member: Member | None, name: object, what: str) -> Iterator[Window]:
    """Opens a file or a tar's member. A pipe is copied to a temporary file, since most formats need seeking."""
    with contextlib.ExitStack() as stack:
        file: Any
        try:
            if isinstance(path, Url) and member:
                content = path.read_bytes(member.start, member.start + member.size) if member.size else b""
                file, member = io.BytesIO(content), None
            elif isinstance(path, Url) or os.path.isfile(path):
                file = stack.enter_context(path.open("rb"))
            elif os.path.exists(path) and path.is_fifo():
                file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stack.enter_context(path.open("rb")), file)
            else:
                cause = (
                    f"this is a folder, but the path must name the {what} file"
                    if os.path.isdir(path)
                    else f"no such {what} file"
                )
                raise DataError(f"{name}: {cause}. Correct the path.")
        except OSError as error:
            cause = f"no such {what} file" if isinstance(error, FileNotFoundError) else "cannot be read"
            raise DataError(f"{name}: {cause} ({error.strerror}). Correct the path.") from error
        start, size = (member.start, member.size) if member else (0, file.seek(0, os.SEEK_END))
        yield Window(file, start, size, "file" + "".join(re.findall(r"\.[A-Za-z0-9]+$", str(name))))


def parts_of(file: Window, name: object) -> list[Part]:
    """The files that were concatenated into this one. Raises `DataError` if it is shorter than its headers state."""
    head = file.at(0, 12)
    try:
        if head[:4] == b"RIFF" and head[8:] == b"WAVE":
            return list(_wav_parts(file))
        if head[:4] == b"fLaC" and not file.is_remote:  # The search would download all of it for one segment.
            return list(_flac_parts(file))
        if head[4:8] == b"ftyp":
            return list(_mp4_parts(file))
        return list(_ogg_parts(file) if head[:4] == b"OggS" else _sized_parts(file))
    except EOFError as error:
        raise DataError(f"{name}: {error}, so it is truncated. Copy it again.") from error


def _sized_parts(file: Window) -> Iterator[Part]:
    """The parts of a file in a format whose header begins with the total size."""
    start = 0
    while len(head := file.at(start, 28)) == 28 and head[:4] in _SIZE_FIELDS:
        layout, position, uncounted = _SIZE_FIELDS[head[:4]]
        size = struct.unpack_from(layout, head, position)[0] + uncounted
        if file.size + 1 < start + size and size not in _PLACEHOLDER_SIZES:
            raise EOFError(f"the file ends after {file.size} of {start + size} bytes")
        if size < len(head) or _kind(file.at(start + size, 12)) != _kind(head):
            yield Part(start, file.size - start, not _ends_samples(file, start + size) and head[8:12] == b"WAVE")
            return
        yield Part(start, size)
        start += size
    yield Part(start, file.size - start)


def _kind(head: bytes) -> bytes:
    return head[:4] + head[8:12]


def _flac_parts(file: Window) -> Iterator[Part]:
    starts = [0]
    for position in range(1, file.size, _SEARCH_BYTES):
        starts += [position + match.start() for match in _FLAC_HEADER.finditer(file.at(position, _SEARCH_BYTES + 7))]
    return (Part(start, end - start) for start, end in itertools.pairwise([*starts, file.size]))


def _mp4_parts(file: Window) -> Iterator[Part]:
    start = position = 0
    while len(header := file.at(position, 16)) == 16 and header[4:8].isalnum():
        size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        if size < 8:  # This box runs to the end of the file.
            break
        if position + size > file.size and header[4:8] in (b"mdat", b"moov"):
            raise EOFError(f"the file ends after {file.size} of {position + size} bytes")
        if header[4:8] == b"ftyp" and position:
            yield Part(start, position - start)
            start = position
        position += size
    yield Part(start, file.size - start)


def _wav_parts(file: Window) -> Iterator[Part]:
    start, position, has_samples = 0, 12, False
    while len(header := file.at(position, 12)) >= 8:
        name, size = struct.unpack_from("<4sI", header)
        end = position + 8 + size
        if name == b"RIFF" and header[8:] == b"WAVE":
            yield Part(start, position - start)
            start, position, has_samples = position, position + 12, False
            continue
        if name == b"data" and not has_samples:
            has_samples = True
            if file.size + 1 < end and size not in _PLACEHOLDER_SIZES:
                raise EOFError(f"the file ends after {file.size - position - 8} of {size} bytes")
            if not _ends_samples(file, end) and not (size % 2 and _ends_samples(file, end + 1)):
                yield Part(start, file.size - start, unfinished=True)
                return
        position = end + 1 if size % 2 and file.at(end, 4) != b"RIFF" else end  # Chunks are padded to an even size.
    yield Part(start, file.size - start)


def _ends_samples(file: Window, position: int) -> bool:
    """Whether the samples end here: what follows is a chunk, a tag, a few stray bytes or a sector's padding."""
    rest = file.at(position, 4096)
    if len(rest) < 64 or (len(rest) < 4096 and not any(rest)) or rest.startswith((b"ID3", b"TAG", b"APET", b"RIFF")):
        return True
    return bool(re.fullmatch(rb"[\w ]{4}", rest[:4])) and position + struct.unpack_from("<I", rest, 4)[0] <= file.size


def _ogg_parts(file: Window) -> Iterator[Part]:
    start, position, in_headers = 0, 0, True
    while (header := file.at(position, _OGG_HEADER + 255)).startswith(b"OggS"):
        count = header[_OGG_HEADER - 1] if len(header) >= _OGG_HEADER else 0
        end = position + _OGG_HEADER + count + sum(header[_OGG_HEADER : _OGG_HEADER + count])
        if end > file.size:
            raise EOFError("the file ends in the middle of a page")
        first = bool(header[5] & _OGG_FIRST_PAGE)
        if first and not in_headers:
            yield Part(start, position - start)
            start = position
        position, in_headers = end, first
    yield Part(start, file.size - start)

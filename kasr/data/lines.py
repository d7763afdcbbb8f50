"""Text files of any size, a line at a time: local or remote, plain or gzipped, as editors save them."""

import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from typing import Any

from kasr.errors import DataError
from kasr.remote import Location
from kasr.storage import encoding_of

#: Hours of transcript, or a Lhotse cut with its alignments, fit several times.
MAX_LINE_CHARACTERS = 10_000_000
#: Manifests shrink to a tenth or a fiftieth.
MAX_EXPANSION, MIN_LIMIT = 200, 100_000_000
_UNDECODED = re.compile("[\udc80-\udcff]")
_REMEDY = "Save the file as UTF-8."

#: Each line's number, and its text without the line end.
Lines = Iterator[tuple[int, str]]


class _Raw(io.RawIOBase):
    """Lets `io` buffer anything that has `read`, and refuses more than `most` bytes of it."""

    def __init__(self, file: Any, path: Location, most: float) -> None:
        self._file, self._path, self._left = file, path, most

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        self._left -= len(data)
        if self._left < 0:
            raise DataError(f"{self._path}: this unpacks to over {MAX_EXPANSION} times its size. Unpack it and look.")
        buffer[: len(data)] = data
        return len(data)


@contextlib.contextmanager
def _opened(path: Location) -> Iterator[io.TextIOWrapper]:
    with path.open("rb") as file:
        source, most = file, float("inf")
        if path.suffix.lower() == ".gz":
            most = max(MIN_LIMIT, MAX_EXPANSION * file.seek(0, io.SEEK_END))
            file.seek(0)
            source = gzip.GzipFile(fileobj=file, mode="rb")
        buffer = io.BufferedReader(_Raw(source, path, most), 1 << 16)
        encoding = encoding_of(buffer.peek())
        # Bad bytes are let through, so that the line with the first of them can be named.
        yield io.TextIOWrapper(buffer, encoding, "surrogateescape" if "8" in encoding else "strict")


def numbered_lines(path: Location) -> Lines:
    try:
        with _opened(path) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                line = line.rstrip("\n\x1a")
                if len(line) > MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{path}:{number}: the line is over {MAX_LINE_CHARACTERS:,} characters long. "
                        "Give each utterance a line of its own."
                    )
                if not line.isascii():
                    if bad := _UNDECODED.search(line):
                        raise DataError(
                            f"{path}:{number}: byte 0x{ord(bad[0]) & 0xFF:02X} is not UTF-8 or UTF-16 text, and "
                            f"other encodings cannot be told apart. {_REMEDY}"
                        )
                    line = line.removeprefix("\ufeff")  # Joined files repeat their mark.
                yield number, line
    except UnicodeError as error:
        raise DataError(f"{path}: this begins as UTF-16, but is damaged. {_REMEDY}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path}: this is not a whole gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error

"""Reads every text file, a line at a time: local or remote, plain or gzipped, in the encodings that editors save."""

import codecs
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from typing import Any

from kasr.errors import DataError
from kasr.io.remote import Location

#: This is several times the length of hours of transcript, or of a Lhotse cut with its alignments.
MAX_LINE_CHARACTERS = 10_000_000
#: The limit on decompression. Real manifests compress by a factor of 10 to 50.
MAX_EXPANSION, MIN_LIMIT = 200, 100_000_000
#: Control characters other than white space. No transcript has them.
CONTROL = re.compile("[\x00-\x08\x0e-\x1f\x7f]")
_NOT_TEXT = re.compile(f"{CONTROL.pattern[:-1]}\udc80-\udcff]")
_REMEDY = "Save the file as UTF-8."

#: Each line's number, and its text without the line end.
Lines = Iterator[tuple[int, str]]


class _Raw(io.RawIOBase):
    """Lets `io` buffer anything that has `read`, and refuses more than `limit` bytes of it."""

    def __init__(self, file: Any, name: object, limit: float = float("inf")) -> None:
        self._file, self._name, self._remaining = file, name, limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        self._remaining -= len(data)
        if self._remaining < 0:
            raise DataError(
                f"{self._name}: this unpacks to over {MAX_EXPANSION} times its size. Unpack it and check it."
            )
        buffer[: len(data)] = data
        return len(data)


@contextlib.contextmanager
def _opened(source: Location | Any, name: object) -> Iterator[io.TextIOWrapper]:
    with source.open("rb") if hasattr(source, "open") else contextlib.nullcontext(source) as file:
        buffer = io.BufferedReader(_Raw(file, name), 1 << 16)
        if buffer.peek().startswith(b"\x1f\x8b"):
            size = os.path.getsize(source) if isinstance(source, os.PathLike) else getattr(file, "size", 0)
            unpacked = _Raw(gzip.GzipFile(fileobj=buffer), name, max(MIN_LIMIT, MAX_EXPANSION * size))
            buffer = io.BufferedReader(unpacked, 1 << 16)
        if buffer.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            yield io.TextIOWrapper(buffer, "utf-16")
        else:  # Bad bytes are let through, so that the line with the first of them can be named.
            yield io.TextIOWrapper(buffer, "utf-8", "surrogateescape")


def numbered_lines(source: Location | Any, name: object = None, *, any_bytes: bool = False) -> Lines:
    """Yields the numbered lines of a path or an open binary file. It must be UTF-8, or UTF-16 with a BOM.

    With `any_bytes`, control characters are allowed, and undecodable bytes become lone surrogates.
    """
    name = name or source
    try:
        with _opened(source, name) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                # Joined files repeat their BOM, and DOS ends a file with Ctrl-Z.
                line = line.rstrip("\n" if any_bytes else "\n\x1a").removeprefix("\ufeff")
                if len(line) >= MAX_LINE_CHARACTERS:
                    raise DataError(
                        f"{name}:{number}: the line is over {MAX_LINE_CHARACTERS:,} characters long. "
                        "Give each utterance a line of its own."
                    )
                if not any_bytes and (bad := _NOT_TEXT.search(line)):
                    raise DataError(f"{name}:{number}: {_describe_bad_character(ord(bad[0]))}")
                yield number, line
    except UnicodeError as error:
        raise DataError(f"{name}: this begins as UTF-16, but is damaged. {_REMEDY}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{name}: this is damaged, or not a complete gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise DataError(f"{name}: cannot be read: {error.strerror}.") from error


def _describe_bad_character(code: int) -> str:
    if code > 0xFF:
        return (
            f"byte 0x{code & 0xFF:02X} is not UTF-8 or UTF-16 text, and other encodings cannot be told apart. {_REMEDY}"
        )
    if not code:
        return f"byte 0x00 (NUL) is not text. Remove it, unless this is UTF-16 without a BOM. {_REMEDY}"
    return f"byte 0x{code:02X} is a control character, which is not text. Remove it."

"""The rows of JSON lines and of delimited text. A broken row never swallows the rows after it."""

import contextlib
import csv
import functools
import itertools
import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from kasr.data.lines import MAX_LINE_CHARACTERS, Lines, numbered_lines
from kasr.data.records import Problem, Record
from kasr.errors import DataError
from kasr.remote import Location

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 20
MAX_LINES_IN_A_ROW = 1000

Row = dict[str, Any]
#: Each row's line, and its fields or what is wrong with it.
Rows = Iterator[tuple[int, Row | str]]

# Numbers stay as typed, so that the transcript 7.50 is not read as 7.5.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]


class Table:
    """A file that is read once. Its `head`, the first lines that are not blank, tells what kind it is."""

    def __init__(self, path: Location) -> None:
        self.path, self._rest = path, numbered_lines(path)
        self._seen: list[tuple[int, str]] = []
        self.head: list[tuple[int, str]] = []
        for number, line in self._rest:
            if line.strip(' \t,;"'):
                self.head.append((number, line.strip(" ")))
            if self.head:
                self._seen.append((number, line))
            if len(self.head) == HEADER_WITHIN_LINES or len(self._seen) == MAX_LINES_IN_A_ROW:
                break

    def lines(self) -> Lines:
        return itertools.chain(self._seen, self._rest)

    @property
    def is_json(self) -> bool:
        named = self.path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
        return named or any(line.lstrip().startswith("{") for _, line in self.head[:1])

    @functools.cached_property
    def json_keys(self) -> set[str]:
        rows = (_json_row(line) for _, line in self.head)
        return {key for row in rows if isinstance(row, dict) for key in row}

    def possible_headers(self) -> Iterator[Header]:
        for number, line in self.head:
            for delimiter in DELIMITERS:
                yield Header(number, delimiter, [key_of(name) for name in line.split(delimiter)])

    def json_rows(self) -> Rows:
        if self.head and self.head[0][1].lstrip().startswith("["):
            raise DataError(f"{self.path}: this is one JSON array. Write one object a line, without the brackets.")
        return ((number, _json_row(line)) for number, line in self.lines() if line.strip())

    def rows(self, header: Header, quoting: bool = True) -> Rows:
        """Without `quoting`, every delimiter and line end counts, and only a wholly quoted field is unquoted."""
        _, delimiter, columns = header
        lines = itertools.dropwhile(lambda each: each[0] <= header.line, self.lines())
        plain = ((number, _plain_cells(line, header)) for number, line in lines)
        for number, cells in _quoted_cells(lines, delimiter) if quoting else plain:
            if cells is None:
                yield number, "the quotes do not match. Quote the whole field, and double each quote inside it."
            elif "".join(cells[len(columns) :]).strip():
                remedy = f"Quote text that has {delimiter!r}." if quoting else f"Take {delimiter!r} out of the text."
                yield number, f"expected {len(columns)} fields, found {len(cells)}. {remedy}"
            elif "".join(cells).strip() and not _repeats(cells, columns):
                yield number, dict(zip(columns, cells, strict=False))


def records_of(
    rows: Rows, path: Location, read: Callable[[Row, int], Iterable[Record | Problem]]
) -> Iterator[Record | Problem]:
    """What `read` makes of each row and its line. It raises `ValueError` to say what is wrong with one."""
    for line, row in rows:
        try:
            if isinstance(row, str):
                raise ValueError(row)
            yield from read(row, line)
        except ValueError as error:
            yield Problem(str(path), line, str(error))


@functools.lru_cache(1024)
def key_of(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip('"').strip().lower())


def unquoted(field: str) -> str:
    """The field without its quotes if it is wholly quoted, with every inner quote doubled; else as it is."""
    if '"' in field and _QUOTED.fullmatch(field.strip()):
        return field.strip()[1:-1].replace('""', '"')
    return field


def seconds_in(value: Any, what: str, lowest: float = 0) -> float | None:
    """A time with a decimal point or comma; None if it is left out."""
    if value is None or not str(value).strip():
        return None
    try:
        seconds = float(str(value).replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not lowest <= seconds < 1e9:
        raise ValueError(f"expected {what} in seconds, found {value!r}.")
    return seconds


def _json_row(line: str) -> Row | str:
    try:
        row = _JSON.decode(line.strip())
        if "\\ud" in line or "\\uD" in line:
            json.dumps(row, ensure_ascii=False).encode()
    except UnicodeError:
        return "this line has half of a surrogate pair. Correct its \\u escapes."
    except (ValueError, RecursionError) as error:
        row = error
    if isinstance(row, dict):
        return {key_of(key): value for key, value in row.items()}
    cause = f" ({row.msg})" if isinstance(row, json.JSONDecodeError) else ""
    return f"this line is not a JSON object{cause}. Write one object a line."


def _repeats(cells: list[str], columns: list[str]) -> bool:
    """Joined files repeat their header."""
    return len(cells) == len(columns) and all(key_of(cell) == name for cell, name in zip(cells, columns, strict=True))


def _plain_cells(line: str, header: Header) -> list[str] | None:
    """The count of fields shows where a spreadsheet quoted a delimiter. None where it quoted a line end."""
    cells, expected = line.split(header.delimiter), len(header.columns)
    if '"' not in line:
        return cells
    opened = [cell.startswith('"') and not _QUOTED.fullmatch(cell.strip()) for cell in cells]
    if len(cells) > expected and any(opened):
        with contextlib.suppress(csv.Error):
            return next(csv.reader([line], delimiter=header.delimiter, strict=True))
    return None if len(cells) < expected and opened[-1] else [unquoted(cell) for cell in cells]


def _quoted_cells(lines: Lines, delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """None for a row whose quotes do not match. The lines that it ran into are then read again."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    names_a_file = re.compile(rf'\w\.[A-Za-z]\w{{1,3}}"?\s*({re.escape(delimiter)}|$)')
    waiting: deque[tuple[int, str]] = deque()

    def take() -> tuple[int, str] | None:
        return waiting.popleft() if waiting else next(lines, None)

    def row_from(line: str, taken: list[tuple[int, str]]) -> Iterator[str]:
        yield line + "\n"
        while len(taken) < MAX_LINES_IN_A_ROW and (following := take()):
            taken.append(following)
            if names_a_file.search(following[1]):
                return
            yield following[1] + "\n"

    while first := take():
        number, line = first
        if '"' not in line:
            yield number, line.split(delimiter)
            continue
        taken: list[tuple[int, str]] = []
        try:
            cells = next(csv.reader(row_from(line, taken), delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            cells = None
            waiting.extendleft(reversed(taken))
        yield number, cells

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

from kasr.data.records import Problem, Record
from kasr.errors import DataError
from kasr.io.lines import CONTROL, MAX_LINE_CHARACTERS, Lines, numbered_lines
from kasr.io.remote import Location

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 20
MAX_LINES_IN_A_ROW = 1000

Row = dict[str, Any]
#: Each row's line number, and its fields or what is wrong with it.
Rows = Iterator[tuple[int, Row | str]]

# Numbers stay as typed, so that the transcript 7.50 is not read as 7.5.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_BETWEEN_OBJECTS = re.compile(r"[\s,]*")
_SPLIT_VALUE = re.compile(r"(train)|(dev|val)|test|eval|h[eo]ld.?out")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]


class Table:
    """A file that is read once. Its `head`, the first lines that are not blank, shows its format."""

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
        head = ((number, _json_row(line)) for number, line in self.head)
        rows = self._array_rows[:HEADER_WITHIN_LINES] if self._is_array else head
        return {key for _, row in rows if isinstance(row, dict) for key in row}

    @property
    def _is_array(self) -> bool:
        return bool(self.head) and self.head[0][1].lstrip().startswith("[")

    @functools.cached_property
    def _array_rows(self) -> list[tuple[int, Row | str]]:
        """The objects of a file that is one JSON array, each with the line that it begins on."""
        text, rows = "\n".join(line for _, line in self.lines()), list[tuple[int, Row | str]]()
        number, counted, position = self.head[0][0], 0, text.index("[") + 1
        try:
            while not text.startswith("]", position := _BETWEEN_OBJECTS.match(text, position).end()):  # type: ignore[union-attr]
                number, counted = number + text.count("\n", counted, position), position
                _, position = _JSON.raw_decode(text, position)
                rows.append((number, _json_row(text[counted:position])))
            if text[position + 1 :].strip():
                raise ValueError("more follows its end")
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise DataError(f"{self.path}:{number}: this JSON array is broken ({cause}). Write it again.") from error
        return rows

    def possible_headers(self) -> Iterator[Header]:
        for number, line in self.head:
            for delimiter in DELIMITERS:
                yield Header(number, delimiter, [key_of(name) for name in line.split(delimiter)])

    def json_rows(self) -> Rows:
        if self._is_array:
            return iter(self._array_rows)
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
            elif "".join(cells).strip() and not _repeats_header(cells, columns):
                yield number, dict(zip(columns, cells, strict=False))


def records_of(
    rows: Rows, path: Location, read: Callable[[Row, int], Iterable[Record | Problem]]
) -> Iterator[Record | Problem]:
    """Calls `read` with each row and its line number. A `ValueError` from it becomes that row's problem."""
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


def split_in(row: Row) -> str | None:
    """`train`, `dev` or `test`, if the row's `split` is one of their usual names."""
    match = _SPLIT_VALUE.match(str(row.get("split") or row.get("subset") or row.get("set") or "").strip().lower())
    if not match or match.string == "validated":  # That is Common Voice's word for checked rows of any split.
        return None
    return "train" if match[1] else "dev" if match[2] else "test"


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
        if "\\" in line and isinstance(row, dict):
            for bad in filter(None, (CONTROL.search(each) for each in row.values() if isinstance(each, str))):
                return f"this line has the control character 0x{ord(bad[0]):02X}, which is not text. Remove it."
    except UnicodeError:
        return "this line has half of a surrogate pair. Correct its \\u escapes."
    except (ValueError, RecursionError) as error:
        row = error
    if isinstance(row, dict):
        return {key_of(key): value for key, value in row.items()}
    cause = f" ({row.msg})" if isinstance(row, json.JSONDecodeError) else ""
    return f"this line is not a JSON object{cause}. Write one object per line."


def _repeats_header(cells: list[str], columns: list[str]) -> bool:
    """Whether the row repeats the header, as happens in concatenated files."""
    return len(cells) == len(columns) and all(key_of(cell) == name for cell, name in zip(cells, columns, strict=True))


def _plain_cells(line: str, header: Header) -> list[str] | None:
    """Splits a line, obeying quotes only if it has too many fields. None if a spreadsheet quoted a line end."""
    cells, expected = line.split(header.delimiter), len(header.columns)
    if '"' not in line:
        return cells
    opened = [cell.startswith('"') and not _QUOTED.fullmatch(cell.strip()) for cell in cells]
    if len(cells) > expected and any(opened):
        with contextlib.suppress(csv.Error):
            return next(csv.reader([line], delimiter=header.delimiter, strict=True))
    return None if len(cells) < expected and opened[-1] else [unquoted(cell) for cell in cells]


def _quoted_cells(lines: Lines, delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each row's cells, or None if its quotes do not match. The lines that such a row ran into are read again."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    names_a_file = re.compile(rf'\w\.[A-Za-z]\w{{1,3}}"?\s*({re.escape(delimiter)}|$)')
    pending: deque[tuple[int, str]] = deque()

    def take() -> tuple[int, str] | None:
        return pending.popleft() if pending else next(lines, None)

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
            pending.extendleft(reversed(taken))
        yield number, cells

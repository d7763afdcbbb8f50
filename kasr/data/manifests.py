"""Manifests: JSON lines with NeMo's keys, CSV with Coqui's columns, and SOVA's lines without a header."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kasr import storage
from kasr.data.records import Audio, Problem, Record
from kasr.errors import DataError

PATH_KEYS = ("wav_filename", "audio_filepath")
TEXT_KEYS = ("transcript", "text")
SPEAKER_KEYS = ("speaker", "speaker_id")
DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 20
#: A header's place among the lines, its delimiter, and its columns.
Header = tuple[int, str, list[str]]
_AUDIO_THEN_TEXT = re.compile(
    r'"?(?P<name>[^"]+?\.(wav|flac|mp3|ogg|opus|m4a|sph|aiff?|au))"? *(?P<delimiter>[,;\t|])(?P<text>.*)', re.IGNORECASE
)


def read_manifest(path: Path, needs_text: bool = True) -> Iterator[Record | Problem]:
    if path.suffix.lower() == ".sdb":
        raise DataError(
            f"{path}: this is a Coqui sample bundle. In a clone of Coqui STT, `python bin/data_set_tool.py "
            f"{path.name} {path.stem}.csv` turns it into WAV files and a CSV, which kasr reads."
        )
    text = storage.read_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith("{")
    rows = (
        json_rows(text, path)
        if is_json
        else _headerless_rows(text, path) or csv_rows(text, path, _find_header(text, path, needs_text))
    )
    for line, row in rows:
        try:
            if isinstance(row, str):
                raise ValueError(row)
            yield _record(row if needs_text else row | {TEXT_KEYS[0]: ""}, path, line)
        except ValueError as error:
            yield Problem(str(path), line, str(error))


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().strip('"').lower())


def json_rows(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each line's fields, or what is wrong with it."""
    if text.lstrip().startswith("["):
        raise DataError(f"{path}: this is one JSON array. Write one object a line, without the brackets.")
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            # Numbers stay as typed, so that the transcript 7.50 is not read as 7.5.
            row = json.loads(line.strip(), parse_int=str, parse_float=str, parse_constant=str)
        except (ValueError, RecursionError) as error:
            row = error
        if isinstance(row, dict):
            yield number, {_key(key): value for key, value in row.items()}
        else:
            cause = f" ({row.msg})" if isinstance(row, json.JSONDecodeError) else ""
            yield number, f"this line is not a JSON object{cause}. Write one object a line."


def _headerless_rows(text: str, path: Path) -> list[tuple[int, dict[str, Any] | str]]:
    """`path,transcript` lines, if the first line is one. All that follows the path is text, commas too."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;"')]
    first = _AUDIO_THEN_TEXT.fullmatch(lines[0][1]) if lines else None
    if not first or any(key in text[:2000].lower() for key in PATH_KEYS):
        return []
    delimiter, rows = first["delimiter"], []
    for number, line in lines:
        match = _AUDIO_THEN_TEXT.fullmatch(line)
        name, found, rest = match.group("name", "delimiter", "text") if match else line.partition(delimiter)
        rest = rest.rstrip(f"{delimiter} ") if lines[0][1].endswith(delimiter) else rest  # a sheet's empty columns
        if re.fullmatch(r'\s*"([^"]|"")*"', rest):
            rest = rest.strip()[1:-1].replace('""', '"')
        name = name.strip().replace("\\", "/")
        # SOVA reads paths from the working folder.
        name = os.path.abspath(name) if os.path.isfile(name) and not os.path.isfile(path.parent / name) else name
        rows.append((number, {PATH_KEYS[0]: name, TEXT_KEYS[0]: rest if found else None}))
    more_columns = re.compile(rf'\s*"?[\d.]+"?\s*{re.escape(delimiter)}.*|.*\.txt|.*\t.*')
    if all(more_columns.fullmatch(row[TEXT_KEYS[0]] or "") for _, row in rows):
        raise DataError(
            f"{path}:{lines[0][0]}: without a header, a line is a path and its transcript, but these hold something "
            "else. Add a header that names the columns, with wav_filename and transcript among them."
        )
    return list(rows)


def possible_headers(text: str) -> Iterator[Header]:
    for index, line in enumerate(text.split("\n", HEADER_WITHIN_LINES)[:HEADER_WITHIN_LINES]):
        for delimiter in DELIMITERS:
            yield index, delimiter, [_key(name) for name in line.split(delimiter)]


def _find_header(text: str, path: Path, needs_text: bool) -> Header:
    for index, delimiter, columns in possible_headers(text):
        if set(columns) & set(PATH_KEYS) and (set(columns) & set(TEXT_KEYS) or not needs_text):
            for name in (*PATH_KEYS, *TEXT_KEYS):
                if columns.count(name) > 1:
                    raise DataError(f"{path}:{index + 1}: there are two columns '{name}'. Remove one.")
            return index, delimiter, columns
    found = text.lstrip().partition("\n")[0][:80]
    raise DataError(f"{path}:1: expected a header with the columns wav_filename and transcript, found {found!r}.")


def csv_rows(text: str, path: Path, header: Header) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each row's fields, or what is wrong with it. A broken row never swallows the rows after it."""
    lines = io.StringIO(text).readlines()
    index, delimiter, columns = header
    index += 1
    while index < len(lines):
        rest = (lines[number] for number in range(index, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        following = lines[index + 1 : index + reader.line_num]
        if cells is None or any(_names_audio(line, delimiter) for line in following):
            index += 1
            yield index, "the quotes do not match. Quote the whole field, and double each quote inside it."
            continue
        number, index = index + 1, index + reader.line_num
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[len(columns) :]):
            yield (
                number,
                f"expected {len(columns)} fields, found {len(cells)}. Quote text that has {delimiter!r}.",
            )
        elif [_key(cell) for cell in cells] != columns:  # Joined files repeat their header.
            yield number, dict(zip(columns, cells, strict=False))


def _names_audio(line: str, delimiter: str) -> bool:
    return re.search(rf'\w\.[A-Za-z]\w{{1,3}}"?\s*{re.escape(delimiter)}', line + delimiter) is not None


def _first(row: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((row[key] for key in keys if row.get(key) is not None), None)


def _seconds(row: dict[str, Any], key: str) -> float | None:
    if row.get(key) in (None, ""):
        return None
    try:
        seconds = float(str(row[key]).replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise ValueError(f"expected {key} in seconds, found {row[key]!r}.")
    return seconds


def _record(row: dict[str, Any], path: Path, line: int) -> Record:
    name, text, speaker = _first(row, PATH_KEYS), _first(row, TEXT_KEYS), _first(row, SPEAKER_KEYS)
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"the row names no audio file. Fill in {' or '.join(PATH_KEYS)}.")
    if not isinstance(text, str):
        raise ValueError(f"the row has no transcript. Fill in {' or '.join(TEXT_KEYS)}.")
    # Alone, `duration` only describes the file, often rounded. Cutting there would lose audio.
    offset = _seconds(row, "offset")
    duration = None if offset is None else _seconds(row, "duration")
    audio = Audio(path.parent / name.strip().replace("\\", "/"), offset or 0.0, duration)
    return Record.speech(audio, text.strip(), file=path, line=line, speaker=str(speaker or "").strip() or None)

"""Manifests: JSON lines with NeMo's keys, tables with Coqui's or Common Voice's columns, and SOVA's lines."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kasr.data.records import Audio, Problem, Record
from kasr.data.tables import Header, Row, Rows, Table, records_of, seconds_in, unquoted
from kasr.errors import DataError
from kasr.remote import Location, locate

PATH_KEYS = ("wav_filename", "audio_filepath")
TEXT_KEYS = ("transcript", "text")
SPEAKER_KEYS = ("speaker", "speaker_id", "client_id")
#: With Common Voice's names, which count where the others are absent.
ANY_PATH, ANY_TEXT = (*PATH_KEYS, "path"), (*TEXT_KEYS, "sentence")
_AUDIO_THEN_TEXT = re.compile(
    r'"?(?P<name>[^"]+?\.(wav|flac|mp3|ogg|opus|m4a|sph|aiff?|au))"? *(?P<delimiter>[,;\t|])(?P<text>.*)', re.IGNORECASE
)


def read_manifest(path: Location, needs_text: bool = True) -> Iterator[Record | Problem]:
    return speech_records(Table(path), needs_text)


def speech_records(table: Table, needs_text: bool = True) -> Iterator[Record | Problem]:
    path, file, folder, clips = table.path, str(table.path), table.path.parent, None
    if table.is_json:
        rows = table.json_rows()
    elif _is_headerless(table):
        rows = _headerless_rows(table)
    else:
        header = _find_header(table, needs_text)
        common_voice = not set(header.columns) & set(PATH_KEYS)
        # Common Voice leaves a sentence's own quotes as they are.
        rows = table.rows(header, quoting=not (common_voice and header.delimiter == "\t"))
        clips = folder / "clips" if common_voice and (folder / "clips").is_dir() else None

    def read(row: Row, line: int) -> list[Record]:
        name, text = _first(row, ANY_PATH), _first(row, ANY_TEXT) if needs_text else ""
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"the row names no audio file. Fill in {' or '.join(PATH_KEYS)}.")
        if not isinstance(text, str):
            raise ValueError(f"the row has no transcript. Fill in {' or '.join(TEXT_KEYS)}.")
        name, base = name.strip().replace("\\", "/"), folder
        if clips and "/" not in name:
            name, base = name if "." in name else f"{name}.mp3", clips  # The first releases left the suffix out.
        # Alone, `duration` only describes the file, often rounded. Cutting there would lose audio.
        offset = seconds_in(row.get("offset"), "offset")
        duration = None if offset is None else seconds_in(row.get("duration"), "duration")
        speaker = sys.intern(str(_first(row, SPEAKER_KEYS) or "").strip()) or None
        audio = Audio(locate(name, base), offset or 0.0, duration)
        return [Record.speech(audio, text.strip(), file=file, line=line, speaker=speaker)]

    return records_of(rows, path, read)


def _is_headerless(table: Table) -> bool:
    named = any(key in line.lower() for _, line in table.head for key in PATH_KEYS)
    return bool(table.head) and not named and _AUDIO_THEN_TEXT.fullmatch(table.head[0][1].strip()) is not None


def _headerless_rows(table: Table) -> Rows:
    """`path,transcript` lines. All that follows the path is text, commas too."""
    path, (number, first) = table.path, table.head[0]
    delimiter = _AUDIO_THEN_TEXT.fullmatch(first.strip())["delimiter"]  # type: ignore[index]

    def row(line: str) -> Row:
        match = _AUDIO_THEN_TEXT.fullmatch(line := line.strip())
        name, found, rest = match.group("name", "delimiter", "text") if match else line.partition(delimiter)
        rest = rest.rstrip(f"{delimiter} ") if first.strip().endswith(delimiter) else rest  # a sheet's empty columns
        name = name.strip().replace("\\", "/")
        # SOVA reads paths from the working folder.
        if isinstance(path, Path) and os.path.isfile(name) and not os.path.isfile(path.parent / name):
            name = os.path.abspath(name)
        return {PATH_KEYS[0]: name, TEXT_KEYS[0]: unquoted(rest) if found else None}

    more_columns = re.compile(rf'\s*"?[\d.]+"?\s*{re.escape(delimiter)}.*|.*\.txt|.*\t.*')
    if all(more_columns.fullmatch(row(line)[TEXT_KEYS[0]] or "") for _, line in table.head):
        raise DataError(
            f"{path}:{number}: without a header, a line is a path and its transcript, but these hold something "
            "else. Add a header that names the columns, with wav_filename and transcript among them."
        )
    return ((number, row(line)) for number, line in table.lines() if line.strip(' \t,;"'))


def _find_header(table: Table, needs_text: bool) -> Header:
    for header in table.possible_headers():
        columns = header.columns
        if set(columns) & set(ANY_PATH) and (set(columns) & set(ANY_TEXT) or not needs_text):
            for name in (*ANY_PATH, *ANY_TEXT):
                if columns.count(name) > 1:
                    raise DataError(f"{table.path}:{header.line}: there are two columns '{name}'. Remove one.")
            return header
    number, found = table.head[0] if table.head else (1, "")
    raise DataError(
        f"{table.path}:{number}: expected a header with the columns wav_filename and transcript "
        f"(or path and sentence), found {found[:80]!r}."
    )


def _first(row: Row, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if row.get(key) is not None:
            return row[key]
    return None

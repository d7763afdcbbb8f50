"""Manifests: JSON lines with NeMo's keys, tables with Coqui's or Common Voice's columns, and SOVA's lines."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kasr.data.records import Audio, Draft, Problem, Record
from kasr.data.tables import Header, Row, Rows, Table, records_of, seconds_in, split_in, unquoted
from kasr.errors import DataError
from kasr.io.remote import Location, locate
from kasr.text.grammar import Meaning

PATH_KEYS = ("wav_filename", "audio_filepath", "audio_filename")
TEXT_KEYS = ("transcript", "text")
SPEAKER_KEYS = ("speaker", "speaker_id", "client_id")
#: These add Common Voice's and Hugging Face's column names, which are used if the others are absent.
ANY_PATH, ANY_TEXT = (*PATH_KEYS, "path", "audio_file", "file_name"), (*TEXT_KEYS, "sentence", "transcription")
#: The tolerance for a stated duration that is written as 2, as 2.0, or with a fraction.
_ROUNDING_SECONDS = (1.0, 0.55, 0.15)
_AUDIO_THEN_TEXT = re.compile(
    r'"?(?P<name>[^"]+?\.(wav|flac|mp3|ogg|opus|m4a|sph|aiff?|au))"? *(?P<delimiter>[,;\t|])(?P<text>.*)', re.IGNORECASE
)


class _Base:
    """Paths are relative to the manifest. Until a file is found there, the working folder is tried too, as in NeMo."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._settled = folder, not isinstance(folder, Path)

    def locate(self, name: str) -> Location:
        path = locate(name, self._folder)
        if not self._settled and isinstance(path, Path) and not name.startswith("/"):
            self._settled = os.path.isfile(path)
            if not self._settled and os.path.isfile(name):
                return Path(os.path.abspath(name))
        return path


def read_manifest(path: Location, needs_text: bool = True) -> Iterator[Record | Problem]:
    return speech_records(Table(path), needs_text)


def speech_records(
    table: Table, needs_text: bool = True, find: Callable[[str, Row], Audio] | None = None
) -> Iterator[Record | Problem]:
    """The table's rows. `find` locates the audio that a row names, if that is not a plain file."""
    path, file, folder, clips = table.path, str(table.path), table.path.parent, None
    if table.is_json:
        rows = table.json_rows()
    elif _is_headerless(table):
        rows = _headerless_rows(table)
    else:
        header = _find_header(table, needs_text)
        common_voice = not set(header.columns) & {*PATH_KEYS, "file_name"}
        # Common Voice leaves a sentence's own quotes as they are.
        rows = table.rows(header, quoting=not (common_voice and header.delimiter == "\t"))
        places = (folder / name for name in ("clips", "audios") if common_voice)
        clips = next((place for place in places if place.is_dir()), None)
    base, is_json = _Base(folder), table.is_json

    def read(row: Row, line: int) -> list[Record]:
        name, text = _first(row, ANY_PATH), _first(row, ANY_TEXT) if needs_text else ""
        if not isinstance(name, str) or not name.strip():
            raise ValueError("the row names no audio file. Fill in wav_filename or audio_filepath.")
        text = "" if text is None and "intent" in row else text
        if not isinstance(text, str):
            raise ValueError(f"the row has no transcript. Fill in {' or '.join(TEXT_KEYS)}.")
        name = name.strip().replace("\\", "/")
        if find:
            recording = find(name, row)
        elif clips and "/" not in name:
            recording = Audio(
                clips / (name if "." in name else f"{name}.mp3")
            )  # The first releases left the suffix out.
        else:
            recording = Audio(base.locate(name))
        offset, duration = segment_in(row)
        audio = Audio(recording.path, offset or 0.0, duration, _channel(row.get("channel_selector")), recording.member)
        stated = _stated_seconds(row.get("duration")) if is_json and offset is None else None
        return [Record.speech(audio, text.strip(), file=file, line=line, stated_seconds=stated, **metadata_in(row))]

    return records_of(rows, path, read)


def metadata_in(row: Row) -> dict[str, Any]:
    """The speaker, language, split, meaning and mark of a draft, which a row of any format may give."""
    speaker, language = (sys.intern(str(_first(row, keys) or "").strip()) for keys in (SPEAKER_KEYS, ("locale",)))
    known = {"speaker": speaker or None, "language": language or None, "split": split_in(row)}
    return known | {
        "draft": _draft_in(row),
        "meaning": _meaning_in(row),
        "synthetic": str(row.get("synthetic")).lower() == "true",
    }


def _draft_in(row: Row) -> Draft | None:
    """A row counts as corrected once its text differs from its `draft`, or once `model_labelled` is taken out."""
    model, text = str(row.get("model_labelled") or ""), str(_first(row, ANY_TEXT)).strip()
    if model.lower() in ("", "false") or str(row.get("draft") or text).strip() != text:
        return None
    try:
        return Draft(sys.intern(model), float(str(row.get("confidence") or 1).replace(",", ".")))
    except ValueError:
        raise ValueError(f"expected the confidence as a number, found {row['confidence']!r}.") from None


def _meaning_in(row: Row) -> Meaning | None:
    """In a table, the slots are a JSON object, and an empty intent is null."""
    if "intent" not in row:
        return None
    intent, slots = row["intent"], row.get("slots") or {}
    with contextlib.suppress(ValueError, RecursionError):
        slots = json.loads(slots) if isinstance(slots, str) else slots
    if not isinstance(intent, str | int | None) or not isinstance(slots, dict):
        raise ValueError("expected the intent as text or null, and the slots as a JSON object of their values.")
    return Meaning(None if intent is None else str(intent).strip() or None, slots)


def segment_in(row: Row) -> tuple[float | None, float | None]:
    """The offset and duration of a row that has `offset` and `duration`, or `start` and `end`."""
    if (offset := seconds_in(row.get("offset"), "offset")) is not None:
        return offset, seconds_in(row.get("duration"), "duration")
    start, end = (
        seconds_in(_first(row, (f"{edge}_realigned", edge, f"{edge}_time")), edge, -1) for edge in ("start", "end")
    )
    if (start is None or start < 0) and (end is None or end < 0):  # PHOENIX writes -1 for the entire recording.
        return None, None
    start = max(0.0, start or 0.0)
    if end is None or end < 0:
        return start, seconds_in(row.get("duration"), "duration")
    if end <= start:
        raise ValueError(f"the segment ends at {end:g} s, and starts at {start:g} s. Correct them.")
    return start, round(end - start, 9)


def _stated_seconds(value: Any) -> tuple[float, float] | None:
    if not (seconds := seconds_in(value, "duration", -1)) or seconds < 0:
        return None
    tolerance = _ROUNDING_SECONDS[0 if str(value).strip().isdecimal() else 1 if seconds.is_integer() else 2]
    return seconds - tolerance, seconds + tolerance


def _channel(selector: Any) -> int | tuple[int, ...] | None:
    """NeMo's `channel_selector`: a channel, a list of them, or `average`."""
    if selector is None or str(selector).strip() in ("", "average"):
        return None
    listed = [str(each).strip() for each in (selector if isinstance(selector, list) else [selector])]
    if not listed or not all(each.isdecimal() for each in listed):
        raise ValueError(
            f"expected channel_selector as a number from 0, a list of them or 'average', found {selector!r}."
        )
    return int(listed[0]) if len(listed) == 1 else tuple(map(int, listed))


def is_manifest(table: Table) -> bool:
    """Whether the table's first lines look like a manifest, whatever the file is called."""
    columns = [set(header.columns) for header in table.possible_headers()]
    keys = [table.json_keys] if table.head and table.head[0][1].lstrip().startswith("{") else columns
    return _is_headerless(table) or any(
        each & {*ANY_TEXT} and len(each & {*ANY_PATH, *ANY_TEXT, "id", "gloss"}) > 1 for each in keys
    )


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
        if set(columns) & set(ANY_PATH) and (set(columns) & {*ANY_TEXT, "intent"} or not needs_text):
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
    return next((row[key] for key in keys if row.get(key) is not None), None)

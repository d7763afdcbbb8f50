"""Lhotse's manifests: cuts, or recordings with their supervisions. Each supervision is an utterance."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from kasr.data.formats.audio_sources import Base, audio_of, segment_of
from kasr.data.records import Audio, Problem, Record
from kasr.data.tables import Row, Rows, Table, records_of, seconds_in
from kasr.errors import DataError
from kasr.io import console
from kasr.io.remote import Location, is_url

_RECORDINGS, _SUPERVISIONS = "recordings", "supervisions"
_PERTURBATIONS = ("Speed", "Tempo", "Volume")


def read_lhotse(table: Table) -> Iterator[Record | Problem] | None:
    """The table's rows, or None if its keys are not Lhotse's."""
    keys, path = table.json_keys, table.path
    if _SUPERVISIONS in keys or {"tracks", "type"} <= keys:
        return _cuts(table)
    if {"recording_id", "start"} <= keys:
        return _from_supervisions(table, Table(_companion_file(path, _SUPERVISIONS, _RECORDINGS)))
    if {"sources", "sampling_rate"} <= keys:
        return _from_supervisions(Table(_companion_file(path, _RECORDINGS, _SUPERVISIONS)), table)
    return None


def _companion_file(path: Location, kind: str, other: str) -> Location:
    before, found, after = path.name.rpartition(kind)
    name = f"{before}{other}{after}" if found else f"{other}.jsonl"
    plain = name.removesuffix(".gz")
    for choice in (name, plain, f"{plain}.gz", f"{other}.json"):
        if (path.parent / choice).is_file():
            return path.parent / choice
    raise DataError(f"{path}: Lhotse's {kind} need their {other}. Put {name} beside this file, or give the cuts.")


def _cuts(table: Table) -> Iterator[Record | Problem]:
    base, file = Base(table.path.parent), str(table.path)

    def read(cut: Row, line: int) -> Iterator[Record | Problem]:
        if not isinstance(cut.get("recording"), dict):
            kind = cut.get("type", "cut")
            raise ValueError(f"this {kind} has no recording of its own. Write its audio out with CutSet.save_audios.")
        if not (supervisions := _objects(cut, _SUPERVISIONS)):
            raise ValueError("the cut has no supervision, and so no transcript. Add one, or remove the cut.")
        start = _time(cut, "start")
        for supervision in supervisions:
            try:
                yield _record(supervision, cut["recording"], start, base, file, line)
            except ValueError as error:
                yield Problem(file, line, str(error))

    return records_of(_originals(table.json_rows(), table.path, lambda cut: cut.get("recording")), table.path, read)


def _originals(rows: Rows, path: Location, recording_of: Callable[[Row], Any]) -> Rows:
    """The rows without the copies that Lhotse's `perturb_speed`, `perturb_tempo` and `perturb_volume` add."""
    copies = 0
    for line, row in rows:
        recording = None if isinstance(row, str) else recording_of(row)
        transforms = recording.get("transforms") if isinstance(recording, dict) else None
        if isinstance(transforms, list) and any(
            isinstance(each, dict) and each.get("name") in _PERTURBATIONS for each in transforms
        ):
            copies += 1
        else:
            yield line, row
    if copies:
        console.say(f"{path}: left out {copies:,} copies at another speed or volume. A recipe's `augment` makes those.")


def _from_supervisions(supervisions: Table, recordings: Table) -> Iterator[Record | Problem]:
    base, file = Base(recordings.path.parent), str(supervisions.path)
    known: dict[str, Row] = {}
    for line, row in recordings.json_rows():
        if isinstance(row, str):
            yield Problem(str(recordings.path), line, row)
        elif (name := str(row.get("id"))) in known:
            yield Problem(str(recordings.path), line, f"there is a recording {name} already. Remove one of them.")
        else:
            known[name] = {key: row[key] for key in ("sources", "duration", "transforms") if key in row}

    def read(supervision: Row, line: int) -> list[Record]:
        if (name := str(supervision.get("recording_id"))) not in known:
            raise ValueError(f"the recording {name} is not in {recordings.path.name}. Add it there.")
        return [_record(supervision, known[name], 0.0, base, file, line)]

    rows = _originals(supervisions.json_rows(), supervisions.path, lambda row: known.get(str(row.get("recording_id"))))
    yield from records_of(rows, supervisions.path, read)


def _record(supervision: Row, recording: Row, cut_start: float, base: Base, file: str, line: int) -> Record:
    if not isinstance(text := supervision.get("text"), str):
        raise ValueError(f"the supervision {supervision.get('id')} has no transcript. Fill in its text.")
    for transform in _objects(recording, "transforms"):
        if (kind := transform.get("name")) != "Resample":  # Others would change the times or the sound.
            raise ValueError(f"the recording has the transform {kind}. Use the plain one, and `augment` in a recipe.")
    start = round(cut_start + _time(supervision, "start", -cut_start), 9)
    duration: float | None = _time(supervision, "duration")
    if not start and duration == seconds_in(recording.get("duration"), "duration"):
        duration = None
    file_audio, channel = _source(recording, supervision.get("channel", "0"), base)
    speaker = sys.intern(str(supervision.get("speaker") or "")) or None
    audio = segment_of(file_audio, start, duration, channel)
    return Record.speech(audio, text.strip(), file=file, line=line, speaker=speaker)


def _source(recording: Row, wanted: Any, base: Base) -> tuple[Audio, int | None]:
    """The file that has the wanted channel, and which of its channels that is. None stands for all of them."""
    wanted = wanted if isinstance(wanted, list) else [wanted]
    for source in _objects(recording, "sources"):
        channels, kind, name = source.get("channels", ["0"]), source.get("type"), source.get("source")
        if not wanted or not isinstance(channels, list) or wanted[0] not in channels:
            continue
        if not isinstance(name, str) or not (kind in ("file", "command") or is_url(name)):
            raise ValueError(f"the recording's source is of the type {kind}. Give a file, or an s3:// or gs:// URL.")
        file_audio = audio_of(name, base.locate) if kind == "command" else Audio(base.locate(name))
        return file_audio, None if all(each in wanted for each in channels) else channels.index(wanted[0])
    raise ValueError(f"the recording has no source for channel {', '.join(map(str, wanted))}. Correct the channel.")


def _time(row: Row, key: str, lowest: float = 0) -> float:
    if (seconds := seconds_in(row.get(key), key, lowest)) is None:
        raise ValueError(f"{row.get('id')} has no {key}. Fill it in, in seconds.")
    return seconds


def _objects(row: Row, key: str) -> list[Row]:
    items = row.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError(f"expected {key} as a list of objects. Write the manifest again with Lhotse.")
    return items

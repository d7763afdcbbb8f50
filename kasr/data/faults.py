"""Rows that can be read, but are probably not what was meant: silent, empty, repeated, or in two splits."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from kasr.data.clips import among, identities
from kasr.data.records import Audio, Problem, Record
from kasr.data.signs.video import VideoSegment

#: Attention takes gigabytes for a clip this long. `data.max_seconds` is the usual limit.
MAX_TRAINING_SECONDS = 300


def blank(record: Record, text: str, keep_empty: bool = False) -> Problem | None:
    """The problem with a row that is silent, or whose normalised transcript `text` is empty."""
    if text and record.identity == 0:
        return record.problem(f"{record.id} is silent. Record it again, or remove the row.")
    if not text and not keep_empty:
        cause = "has only punctuation or tags" if record.text.strip() else "is empty"
        return record.problem(
            f"the transcript of {record.id} {cause}. Fill it in, or set data.keep_empty if it has no speech."
        )
    return None


def overlong(record: Record) -> Problem | None:
    if record.seconds <= MAX_TRAINING_SECONDS:
        return None
    return record.problem(
        f"{record.id} lasts {record.seconds:,.0f} s, and the limit for training is {MAX_TRAINING_SECONDS:,} s. "
        "List its utterances, each with offset and duration, or let `kasr label` cut it."
    )


def duplicates(records: Sequence[Record]) -> list[Problem]:
    """The rows that have the same audio as an earlier one, whatever their files are called."""
    problems = []
    for record, first in _same_clips(records, records):
        # A source that is listed twice, to give it more weight, repeats its rows on purpose.
        if (record.file, record.line, record.audio) != (first.file, first.line, first.audio):
            text = "" if record.text == first.text else ", with another transcript"
            problems.append(record.problem(f"{record.id} is a duplicate of {place_of(first)}{text}. Remove one."))
    return problems


def overlap(training: Sequence[Record], scored: Sequence[Record]) -> dict[int, Record]:
    """Maps the `id()` of a training row to the evaluation row that is the same clip, or mostly overlaps it."""
    found = {id(record): other for record, other in _same_clips(training, scored)}
    segments = defaultdict(list)
    for other in scored:
        if span := _span(other):
            segments[span[0]].append((*span[1:], other))
    for record in training if segments else ():
        if span := _span(record):
            for start, end, other in segments.get(span[0], ()):
                if 2 * (min(end, span[2]) - max(start, span[1])) > min(end - start, span[2] - span[1]):
                    found.setdefault(id(record), other)
    return found


def place_of(record: Record) -> str:
    return f"{record.id} ({record.file}{f':{record.line}' if record.line else ''})"


def _same_clips(records: Sequence[Record], others: Sequence[Record]) -> Iterator[tuple[Record, Record]]:
    """Each of `records` with the first of `others` that has its identity, unless that is itself."""
    known, firsts = np.unique(identities(others), return_index=True)
    positions = np.searchsorted(known, identities(records))
    for index in np.flatnonzero(among(records, known)).tolist():
        if records is not others or firsts[positions[index]] != index:
            yield records[index], others[firsts[positions[index]]]


def _span(record: Record) -> tuple[object, float, float] | None:
    """The record's recording, and the record's start and end time in it."""
    clip = record.inputs.get("audio") or record.inputs.get("video")
    if isinstance(clip, Audio):
        return (os.path.abspath(str(clip)), clip.channel), clip.offset, clip.offset + record.seconds
    path, start = (clip.path, clip.start) if isinstance(clip, VideoSegment) else (clip, 0.0)
    return (os.path.abspath(path), start, start + record.seconds) if path else None

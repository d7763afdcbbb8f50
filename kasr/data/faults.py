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
    """What is missing from a row whose normalised transcript is `text`: its sound, or its words."""
    if text and record.identity == 0:
        return record.problem(f"{record.id} is silent. Record it again, or remove the row.")
    if not text and not keep_empty:
        cause = "has only punctuation or tags" if record.text.strip() else "is empty"
        return record.problem(
            f"the transcript of {record.id} {cause}. Fill it in, or set data.keep_empty if nothing is said."
        )
    return None


def overlong(record: Record) -> Problem | None:
    if record.seconds <= MAX_TRAINING_SECONDS:
        return None
    return record.problem(
        f"{record.id} lasts {record.seconds:,.0f} s, and a clip to train on at most {MAX_TRAINING_SECONDS:,}. "
        "List its utterances, each with offset and duration."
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
    """By `id` of a training row, the row to score that is the same clip, or shares most of one with it."""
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
    places = np.searchsorted(known, identities(records))
    for index in np.flatnonzero(among(records, known)).tolist():
        if records is not others or firsts[places[index]] != index:
            yield records[index], others[firsts[places[index]]]


def _span(record: Record) -> tuple[object, float, float] | None:
    """Its recording, and where in that it starts and ends."""
    clip = record.inputs.get("audio") or record.inputs.get("video")
    if isinstance(clip, Audio):
        return (os.path.abspath(str(clip)), clip.channel), clip.offset, clip.offset + record.seconds
    path, start = (clip.path, clip.start) if isinstance(clip, VideoSegment) else (clip, 0.0)
    return (os.path.abspath(path), start, start + record.seconds) if path else None

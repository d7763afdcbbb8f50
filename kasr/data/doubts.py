"""Rows that can be read, but are probably not what was meant: silent, empty, repeated, or in two splits."""

from collections.abc import Iterable, Sequence

import numpy as np

from kasr.data.records import Problem, Record

#: Far more than a batch could hold. `data.max_seconds` is the usual limit.
MAX_TRAINING_SECONDS = 1800


def blank(record: Record, text: str, keep_empty: bool = False) -> Problem | None:
    """What is missing from a row whose normalised transcript is `text`: its sound, or its words."""
    if text and record.sound == 0:
        return record.problem(f"{record.id} is silent. Record it again, or remove the row.")
    if not text and not keep_empty:
        cause = "has only punctuation" if record.text.strip() else "is empty"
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


class Sounds:
    """Finds the first of some records that has the same samples as another, whatever their files are called."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records
        self._sounds, self._firsts = np.unique(_sounds(records), return_index=True)

    def duplicates(self) -> list[Problem]:
        problems = []
        for record, first in self._matches(self._records):
            # A source that is listed twice, to give it more weight, repeats its rows on purpose.
            if (record.file, record.line, record.audio) != (first.file, first.line, first.audio):
                text = "" if record.text == first.text else ", with another transcript"
                problems.append(record.problem(f"{record.id} is a duplicate of {_place(first)}{text}. Remove one."))
        return problems

    def overlap(self, others: Sequence[Record], role: str) -> list[Problem]:
        """The rows of `others` that are among these, the training rows."""
        return [
            record.problem(
                f"the {role} clip {record.id} is also in the training data, as {_place(first)}. "
                "Such overlap flatters the score: remove one of them."
            )
            for record, first in self._matches(others)
        ]

    def _matches(self, records: Sequence[Record]) -> Iterable[tuple[Record, Record]]:
        if not len(self._sounds):
            return
        sounds = _sounds(records)
        places = np.searchsorted(self._sounds, sounds).clip(max=len(self._sounds) - 1)
        found = (self._sounds[places] == sounds) & (sounds != 0)
        if records is self._records:
            found &= self._firsts[places] != np.arange(len(records))
        for index in np.flatnonzero(found).tolist():
            yield records[index], self._records[self._firsts[places[index]]]


def _sounds(records: Sequence[Record]) -> np.ndarray:
    return np.fromiter((record.sound or 0 for record in records), np.uint64, len(records))


def _place(record: Record) -> str:
    return f"{record.id} ({record.file}{f':{record.line}' if record.line else ''})"

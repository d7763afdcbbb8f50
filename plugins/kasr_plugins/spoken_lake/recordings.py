"""The recordings of one split that name a lake's states, and how their transcripts are read as digits."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from kasr.data import Dataset, Record, among, digest_of, identities, measure, read_source, require_audio
from kasr.errors import DataError, UsageError, some_of, suggest
from kasr.recipe import listed

#: `whole` is one recording of both digits. `joined` is one recording of each digit, from any two speakers.
Speech = Literal["whole", "joined"]
Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
#: The indices in `Recordings.records` of the recordings that are played for a state, in order.
Utterance = tuple[int, ...]

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGITS = {**{name: str(value) for value, word in enumerate(WORDS) for name in (word, str(value))}, "oh": "0", "z": "0"}
_DIGIT = "|".join(_DIGITS)


def digits_in(text: str) -> str:
    """Returns `07` for "zero seven", "Oh, seven", "z7" or "0 7", and "" if the text has anything but digits."""
    letters = re.sub(r"[\W_]", "", text.lower())
    names = re.findall(_DIGIT, letters)
    return "".join(_DIGITS[name] for name in names) if "".join(names) == letters else ""


class Recordings:
    """The recordings in `data` of the states from 0 up to `states`. In a corpus folder, `role` picks the split."""

    def __init__(self, data: Data, states: int, speech: Speech, role: str = "train") -> None:
        if speech not in get_args(Speech):
            raise UsageError(f"speech: there is no '{speech}'. {suggest(speech, get_args(Speech))}")
        sets = [read_source(source, role) for source in listed(data)]
        require_audio(record for each in sets for record in each.records)
        self.name = " and ".join(each.name for each in sets)
        self._parts = [[f"{state:02}"] if speech == "whole" else list(f"{state:02}") for state in range(states)]
        wanted = {part for parts in self._parts for part in parts}
        useful = [record for each in sets for record in each.records if digits_in(record.text) in wanted]
        measured = measure(Dataset(self.name, useful, [problem for each in sets for problem in each.problems]))
        if measured.problems:
            listing = some_of(measured.problems, separator="\n  ")
            raise DataError(f"{self.name}: {len(measured.problems):,} of its rows cannot be used:\n  {listing}")
        self.records: list[Record] = measured.records
        self._pools: dict[str, list[int]] = defaultdict(list)
        for index, record in enumerate(self.records):
            self._pools[digits_in(record.text)].append(index)
        if missing := sorted(wanted - self._pools.keys()):
            needs = "each state as a string of two digits" if speech == "whole" else "each digit alone"
            raise DataError(
                f"{self.name} has no recording of {some_of(missing)}, and {speech} speech needs {needs}. "
                "The subset fl has all that the 4x4 lake needs, and the 8x8 lake's joined speech; non-fl has none."
            )

    def draw(self, state: int, rng: np.random.Generator) -> Utterance:
        pools = (self._pools[part] for part in self._parts[state])
        return tuple(pool[rng.integers(len(pool))] for pool in pools)

    def leave_out(self, scored: "Recordings") -> str:
        """Stops drawing the clips that are also in `scored`, unless there are no others.

        Returns a note for the user.
        """
        shared = among(self.records, identities(scored.records))
        pools = {part: [index for index in pool if not shared[index]] for part, pool in self._pools.items()}
        if not all(pools.values()):
            return f"{scored.name} is training data too, so its scores are only an overfitting check."
        self._pools = pools
        return (
            f"Left out of training: {shared.sum():,} recordings that are also in {scored.name}." if shared.any() else ""
        )

    @property
    def digest(self) -> str:
        """A hash that changes with any recording's audio or text."""
        return f"{digest_of(sorted((record.identity, record.text) for record in self.records)):016x}"

    @property
    def fingerprint(self) -> str:
        """A hash that changes whenever the indices of an `Utterance` would refer to other recordings."""
        rows = "".join(f"{record.id} {record.seconds:.3f} {record.text}\n" for record in self.records)
        return hashlib.sha256(rows.encode()).hexdigest()

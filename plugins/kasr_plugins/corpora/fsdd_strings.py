"""Digit strings, joined from the single digits of FSDD: a free stand-in for TIDIGITS."""

import functools
import hashlib
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from kasr.data import Archive, Audio, Corpus, Problem, Record, read_audio, wav_bytes
from kasr.errors import DataError
from kasr.io import storage
from kasr_plugins.corpora.digit_strings import FROZEN_LAKE, ROLES, SUBSETS, belongs, role_of, spelled
from kasr_plugins.corpora.fsdd import DIGITS, Fsdd

SAMPLE_RATE = 8000
#: How many strings each speaker gets for each FrozenLake state, for each other pair, and with 3 to 5 digits.
COUNTS = {"train": (10, 3, 400), "dev": (5, 1, 30), "test": (5, 1, 30)}


class FsddStrings(Corpus):
    """A string joins one speaker's recordings from one split of `fsdd`. Its audio is kept in the user's cache."""

    folder_name = Fsdd.folder_name
    splits: ClassVar[Mapping[str, Archive | None]] = dict.fromkeys((*ROLES, *SUBSETS), Fsdd.splits["train"])
    subsets = SUBSETS

    def splits_in(self, folder: Path) -> list[str]:
        present = Fsdd().splits_in(folder)
        return [split for split in self.splits if role_of(split) in present]

    def read(self, folder: Path, split: str) -> Iterator[Record | Problem]:
        speakers: dict[str | None, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for record in Fsdd().read(folder, role_of(split)):
            digit = str(DIGITS.index(record.text))
            speakers[record.speaker][digit].append(Path(str(record.audio)))
            if belongs(digit, split):
                yield record
        for speaker, takes in speakers.items():
            joiner = _Joiner()
            for digits, parts in _strings(takes, role_of(split), speaker):
                if belongs(digits, split):
                    try:
                        path = joiner.joined(parts, f"{digits}_{speaker}")
                    except DataError as error:
                        yield Problem(str(folder), None, f"the string {digits} cannot be joined. {error}")
                    else:
                        yield Record.speech(Audio(path), spelled(digits), file=path, speaker=speaker)


def _strings(takes: Mapping[str, list[Path]], role: str, speaker: str | None) -> Iterator[tuple[str, list[Path]]]:
    """One speaker's strings, each with its recordings.

    Recordings are drawn without replacement until they run out, so all are used about equally often.
    """
    rng, (states, pairs, longer) = random.Random(f"{role} {speaker}"), COUNTS[role]
    two_digits = [f"{number:02}" for number in range(100)]
    strings = [each for each in two_digits for _ in range(states if each in FROZEN_LAKE else pairs)]
    strings += ["".join(rng.choices("0123456789", k=3 + index % 3)) for index in range(longer)]
    decks: dict[str, list[Path]] = defaultdict(list)

    def deal(digit: str) -> Path:
        decks[digit] = decks[digit] or sorted(takes[digit], key=lambda _: rng.random())
        return decks[digit].pop()

    unique = {tuple(map(deal, digits)): digits for digits in strings if takes.keys() >= set(digits)}
    return ((digits, list(parts)) for parts, digits in unique.items())


class _Joiner:
    """Writes each joined string once. The file name is a hash of its parts' content, so it is never stale."""

    def __init__(self) -> None:
        self._folder = storage.cache_folder("fsdd_strings")
        self._digest = functools.cache(_digest)
        self._samples = functools.cache(lambda path: read_audio(Audio(path), SAMPLE_RATE))

    def joined(self, parts: Sequence[Path], stem: str) -> Path:
        path = self._folder / f"{stem}_{hashlib.sha256(b''.join(map(self._digest, parts))).hexdigest()[:12]}.wav"
        if not (path.is_file() and path.stat().st_size):
            samples = np.concatenate([self._samples(part) for part in parts])
            storage.write_bytes(path, wav_bytes(samples, SAMPLE_RATE), durable=False)
        return path


def _digest(path: Path) -> bytes:
    return hashlib.sha256(storage.read_bytes(path)).digest()

"""TIDIGITS (Leonard and Doddington; LDC93S10), which must be bought from the Linguistic Data Consortium."""

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from kasr.data import Archive, Audio, Corpus, Record
from kasr_plugins.corpora.digit_strings import FROZEN_LAKE, ROLES, SUBSETS, belongs, role_of, spelled

DEV_FRACTION = 0.2
#: A file name is the digits, with z for "zero", then a or b for the take. Strings with o for "oh" are left out.
_NAME = re.compile(r"([z1-9]+)[ab]\.(?:wav|sph|flac)")
_SPEAKER_TYPES = ("man", "woman", "boy", "girl")


class Tidigits(Corpus):
    """`train` and `dev` divide the corpus's training set, and `test` is the official test set."""

    folder_name = "tidigits"
    splits: ClassVar[Mapping[str, Archive | None]] = dict.fromkeys((*ROLES, *SUBSETS))
    subsets = SUBSETS

    def splits_in(self, folder: Path) -> list[str]:
        return [split for split in self.splits if any(_recordings(folder, split))]

    def read(self, folder: Path, split: str) -> Iterator[Record]:
        recordings = dict(_recordings(folder, split))
        dev = set() if role_of(split) == "test" else _dev_recordings(recordings)
        for path, digits in recordings.items():
            if belongs(digits, split) and (path in dev) == (role_of(split) == "dev"):
                speaker = _name(path).rpartition("/")[0]
                record = Record.speech(Audio(path), spelled(digits), file=path, speaker=speaker)
                yield dataclasses.replace(record, id=_name(path))


def _recordings(folder: Path, split: str) -> Iterator[tuple[Path, str]]:
    """Each file of the official training or test set, with its digits.

    Names on the discs may be upper or lower case.
    """
    part = "test" if role_of(split) == "test" else "train"
    for kind in sorted(folder.glob("[tT]*/*"), key=lambda path: path.name.lower()):
        if kind.parent.name.lower() == part and kind.name.lower() in _SPEAKER_TYPES:
            for path in sorted(kind.glob("*/*"), key=_name):
                if match := _NAME.fullmatch(path.name.lower()):
                    yield path, match[1].replace("z", "0")


def _name(path: Path) -> str:
    """The recording's ID, such as `woman/ae/z7a`."""
    return "/".join(path.with_suffix("").parts[-3:]).lower()


def _dev_recordings(recordings: Mapping[Path, str]) -> set[Path]:
    """The dev split: a fifth of each FrozenLake string's recordings, and of each speaker type's other strings.

    The choice does not depend on which subset is read.
    """
    strata = defaultdict(list)
    for path, digits in recordings.items():
        strata[digits if digits in FROZEN_LAKE else _name(path).partition("/")[0]].append(path)
    chosen: set[Path] = set()
    for paths in strata.values():
        paths.sort(key=lambda path: hashlib.sha256(_name(path).encode()).digest())
        chosen.update(paths[: min(len(paths) - 1, max(1, round(DEV_FRACTION * len(paths))))])
    return chosen

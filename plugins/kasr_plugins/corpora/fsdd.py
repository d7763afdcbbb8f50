"""The Free Spoken Digit Dataset, by Zohar Jackson and contributors."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from kasr.data import Archive, Audio, Corpus, Record

_COMMIT = "26eb9aaf76e81b692f806f9140c2d2777410d7a1"
_ARCHIVE = Archive(
    f"https://github.com/Jakobovski/free-spoken-digit-dataset/archive/{_COMMIT}.tar.gz",
    16_000_000,
    f"free-spoken-digit-dataset-{_COMMIT}/recordings",
    target="recordings",
    audio_files=3000,
)
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class Fsdd(Corpus):
    """Recordings numbered 0-4 are `test`, as the corpus's authors ask, 5-9 are `dev`, and the rest are `train`."""

    folder_name = "fsdd"
    splits: ClassVar[Mapping[str, Archive | None]] = dict.fromkeys(("train", "dev", "test"), _ARCHIVE)

    def splits_in(self, folder: Path) -> list[str]:
        return [split for split in self.splits if any(self.read(folder, split))]

    def read(self, folder: Path, split: str) -> Iterator[Record]:
        recordings = folder if folder.name == "recordings" else folder / "recordings"
        for path in sorted(recordings.glob("*.wav")):
            if match := re.fullmatch(r"([0-9])_(.+)_([0-9]+)", path.stem):
                take = int(match[3])
                if split == ("test" if take < 5 else "dev" if take < 10 else "train"):
                    yield Record.speech(Audio(path), DIGITS[int(match[1])], file=path, speaker=match[2])

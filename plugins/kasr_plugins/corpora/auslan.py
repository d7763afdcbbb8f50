"""Australian Sign Language signs (high quality), by Mohammed Waleed Kadous: one signer in gloves, on nine days."""

import functools
import lzma
import re
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from kasr.data import Archive, Corpus, Problem, Record
from kasr.errors import DataError
from kasr.io import storage

ARCHIVE = "auslan.tar.xz"
FRAME_RATE = 100
DAYS = {"train": range(1, 8), "dev": range(8, 9), "test": range(9, 10)}
_NAME = re.compile(r"(?:.*/)?tctodd([1-9])/([^./][^/]*)-\d+\.tsd")
_SAME_SIGN = {"her": "his_hers"}


class Auslan(Corpus):
    """Days 1 to 7 are `train`, day 8 `dev` and day 9 `test`. It is read from its folder, or from `auslan.tar.xz`."""

    folder_name = "auslan"
    splits: ClassVar[Mapping[str, Archive | None]] = dict.fromkeys(DAYS)

    def home(self) -> Path:
        folder = super().home()
        return folder.with_name(ARCHIVE) if not folder.exists() and folder.with_name(ARCHIVE).is_file() else folder

    def splits_in(self, folder: Path) -> list[str]:
        if folder.is_file():
            return list(DAYS)
        return [split for split, days in DAYS.items() if any((folder / f"tctodd{day}").is_dir() for day in days)]

    def read(self, folder: Path, split: str) -> Iterator[Record | Problem]:
        files = (
            _unpacked(folder)
            if folder.is_file()
            else {f"{each.parent.name}/{each.name}": each for each in folder.glob("tctodd?/*.tsd")}
        )
        for name, content in sorted(files.items()):
            if (match := _NAME.fullmatch(name)) and int(match[1]) in DAYS[split]:
                lines = (content if isinstance(content, bytes) else storage.read_bytes(content)).splitlines()
                try:
                    frames = np.array([line.split() for line in lines if line.strip()], np.float32)
                except ValueError:
                    yield Problem(str(folder / name), None, "expected equally many numbers on each line.")
                    continue
                yield Record(
                    name,
                    {"features": frames},
                    {"gloss": _SAME_SIGN.get(match[2], match[2])},
                    file=str(folder / name),
                    frame_rate=FRAME_RATE,
                )


@functools.lru_cache(1)
def _unpacked(path: Path) -> Mapping[str, bytes | Path]:
    try:
        with tarfile.open(path) as archive:
            return {each.name: file.read() for each in archive if each.isfile() and (file := archive.extractfile(each))}
    except (tarfile.TarError, lzma.LZMAError, EOFError) as error:
        raise DataError(f"{path}: the archive is damaged ({error}). Get it again.") from error

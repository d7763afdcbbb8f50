"""RWTH-PHOENIX-Weather 2014T, by Camgoz, Hadfield, Koller, Ney and Bowden. It is for non-commercial use only."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar

from kasr.data import Archive, Corpus, Problem, Record, read_sign_manifest
from kasr.errors import DataError


class Phoenix(Corpus):
    """Glosses and German text, with the frames of each sentence if `features/` is there."""

    folder_name = "PHOENIX-2014-T"
    splits: ClassVar[Mapping[str, Archive | None]] = dict.fromkeys(("train", "dev", "test"))

    def splits_in(self, folder: Path) -> list[str]:
        return [split for split in self.splits if _table(folder, split).is_file()]

    def read(self, folder: Path, split: str) -> Iterable[Record | Problem]:
        if rows := read_sign_manifest(_table(folder, split)):
            return rows
        raise DataError(f"{_table(folder, split)}: expected a header with the columns name, orth and translation.")


def _table(folder: Path, split: str) -> Path:
    return folder / "annotations" / "manual" / f"PHOENIX-2014-T.{split}.corpus.csv"

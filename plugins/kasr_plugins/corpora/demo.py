"""Synthetic digit strings, spoken by espeak-ng. `scripts/make_demo_data.py` makes them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from kasr.data import Archive, Corpus, Problem, Record, read_manifest


class Demo(Corpus):
    """The demo corpus, which is installed with the package. No voice is in more than one split."""

    folder_name = "demo_data"
    splits: ClassVar[Mapping[str, Archive | None]] = dict.fromkeys(("train", "dev", "test"))

    def home(self) -> Path:
        return Path(__file__).with_name(self.folder_name)

    def splits_in(self, folder: Path) -> list[str]:
        return list(self.splits) if folder.resolve() == self.home().resolve() else []

    def read(self, folder: Path, split: str) -> Iterator[Record | Problem]:
        return read_manifest(folder / f"{split}.jsonl")

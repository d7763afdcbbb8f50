"""The interface of a corpus plugin."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from kasr.data.records import Problem, Record
from kasr.io import storage


@dataclass(frozen=True)
class Archive:
    """A tar file to download. The members under `inner` are extracted to `target`, below the corpus's folder.

    It is checked by `sha256` or, if its host does not always serve the same bytes, by its count of `audio_files`.
    """

    url: str
    size: int
    inner: str
    target: str = "."
    sha256: str | None = None
    audio_files: int | None = None


def data_root() -> Path:
    if root := os.environ.get("KASR_DATA"):
        return Path(root).expanduser()
    return storage.cache_folder("data")


class Corpus(ABC):
    """A corpus in its own layout."""

    #: The name of the corpus's folder under `$KASR_DATA`.
    folder_name: ClassVar[str]
    #: Each split, and where to download it from.
    splits: ClassVar[Mapping[str, Archive | None]]
    #: The splits that only repeat rows of others. They are read from a folder only when they are named.
    subsets: ClassVar[Collection[str]] = ()

    def home(self) -> Path:
        return data_root() / self.folder_name

    @abstractmethod
    def splits_in(self, folder: Path) -> list[str]:
        """The splits that `folder` holds; none if it is not this corpus."""

    @abstractmethod
    def read(self, folder: Path, split: str) -> Iterable[Record | Problem]:
        """The split's rows, always in the same order."""

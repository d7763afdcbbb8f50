"""A run's record of the clips that it trained, tuned and tested on."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from kasr.contracts import Normalization
from kasr.data.records import Dataset, Record, digest_of
from kasr.errors import KasrError
from kasr.io import storage
from kasr.runs import enclosing_run
from kasr.text import normalize

FILE = "clips.npz"
ROW = np.dtype([("clip", "<u8"), ("text", "<u8")])


@dataclass(frozen=True)
class Clips:
    """Each row is a clip's identity and a digest of its normalised text. `left_out` is the rest of `data.train`."""

    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray
    left_out: np.ndarray
    #: Whether the run began under format 1, which trained on every listed row. It still does so when it resumes.
    format_1: bool = False

    @classmethod
    def read(cls, run: Path) -> Self | None:
        """A run's stored clips, or None for a run of format 1 or one that has not started."""
        if not (run / FILE).exists():
            return None
        try:
            saved = storage.read_bytes(run / FILE)
            arrays = storage.despite_parser_race(lambda: dict(np.load(io.BytesIO(saved), allow_pickle=False)))
            return cls(*(arrays[each.name].astype(ROW) for each in fields(cls)[:-1]), bool(arrays["format_1"]))  # type: ignore[call-arg]
        except (ValueError, TypeError, EOFError, KeyError, zipfile.BadZipFile) as error:
            raise KasrError(f"{run / FILE}: the file is damaged. Restore it from a copy.") from error

    @classmethod
    def for_model(cls, model: Path | None) -> Self | None:
        """The clips of the run whose folder contains this model or export, if there is one."""
        run = model and enclosing_run(model)
        return cls.read(run.folder) if run else None

    def write(self, run: Path) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, **vars(self))
        storage.write_bytes(run / FILE, buffer.getvalue())


def rows_of(records: Iterable[Record], rules: Normalization) -> np.ndarray:
    def row(record: Record) -> tuple[int, int]:
        return record.identity or 0, digest_of(*(normalize(text, rules) for text in record.targets.values()))

    return np.fromiter(map(row, records), ROW)


def identities(records: Sequence[Record]) -> np.ndarray:
    return np.fromiter((record.identity or 0 for record in records), np.uint64, len(records))


def among(records: Sequence[Record], known: np.ndarray) -> np.ndarray:
    """A mask of the records whose identity is in `known`. Silent clips have the identity 0, and never match."""
    own = identities(records)
    return np.isin(own, known) & (own != 0)


def records_in(sets: Iterable[Dataset]) -> list[Record]:
    return [record for dataset in sets for record in dataset.records]

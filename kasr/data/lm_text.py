"""Text for a language model, without the dev and test transcripts that it will be tuned and scored on."""

import contextlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kasr.data.clips import Clips, among
from kasr.data.manifests import is_manifest
from kasr.data.records import Record, digest_of
from kasr.data.sources import read_source
from kasr.data.tables import Table
from kasr.errors import DataError, KasrError, UsageError, some_of
from kasr.io import console, storage
from kasr.io.remote import is_url
from kasr.recipe.paths import names_corpus
from kasr.runs import integrity

_DATA_SUFFIXES = (".csv", ".json", ".jsonl", ".ndjson", ".tar", ".parquet")
#: An utterance ID such as 103-1240-0000 or utt12, but not a plain number or an ordinal.
_ID = re.compile(r"[A-Za-z][\w.-]*\d[\w.-]*|\d+[_-][\w.-]+|0\d+")
_SAMPLE_LINES = 1000


def read_sentences(source: str | os.PathLike[str], ids: bool | None = None) -> Iterator[str | Record]:
    """Yields lines of text, or rows of DATA. `ids` is whether each line starts with an ID; None detects that."""
    path, before_split = Path(source), str(source).rpartition(":")[0]
    if not (path.exists() or is_url(source) or names_corpus(str(source)) or os.path.exists(before_split)):
        raise DataError(f"{source}: no such file. Give a text file, a manifest, or CORPUS:SPLIT such as an4:train.")
    if path.exists() and not path.is_dir() and not path.name.lower().removesuffix(".gz").endswith(_DATA_SUFFIXES):
        table = Table(path)
        if any(line.strip() == "\\data\\" for _, line in table.head):
            raise DataError(f"{path}: this is a language model, not plain text. Give a sentence on each line.")
        if not is_manifest(table):
            yield from _without_ids(path, (line for _, line in table.lines() if line.strip()), ids)
            return
    dataset = read_source(source, "train")
    if dataset.problems:
        console.warn(f"{len(dataset.problems):,} rows skipped:\n  " + some_of(dataset.problems, separator="\n  "))
    yield from (record for record in dataset.records if "text" in record.targets)


def _without_ids(path: Path, lines: Iterator[str], ids: bool | None) -> Iterator[str]:
    head = list(itertools.islice(lines, _SAMPLE_LINES))
    if ids is None:
        firsts = [line.split(maxsplit=1)[0] for line in head]
        if ids := len(set(firsts)) == len(firsts) > 1 and all(map(_ID.fullmatch, firsts)):
            console.say(f"{path}: dropping the ID that starts each line, like {firsts[0]}. --no-ids keeps it.")
    for line in itertools.chain(head, lines):
        yield "".join(line.split(maxsplit=1)[1:]) if ids else line


class HeldOutFilter:
    """Lets a dev or test sentence pass only as often as the training data has it too."""

    def __init__(self, clips: Clips | None) -> None:
        self.dropped, self._allowance = 0, Counter[int]()
        if clips:
            scored = np.concatenate([clips.dev, clips.test])
            held = scored["text"][~np.isin(scored["clip"], clips.train["clip"])]
            self._allowance.update(dict.fromkeys(held.tolist(), 0))
            self._allowance.update(clips.train["text"][np.isin(clips.train["text"], held)].tolist())

    def __bool__(self) -> bool:
        return bool(self._allowance)

    def allows(self, sentence: str) -> bool:
        """Whether a normalised sentence may be used. Each call counts against the sentence's allowance."""
        if not self._allowance or (digest := digest_of(sentence)) not in self._allowance:
            return True
        self._allowance[digest] -= 1
        self.dropped += self._allowance[digest] < 0
        return self._allowance[digest] >= 0


def row_digest(record: Record) -> int:
    return digest_of(record.id, record.text)


def remember_rows(lm: Path, digests: Sequence[int]) -> None:
    """Records in the user's cache which rows of DATA a language model was built from, if any."""
    with contextlib.suppress(KasrError, OSError):
        if digests:
            storage.write_bytes(_rows_file(lm), np.array(digests, "<u8").tobytes(), durable=False)
        else:
            _rows_file(lm).unlink(missing_ok=True)


def _rows_file(lm: Path) -> Path:
    return storage.cache_folder("language-models") / f"{lm.stat().st_size}-{integrity.checksum(lm)}"


def require_fair_tuning(lm: Path, records: Sequence[Record], clips: Clips) -> None:
    """Refuses to tune on the run's test clips, or on held-out rows that the language model has learnt."""
    unseen = [record for record, seen in zip(records, among(records, clips.train["clip"]), strict=True) if not seen]
    if count := int((among(unseen, clips.test["clip"]) & ~among(unseen, clips.dev["clip"])).sum()):
        raise UsageError(
            f"{count:,} of these rows are the run's test data, so tuning would bias scores. Give dev data."
        )
    learnt = set(np.fromfile(file, "<u8").tolist()) if (file := _rows_file(lm)).exists() else set()
    if leaked := [record for record in unseen if row_digest(record) in learnt]:
        raise UsageError(
            f"{lm} was built from rows that it would be tuned on, such as {leaked[0].id}, so it would be trusted too "
            "much. Build it again with `kasr lm build --model`, which leaves them out."
        )

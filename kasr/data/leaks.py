"""Keeps a run's dev and test transcripts out of the language models that are tuned and scored on them."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kasr.data.clips import Clips, among
from kasr.data.records import Record, digest_of
from kasr.errors import KasrError, UsageError
from kasr.io import storage
from kasr.runs import integrity


class HeldOutFilter:
    """Lets a dev or test sentence pass only as often as the training data has it too."""

    def __init__(self, clips: Clips | None) -> None:
        self.dropped, self._left = 0, Counter[int]()
        if clips:
            scored = np.concatenate([clips.dev, clips.test])
            held = scored["text"][~np.isin(scored["clip"], clips.train["clip"])]
            self._left.update(dict.fromkeys(held.tolist(), 0))
            self._left.update(clips.train["text"][np.isin(clips.train["text"], held)].tolist())

    def __bool__(self) -> bool:
        return bool(self._left)

    def allows(self, sentence: str) -> bool:
        """Takes normalised text."""
        if not self._left or (digest := digest_of(sentence)) not in self._left:
            return True
        self._left[digest] -= 1
        self.dropped += self._left[digest] < 0
        return self._left[digest] >= 0


def row_digest(record: Record) -> int:
    return digest_of(record.id, record.text)


def remember_rows(lm: Path, digests: Sequence[int]) -> None:
    """Notes in the user's cache which rows of DATA a language model was built from, if any."""
    with contextlib.suppress(KasrError, OSError):
        if digests:
            storage.write_bytes(_note_of(lm), np.array(digests, "<u8").tobytes(), durable=False)
        else:
            _note_of(lm).unlink(missing_ok=True)


def _note_of(lm: Path) -> Path:
    return storage.cache_folder("language-models") / f"{lm.stat().st_size}-{integrity.checksum(lm)}"


def require_fair_tuning(lm: Path, records: Sequence[Record], clips: Clips) -> None:
    """Refuses to tune on the run's test clips, or on held-out rows that the language model has learnt."""
    unseen = [record for record, seen in zip(records, among(records, clips.train["clip"]), strict=True) if not seen]
    if count := int((among(unseen, clips.test["clip"]) & ~among(unseen, clips.dev["clip"])).sum()):
        raise UsageError(f"{count:,} of these rows are the run's test data, so tuning would flatter it. Give dev data.")
    learnt = set(np.fromfile(note, "<u8").tolist()) if (note := _note_of(lm)).exists() else set()
    if leaked := [record for record in unseen if row_digest(record) in learnt]:
        raise UsageError(
            f"{lm} was built from rows that it would be tuned on, such as {leaked[0].id}, so it would be trusted too "
            "much. Build it again with `kasr lm build --model`, which leaves them out."
        )

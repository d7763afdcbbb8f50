"""Scores a recogniser on data sets. Every row counts, once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kasr import console
from kasr.data.records import Dataset, Record, require_audio
from kasr.decoding.ctc import negative_log_likelihood
from kasr.inference.pieces import WHOLE_SECONDS
from kasr.scoring import Scores, Utterance, compare
from kasr.text import normalize

if TYPE_CHECKING:
    from kasr.inference.recognizer import Recognizer

BATCH_SECONDS = 60.0


def score_clips(model: Recognizer, dataset: Dataset) -> Scores:
    records = dataset.records
    require_audio(records)
    results: dict[int, Utterance] = {}
    with console.progress(f"Scoring {dataset.name}", len(records)) as update:
        for index, log_probs, samples in short_clips(model, records):
            results[index] = _score(model, records[index], log_probs, samples)
            update(len(results))
        for index, record in enumerate(records):
            if index not in results:  # Its loss would take time in the square of its length, and is left out.
                search = model.search()
                text = search.result(model.listen(record.audio, search.feed)).text
                reference = normalize(record.text, model.text.normalize)
                results[index] = compare(str(record.audio), reference, text, speaker=record.speaker)
                update(len(results))
    return Scores([results[index] for index in range(len(records))])


def short_clips(model: Recognizer, records: Sequence[Record]) -> Iterator[tuple[int, np.ndarray, int]]:
    """The index, log-probabilities [T, V] and number of samples of each clip that the network takes whole."""
    for batch in _batches(records):
        clips = [model.samples(records[index].audio) for index in batch]
        yield from zip(batch, model.runner.log_probs(clips), map(len, clips), strict=True)


def _batches(records: Sequence[Record]) -> list[list[int]]:
    """Indices grouped by length, longest first."""
    batches: list[list[int]] = []
    short = [index for index, record in enumerate(records) if record.seconds <= WHOLE_SECONDS]
    for index in sorted(short, key=lambda index: -records[index].seconds):
        if not batches or (len(batches[-1]) + 1) * records[batches[-1][0]].seconds > BATCH_SECONDS:
            batches.append([])
        batches[-1].append(index)
    return batches


def _score(model: Recognizer, record: Record, log_probs: np.ndarray, samples: int) -> Utterance:
    reference = normalize(record.text, model.text.normalize)
    labels = model.tokenizer.encode(reference)
    loss = math.inf if labels is None else negative_log_likelihood(log_probs, labels, model.bundle.blank_id)
    return compare(
        str(record.audio),
        reference,
        model.decode(log_probs, samples).text,
        speaker=record.speaker,
        loss=loss if math.isfinite(loss) else None,
        tokens=len(labels or ()),
    )

"""Searches for a language model's weights. The network runs once; each trial only decodes again."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kasr.data import Dataset, Record
from kasr.data.clips import records_in
from kasr.decoding import Transcript
from kasr.inference.recognizer import short_batches
from kasr.inference.speech.decoder import LM_WEIGHT_KEYS, Decoder
from kasr.inference.speech.model import SearchRecognizer
from kasr.io import console, storage
from kasr.runs import Bundle, integrity
from kasr.scoring import Scores, compare
from kasr.scoring.scores import show
from kasr.text import normalize

MAX_PENALTY = 20.0
_FILE_KEYS = ("lm", "lexicon", "grammar")
#: With fewer word errors than this to learn from, the tuned weights depend largely on chance.
FEW_ERRORS = 50


@dataclasses.dataclass(frozen=True)
class Cached:
    """Each clip's reference, with the frames that `model` gives for it, in segments."""

    model: SearchRecognizer
    clips: list[tuple[str | None, list[np.ndarray]]]

    def transcripts(self, decoder: Decoder) -> Iterator[Transcript]:
        model = self.model.with_decoder(decoder)
        for _, segments in self.clips:
            search = model.search()
            for segment in segments:
                search.feed(segment)
            yield search.result(np.inf)


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The best weights, and the dev WER without the language model, with its initial weights, and with these."""

    lm_weight: float
    word_bonus: float
    unknown_penalty: float
    greedy_wer: float
    untuned_wer: float
    wer: float
    words: int


def tune(
    model: SearchRecognizer, sets: Sequence[Dataset], trials: int, max_weight: float, max_bonus: float
) -> tuple[Decoder, Tuning]:
    """Finds the weights with the lowest WER."""
    cached = cache_frames(model, records_in(sets))
    greedy = score_frames(model.decoder.greedy(), cached)
    if greedy.errors < FEW_ERRORS:
        console.warn(f"Greedy search makes only {greedy.errors} errors on this data, so the weights are a rough guess.")
    decoder, untuned, tuned = search_weights(model.decoder, cached, trials, max_weight, max_bonus)
    wers = {"greedy_wer": greedy.wer, "untuned_wer": untuned.wer, "wer": tuned.wer}
    return decoder, Tuning(**decoder.weights, **wers, words=greedy.words)


def search_weights(
    decoder: Decoder, cached: Cached, trials: int, max_weight: float, max_bonus: float, metric: str = "wer"
) -> tuple[Decoder, Scores, Scores]:
    """The tuned decoder, and the scores with the initial weights and with its own.

    Random trials cover the whole range, and then come ever closer to the best. A tie goes to the other error rate.
    """
    low, high = np.array([0, -max_bonus, 0]), np.array([max_weight, max_bonus, MAX_PENALTY])
    start = np.array([decoder.weights[name] for name in LM_WEIGHT_KEYS])
    rng = np.random.default_rng(0)
    results: dict[tuple[float, ...], Scores] = {}
    best = tuple(start.tolist())

    def rank(point: tuple[float, ...]) -> tuple[float, ...]:
        distance = float(np.abs((point - start) / np.maximum(high - low, 1)).sum())
        return getattr(results[point], metric), results[point].wer + results[point].cer, distance

    with console.progress("Tuning", trials) as update:
        for trial in range(trials):
            if not trial:
                point = best
            elif trial < trials / 3:
                point = tuple((low + (high - low) * rng.random(3) ** [2, 1, 1]).round(2).tolist())
            else:
                step = rng.normal(size=3) * (high - low) * 0.2 * (1.1 - trial / trials)
                point = tuple(np.clip(best + step, low, high).round(2).tolist())
            results[point] = score_frames(decoder.changed(dict(zip(LM_WEIGHT_KEYS, point, strict=True))), cached)
            best = min(best, point, key=rank)
            update(trial + 1, f"best {show(metric, getattr(results[best], metric))}")
    return decoder.tuned(dict(zip(LM_WEIGHT_KEYS, best, strict=True))), next(iter(results.values())), results[best]


def store(decoder: Decoder, folder: Path, with_files: bool = True) -> None:
    """Stores `decoder` with the model or export in `folder`. Without its files, only the weights are stored."""
    with storage.sole_writer(folder.resolve()):
        bundle = Bundle.read(folder)
        if not with_files:
            decoder = dataclasses.replace(decoder.greedy().changed(decoder.weights), tuned_for=decoder.tuned_for)
        before = set(folder.iterdir())
        decode = decoder.save(folder)
        stale = {bundle.decode.get(key) for key in _FILE_KEYS} - {None, *(decode[key] for key in _FILE_KEYS)}
        if bundle.export:
            added = {path.name for path in set(folder.iterdir()) - before}
            bundle.export["files"] = sorted({*bundle.export["files"], *added} - stale)
        own = {*bundle.checksums, decode["lm"]} - stale if bundle.checksums else set()
        checksums = {name: integrity.checksum(folder / name) for name in sorted(filter(None, own))}
        dataclasses.replace(bundle, decode=decode, checksums=checksums).write(folder)
        for path in before:
            if path.name in stale:
                path.unlink()


def cache_frames(model: SearchRecognizer, records: Sequence[Record]) -> Cached:
    segments: list[list[np.ndarray]] = [[] for _ in records]
    done = 0
    with console.progress("Running the network", len(records)) as update:
        for batch in short_batches(records, model.bundle.whole_seconds):
            clips = [model.samples(records[index].audio) for index in batch]
            for index, frames in zip(batch, model.frames(clips), strict=True):
                segments[index].append(frames.copy())
            update(done := done + len(batch))
        for record, own in zip(records, segments, strict=True):
            if not own:
                model.emit_frames(record.audio, own.append)
    references = [normalize(record.text, model.text.scoring) if record.is_transcribed else None for record in records]
    return Cached(model, list(zip(references, segments, strict=True)))


def score_frames(decoder: Decoder, cached: Cached) -> Scores:
    pairs = zip(cached.clips, cached.transcripts(decoder), strict=True)
    return Scores([compare("", reference, cached.model.as_scored(found.text)) for (reference, _), found in pairs])

"""A translator that searches with an attention decoder, in Keras or in an export."""

import copy
import functools
import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from kasr.data import HDF5_SUFFIXES, ClipCache, FeatureFile, Video, cache_folder
from kasr.data.signs.contracts import TASKS
from kasr.data.signs.inputs import read_features
from kasr.data.signs.preparation import embedder_bundle
from kasr.decoding import SignedWord, Translation
from kasr.decoding.sequence import CtcPrefixScorer, Hypothesis, Mixture, Scorer, beam_search
from kasr.decoding.translation import attended_spans, ordered_spans, word_slices
from kasr.errors import DataError, UsageError
from kasr.inference import Runner
from kasr.inference.loading import load_model
from kasr.inference.model import probe_values
from kasr.inference.translation.steps import CachedDecoder, Encoded, TeacherForced, encode, teacher_force
from kasr.inference.translation.translator import ReferenceScore, Translator
from kasr.io import console, storage
from kasr.recipe import Data
from kasr.runs import WEIGHTS, Bundle, enclosing_run, is_complete
from kasr.runs.bundle import MARKER
from kasr.text.joint import END

FOLDER = "embedder"


class AttentionTranslator(Translator):
    def __init__(self, bundle: Bundle, tokenizer: Any, runner: Runner, folder: Path | None = None) -> None:
        super().__init__(bundle, tokenizer, runner, folder)
        self.embedding: Embedding | None = None
        self._stores_embedder = True
        if stored := bundle.features["embedder"]:
            self.embedding = Embedding(folder / FOLDER if folder else Path(stored))
        elif (run := folder and enclosing_run(folder)) and is_complete(run.folder / "best" / FOLDER):
            self.embedding = Embedding(run.folder / "best" / FOLDER)  # Checkpoints and exports have no copy.

    @property
    def signs(self) -> set[str]:
        return {"features", "video"} if self.embedding else {"features"}

    def with_embedder(self, embedder: str | os.PathLike[str]) -> Self:
        """The same model, taking videos through this embedder. It must be the one that made its training features."""
        model = copy.copy(self)
        model.embedding = Embedding(embedder_bundle(Path(embedder))[0])
        return model

    def portable(self) -> Self:
        model = copy.copy(self)
        model._stores_embedder = False
        return model

    def check(self) -> None:
        super().check()
        if self.options.ctc_weight and not (self.bundle.model["ctc_weight"] and "sign2gloss" in self.tasks):
            raise UsageError("decode.ctc_weight is for sign2gloss, in a model that has a model.ctc_weight above 0.")

    def read(self, signing: Video | np.ndarray | FeatureFile, keep: bool = False) -> np.ndarray:
        name = "The array" if isinstance(signing, np.ndarray) else signing
        if isinstance(signing, Path) and signing.suffix.lower() in (".npy", *HDF5_SUFFIXES):
            signing = FeatureFile(signing)
        if not isinstance(signing, Video):
            x = read_features(signing)
        elif self.embedding:
            x = read_features(self.embedding.cached(signing) if keep else self.embedding.model.embed(signing))
        elif isinstance(signing, Path) and not signing.exists():
            raise DataError(f"{signing}: no such file.")
        else:
            raise UsageError(
                f"{signing}: this model has no embedder, so it takes features. For a video, name one with --embedder."
            )
        if x.shape[1] != (size := self.bundle.features["size"]):
            raise DataError(f"{name} has the feature size {x.shape[1]}, and the model takes {size}.")
        return x

    def probe(self) -> np.ndarray:
        outputs = []
        for task in self.tasks:
            source, target = TASKS[task]
            tokens = [min(END + 1, self.tokenizer.blank_id - 1), END]
            x = probe_values(24, self.bundle.features["size"]) if source == "sign" else np.array(tokens, np.int32)
            outputs.append(teacher_force(self.runner, encode(self.runner, [x], target), [tokens])[0].log_probs)
        return np.concatenate(outputs)

    def decode(self, task: str, inputs: Sequence[np.ndarray]) -> list[Translation]:
        encoded, found = self.search(task, inputs)
        forced = teacher_force(self.runner, encoded, [each.tokens for each in found])
        return [self._detailed(task, *parts) for parts in zip(inputs, found, forced, strict=True)]

    def decode_with_references(
        self, task: str, inputs: Sequence[np.ndarray], references: Sequence[list[int]]
    ) -> list[tuple[Translation, ReferenceScore]]:
        encoded, found = self.search(task, inputs)
        results = []
        for x, best, forced in zip(inputs, found, teacher_force(self.runner, encoded, references), strict=True):
            loss = -float(forced.own_log_probs.sum())
            spans = self._spans(task, self._by_word(forced)[1], len(x)) if x.ndim > 1 else []
            translation = Translation(self.tokenizer.decode(best.tokens), best.score)
            results.append((translation, ReferenceScore(loss if math.isfinite(loss) else None, spans)))
        return results

    def search(self, task: str, inputs: Sequence[np.ndarray]) -> tuple[Encoded, list[Hypothesis]]:
        options, encoded = self.options, encode(self.runner, inputs, TASKS[task][1])
        scorer: Scorer = CachedDecoder(self.runner, encoded, self.beam)
        if options.ctc_weight and task == "sign2gloss":
            # The CTC head has learnt from the encoding for text, where there was text.
            ctc = encode(self.runner, inputs, "text") if "sign2text" in self.tasks else encoded
            scorer = Mixture(
                scorer, CtcPrefixScorer(ctc["ctc_log_probs"], ctc["length"], self.beam), options.ctc_weight
            )
        limits = encoded["length"] - 1 + options.extra_length
        return encoded, beam_search(scorer, limits, self.beam, options.length_penalty)

    def _by_word(self, forced: TeacherForced) -> tuple[list[slice], np.ndarray]:
        """Each word's tokens, and its attention [words, S]."""
        places = word_slices([self.tokenizer.tokens[token] for token in forced.tokens[:-1]])
        rows = [forced.attention[place].mean(0) for place in places]
        return places, np.reshape(rows, (len(places), forced.attention.shape[1]))

    def _spans(self, task: str, attention: np.ndarray, frames: int) -> list[tuple[int, int]]:
        stride = self.bundle.features["stride"]
        cut = ordered_spans if task == "sign2gloss" else attended_spans
        spans = cut(attention) if len(attention) else []
        return [(start * stride, min(end * stride, frames)) for start, end in spans]

    def _detailed(self, task: str, x: np.ndarray, found: Hypothesis, forced: TeacherForced) -> Translation:
        text, (places, attention) = self.tokenizer.decode(found.tokens), self._by_word(forced)
        if x.ndim == 1:
            return Translation(text, found.score, (), attention, tuple(self.tokenizer.tokens[token] for token in x))
        rate, probs = self.bundle.features["frame_rate"], np.exp(forced.own_log_probs)
        words = []
        for place, (start, end) in zip(places, self._spans(task, attention, len(x)), strict=True):
            word, confidence = self.tokenizer.decode(found.tokens[place]), round(float(probs[place].min()), 4)
            words.append(SignedWord(word, round(start / rate, 3), round(end / rate, 3), confidence, (start, end)))
        by_frame = attention.repeat(self.bundle.features["stride"], 1)[:, : len(x)]
        return Translation(text, found.score, tuple(words), by_frame)

    def _store(self, folder: Path) -> dict[str, Any]:
        if embedding := self.embedding if self._stores_embedder else None:
            embedding.save(folder)
        return super()._store(folder) | {"features": self.bundle.features | {"embedder": FOLDER if embedding else None}}


class Embedding:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cache_folder: Path | None = None

    @functools.cached_property
    def model(self) -> Any:
        return load_model(self.folder)

    def cached(self, video: Video, copy: int = 0) -> np.ndarray:
        """The video's features, computed once. Each `copy` above 0 is a random view, always the same one."""
        return self._cache(video, copy)

    def fill(self, videos: Sequence[Video], copies: int, data: Data) -> None:
        """Embeds a run's training videos. That is slow, so they go to disk unless `data.cache` says memory."""
        if data.cache != "memory":
            self._cache_folder = cache_folder(data.model_copy(update={"cache": "disk"}))
        console.say(f"Embedding {len(videos):,} videos into {self._cache_folder or 'memory'}, unless they are there.")
        with console.progress("Embedding", len(videos)) as update:
            for done, video in enumerate(videos):
                for view in range(copies):
                    self.cached(video, view)
                update(done)

    def save(self, folder: Path) -> None:
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name == MARKER):
            if path.is_file():
                storage.copy_file(path, folder / FOLDER / path.name)

    @functools.cached_property
    def _cache(self) -> ClipCache:
        digest = hashlib.sha256(storage.read_bytes(self.folder / WEIGHTS) + storage.read_bytes(self.folder / MARKER))
        return ClipCache(lambda video, copy: self.model.embed(video, copy), digest.hexdigest(), self._cache_folder)

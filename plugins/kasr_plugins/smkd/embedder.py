"""The model that `kasr.load` returns for an embedder."""

import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from kasr.data import FeatureFile, Video, VideoSegment, pad_rows, read_video
from kasr.data.signs.contracts import VideoFrames
from kasr.decoding import GreedySearch, SignedWord, Translation, negative_log_likelihood
from kasr.errors import UsageError
from kasr.inference import probe_values
from kasr.inference.translation import ReferenceScore, Translator
from kasr.text import CONTINUATION, SPECIALS


class Embedder(Translator):
    """Extracts a video's features. It also translates to glosses, by greedy CTC decoding."""

    kind = "sign embedder"
    batch_frames: ClassVar[int] = 256

    @property
    def signs(self) -> set[str]:
        return {"video"}

    def embed(self, video: str | os.PathLike[str] | VideoSegment, copy: int = 0) -> np.ndarray:
        """Returns float32 features [frames / 4, size].

        A `copy` above 0 is augmented as in training, and the same video and `copy` always give the same result.
        """
        return self._run([self.read(video if isinstance(video, VideoSegment) else Path(video), copy=copy)])[0][0]

    def read(self, signing: Video | np.ndarray | FeatureFile, keep: bool = False, copy: int = 0) -> np.ndarray:
        if not isinstance(signing, Video) or str(signing).lower().endswith(".npy"):
            raise UsageError("An embedder takes a video or a folder of frames, not features.")
        options: VideoFrames = self.bundle.options("features", "features")
        frames = read_video(signing, options.resize, options.frame_rate)
        return options.view(frames, np.random.default_rng([zlib.crc32(frames.tobytes()), copy]) if copy else None)

    def probe(self) -> np.ndarray:
        side = self.bundle.features["crop"]
        features, log_probs = self._run([(255 * probe_values(4, side, side, 3)).astype(np.uint8)])[0]
        return np.concatenate([features, log_probs], 1)

    def decode(self, task: str, inputs: Sequence[np.ndarray]) -> list[Translation]:
        return [self._glosses(log_probs) for _, log_probs in self._run(inputs)]

    def decode_with_references(
        self, task: str, inputs: Sequence[np.ndarray], references: Sequence[list[int]]
    ) -> list[tuple[Translation, ReferenceScore]]:
        results = []
        for (_, log_probs), labels in zip(self._run(inputs), references, strict=True):
            loss = negative_log_likelihood(log_probs, labels[:-1], self.bundle.blank_id)
            results.append((self._glosses(log_probs), ReferenceScore(loss if math.isfinite(loss) else None)))
        return results

    def _run(self, clips: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        frames, lengths = pad_rows(clips)
        outputs = self.runner.call("embed", frames=frames, length=lengths)
        rows = zip(outputs["features"], outputs["log_probs"], outputs["length"], strict=True)
        return [(features[:length], log_probs[:length]) for features, log_probs, length in rows]

    def _glosses(self, log_probs: np.ndarray) -> Translation:
        tokens, seconds = self.tokenizer.tokens[:-1], self.bundle.frame_seconds
        pieces = ["" if each in SPECIALS else _subword_text(each) for each in tokens]
        search = GreedySearch([piece.encode() for piece in pieces], seconds)
        search.feed(log_probs)
        found = search.result(len(log_probs) * seconds)
        words = tuple(
            SignedWord(**vars(word), frames=(round(word.start / seconds), round(word.end / seconds)))
            for word in found.words
        )
        return Translation(found.text, float(log_probs.max(1).sum()), words)


def _subword_text(token: str) -> str:
    """A token's text, followed by a space if it ends a word."""
    return token.removesuffix(CONTINUATION) if token.endswith(CONTINUATION) else f"{token} "

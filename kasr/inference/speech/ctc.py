"""The recogniser of a CTC model."""

import math
from collections.abc import Sequence

import numpy as np

from kasr.decoding import Transcript, negative_log_likelihood
from kasr.decoding.ctc.alignment import TextAligner
from kasr.inference.recognizer import Clip
from kasr.inference.speech.decoder import Search
from kasr.inference.speech.frames import Joiner
from kasr.inference.speech.model import SearchRecognizer

_LOG_FLOOR = -30.0


class CtcRecognizer(SearchRecognizer):
    """Its frames are log-probabilities [T, V]."""

    def search(self) -> Search:
        self.require_head()
        return self.decoder.search()

    def align(self, audio: Clip, text: str, sample_rate: int | None = None) -> Transcript:
        self.require_head()
        aligner = TextAligner(text, self.tokenizer, self.text.normalize, self.bundle.frame_seconds)
        return aligner.result(self.emit_frames(audio, aligner.feed, sample_rate))

    def loss(self, frames: np.ndarray, labels: Sequence[int]) -> float | None:
        loss = negative_log_likelihood(frames, labels, self.bundle.blank_id)
        return loss if math.isfinite(loss) else None

    def decisions(self, frames: np.ndarray, path: object = None) -> list[np.ndarray]:
        return [frames]

    def joiner(self) -> Joiner:
        return _CtcJoiner(self.decoder.token_bytes)


class _CtcJoiner(Joiner):
    def __init__(self, tokens: Sequence[bytes]) -> None:
        self._blank_id = len(tokens)
        # A model does not output a space at the end of its input, so this extra frame supplies one.
        self._gap = np.full((1, len(tokens) + 1), _LOG_FLOOR, np.float32)
        self._gap[0, -1] = 0.0
        if b" " in tokens:
            self._gap[0, [tokens.index(b" "), -1]] = np.log([0.999, 0.001])

    def ended(self, frames: np.ndarray, count: int) -> np.ndarray:
        """To make room for the gap, it drops the last frames that only repeat the previous class."""
        if len(frames) >= count:
            repeats = np.flatnonzero(np.diff(frames.argmax(-1)) == 0) + 1
            frames = np.delete(frames, repeats[::-1][: len(frames) - count + 1], axis=0)[: count - 1]
        return np.concatenate([frames, np.repeat(self._gap, count - len(frames), axis=0)])

    def switch(self, before: np.ndarray, after: np.ndarray) -> int:
        """Switching inside a token that both have can neither lose nor double it.

        If there is none, it is done where both are blank, as far from any token as can be.
        """
        old, new, size = before.argmax(-1), after.argmax(-1), len(before)
        places = np.arange(size)
        off_centre = np.abs(places - size / 2) / size
        busy = np.flatnonzero((old != self._blank_id) | (new != self._blank_id))
        anchors = (old == new) & (old != self._blank_id) & (off_centre < 1 / 3)
        clearance = np.abs(places[:, None] - np.r_[-1, busy, size]).min(axis=1)
        return int(np.where(anchors, size - off_centre, clearance - off_centre).argmax())

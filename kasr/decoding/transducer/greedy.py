"""Greedy search for transducers, with or without durations. Frames may arrive in chunks."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from kasr.decoding.words import Transcript, WordBuilder
from kasr.recipe.objectives import MAX_TOKENS_PER_FRAME

#: A frame with this value takes no time. It marks a pause, after which the predictor starts afresh.
BREAK = math.inf
#: Most frames give a blank, so the joint network takes this many at once, unless durations skip them.
WINDOW = 8
#: States that differ by less are the same. An LSTM's nears a fixed point, which runtimes round differently.
SAME_STATE = 1e-3
#: The frame and the chosen class of each decision.
Path: TypeAlias = list[tuple[int, int]]


class Transducer(Protocol):
    """A predictor and a joint network. Each array has a row for each hypothesis."""

    #: The numbers of frames that a decision can advance by. If there are none, only a blank advances, by one.
    durations: Sequence[int]

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """The prediction and the state before any token."""

    def predict(self, tokens: Sequence[int], states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictions and the states after one more token."""

    def join(self, frames: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-probabilities of the classes, and of the durations."""


def between_breaks(frames: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
    """Each run of frames, and whether a break follows it."""
    start = 0
    for end in np.flatnonzero(frames[:, 0] == BREAK).tolist():
        yield frames[start:end], True
        start = end + 1
    yield frames[start:], False


class GreedyTransducerSearch:
    """Takes the best class and duration at each decision, and appends those to `path` if one is given."""

    def __init__(
        self, networks: Transducer, token_bytes: Sequence[bytes], frame_seconds: float, path: Path | None = None
    ) -> None:
        self._networks, self._words, self._path = networks, WordBuilder(token_bytes, frame_seconds), path
        self._blank_id, self._space = len(token_bytes), token_bytes.index(b" ") if b" " in token_bytes else None
        self._predicted, self._state = self._start = networks.start()
        # The frames so far, the frame of the next decision, and the tokens that this frame has given.
        self._frames = self._next = self._emitted = 0

    def feed(self, frames: np.ndarray) -> None:
        for part, pauses in between_breaks(frames):
            first, self._frames = self._frames, self._frames + len(part)
            while self._next < self._frames:
                self._decide(part[self._next - first :])
            if pauses:
                (self._predicted, self._state), self._next = self._start, self._frames
                if self._space is not None:  # A model does not output a space at the end of its input.
                    self._words.add(self._space, self._frames, self._frames, 1.0)

    def result(self, seconds: float, final: bool = True) -> Transcript:
        """Returns the transcript of the frames so far, which came from `seconds` of audio."""
        return self._words.copy().transcript(seconds, final)

    def _decide(self, frames: np.ndarray) -> None:
        """Advances through the first few frames, as far as the first token."""
        networks = self._networks
        rows = np.arange(1 if networks.durations else WINDOW)
        window = frames[np.minimum(rows, len(frames) - 1)]  # A constant shape saves a runtime from planning anew.
        log_probs, durations = networks.join(window, self._predicted[rows * 0])
        for row, token in enumerate(log_probs.argmax(-1).tolist()[: len(frames)]):
            skip = networks.durations[durations[row].argmax()] if networks.durations else 0
            if self._path is not None:
                self._path.append((self._next, token))
            if token != self._blank_id:
                self._words.add(token, self._next, self._next + max(1, skip), math.exp(log_probs[row, token]))
                self._predicted, state = networks.predict([token], self._state)
                # A predictor that the token leaves as it was would repeat that token for ever.
                skip = skip or int(np.abs(state - self._state).max() < SAME_STATE)
                self._state, self._emitted = state, self._emitted + 1
            if skip or token == self._blank_id or self._emitted == MAX_TOKENS_PER_FRAME:
                self._next, self._emitted = self._next + max(1, skip), 0
            if token != self._blank_id:
                return

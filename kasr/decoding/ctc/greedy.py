"""Greedy CTC decoding, and the probability of a given text."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from kasr.decoding.words import Transcript, WordBuilder


class GreedySearch:
    """Takes the best class of each frame, merges repeats and drops blanks. Frames may arrive in chunks."""

    def __init__(self, token_bytes: Sequence[bytes], frame_seconds: float) -> None:
        self._words, self._blank_id, self._frames = WordBuilder(token_bytes, frame_seconds), len(token_bytes), 0
        # The last best class, its first frame and its peak. The next frames may extend it.
        self._token, self._first, self._peak = self._blank_id, 0, 0.0

    def feed(self, log_probs: np.ndarray) -> None:
        """Takes the next frames, [T, V]."""
        best = log_probs.argmax(-1)
        edges = [*np.flatnonzero(np.diff(best, prepend=-1)).tolist(), len(best)]
        for first, after in itertools.pairwise(edges):
            if (token := int(best[first])) != self._token:
                self._add_last_token(self._words, self._frames + first)
                self._token, self._first, self._peak = token, self._frames + first, -math.inf
            self._peak = max(self._peak, log_probs[first:after, token].max())
        self._frames += len(best)

    def result(self, seconds: float, final: bool = True) -> Transcript:
        """Returns the transcript of the frames so far, which came from `seconds` of audio."""
        words = self._words.copy()
        self._add_last_token(words, self._frames)
        return words.transcript(seconds, final)

    def _add_last_token(self, words: WordBuilder, after: int) -> None:
        if self._token != self._blank_id:
            words.add(self._token, self._first, after, math.exp(self._peak))


def negative_log_likelihood(log_probs: np.ndarray, labels: Sequence[int], blank_id: int) -> float:
    """Returns the CTC loss of one utterance, in float64. It is infinite if the labels do not fit in the frames."""
    states = np.full(2 * len(labels) + 1, blank_id)
    states[1::2] = labels
    skip = np.full(len(states), -np.inf)
    skip[2:][states[2:] != states[:-2]] = 0.0
    alpha = np.full(len(states) + 2, -np.inf)
    alpha[2] = 0.0
    with np.errstate(invalid="ignore"):
        for frame in log_probs[:, states].astype(np.float64):
            alpha[2:] = np.logaddexp(np.logaddexp(alpha[2:], alpha[1:-1]), alpha[:-2] + skip) + frame
        return float(-np.logaddexp(alpha[-1], alpha[-2]))

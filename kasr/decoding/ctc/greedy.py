"""Greedy CTC decoding, and the probability of a given text."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from kasr.decoding.words import Transcript, WordBuilder
from kasr.text import token_bytes


class GreedySearch:
    """The best class of each frame, with repeats merged and blanks dropped. Frames may come in pieces."""

    def __init__(self, pieces: Sequence[bytes], frame_seconds: float) -> None:
        self._words, self._blank_id, self._frames = WordBuilder(pieces, frame_seconds), len(pieces), 0
        # The last best class, its first frame and its peak. The next frames may lengthen it.
        self._token, self._first, self._peak = self._blank_id, 0, 0.0

    def feed(self, log_probs: np.ndarray) -> None:
        """Takes the next frames, [T, V]."""
        best = log_probs.argmax(-1)
        edges = [*np.flatnonzero(np.diff(best, prepend=-1)).tolist(), len(best)]
        for first, after in itertools.pairwise(edges):
            if (token := int(best[first])) != self._token:
                self._say(self._words, self._frames + first)
                self._token, self._first, self._peak = token, self._frames + first, -math.inf
            self._peak = max(self._peak, log_probs[first:after, token].max())
        self._frames += len(best)

    def result(self, seconds: float, final: bool = True) -> Transcript:
        """The text of the frames so far, which came from `seconds` of audio."""
        words = self._words.copy()
        self._say(words, self._frames)
        return words.transcript(seconds, final)

    def _say(self, words: WordBuilder, after: int) -> None:
        if self._token != self._blank_id:
            words.add(self._token, self._first, after, math.exp(self._peak))


def greedy(
    log_probs: np.ndarray, tokens: Sequence[str], blank_id: int, frame_seconds: float, seconds: float
) -> Transcript:
    """The transcript of a whole clip's log_probs [T, V]."""
    search = GreedySearch([token_bytes(token) for token in tokens[:blank_id]], frame_seconds)
    search.feed(log_probs)
    return search.result(seconds)


def negative_log_likelihood(log_probs: np.ndarray, labels: Sequence[int], blank_id: int) -> float:
    """The CTC loss of one utterance, in float64. It is infinite if the labels cannot fit."""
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

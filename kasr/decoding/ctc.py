"""Greedy CTC decoding with word times, and the probability of a given text."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kasr.text import WORD_START, token_bytes


@dataclass(frozen=True)
class Word:
    """Times are in seconds. `confidence` is the lowest peak probability among the word's tokens."""

    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Transcript:
    text: str
    words: tuple[Word, ...] = ()


class _Peak(NamedTuple):
    """Frames in a row that have one best class."""

    token: int
    first: int
    after: int
    log_prob: float


class GreedySearch:
    """The best class of each frame, with repeats merged and blanks dropped. Frames may come in pieces."""

    def __init__(self, tokens: Sequence[str], blank_id: int, frame_seconds: float) -> None:
        self._tokens, self._blank_id, self._frame_seconds = tokens, blank_id, frame_seconds
        self._frames = 0
        self._run = _Peak(blank_id, 0, 0, 0.0)  # The next frames may lengthen it.
        self._open: list[_Peak] = []  # The tokens of the last word, which more tokens may lengthen.
        self._settled = Transcript("")

    def feed(self, log_probs: np.ndarray) -> None:
        """Takes the next frames, [T, V]."""
        best, words = log_probs.argmax(-1), []
        edges = [*np.flatnonzero(np.diff(best, prepend=-1)).tolist(), len(best)]
        for first, after in itertools.pairwise(edges):
            index, run = int(best[first]), self._run
            peak = _Peak(index, self._frames + first, self._frames + after, log_probs[first:after, index].max())
            if index == run.token:
                peak = _Peak(index, run.first, peak.after, max(run.log_prob, peak.log_prob))
            elif run.token != self._blank_id:
                if self._tokens[run.token].startswith(WORD_START):
                    words += self._words(self._open, math.inf)
                    self._open = []
                if self._tokens[run.token] != WORD_START:
                    self._open.append(run)
            self._run = peak
        self._frames += len(best)
        self._settled = _extended(self._settled, words)

    def result(self, seconds: float, final: bool = True) -> Transcript:
        """The text of the frames so far, which came from `seconds` of audio."""
        peaks = self._open + [self._run] * (self._run.token != self._blank_id)
        return _extended(self._settled, self._words(peaks, seconds, "replace" if final else "ignore"))

    def _words(self, peaks: Sequence[_Peak], seconds: float, errors: str = "replace") -> list[Word]:
        groups: list[list[tuple[bytes, _Peak]]] = [[]]
        for peak in peaks:
            for place, piece in enumerate(token_bytes(self._tokens[peak.token]).split(b" ")):
                groups += [[]] if place else []
                groups[-1] += [(piece, peak)] if piece else []
        words = []
        for group in groups:
            # Byte tokens can spell a line end, or half a character.
            if text := "".join(b"".join(piece for piece, _ in group).decode(errors=errors).split()):
                frames = group[0][1].first, group[-1][1].after
                start, end = (round(min(frame * self._frame_seconds, seconds), 3) for frame in frames)
                words.append(Word(text, start, end, round(math.exp(min(peak.log_prob for _, peak in group)), 4)))
        return words


def _extended(transcript: Transcript, words: Sequence[Word]) -> Transcript:
    if not words:
        return transcript
    text = " ".join(filter(None, [transcript.text, *(word.word for word in words)]))
    return Transcript(text, transcript.words + tuple(words))


def greedy(
    log_probs: np.ndarray, tokens: Sequence[str], blank_id: int, frame_seconds: float, seconds: float
) -> Transcript:
    """The transcript of a whole clip's log_probs [T, V]."""
    search = GreedySearch(tokens, blank_id, frame_seconds)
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

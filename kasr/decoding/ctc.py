"""Greedy CTC decoding with word times, and the probability of a given text."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kasr.text import WORD_START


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


def greedy(
    log_probs: np.ndarray, tokens: Sequence[str], blank_id: int, frame_seconds: float, seconds: float
) -> Transcript:
    """The best class of each frame of log_probs [T, V], with repeats merged and blanks dropped."""
    best = log_probs.argmax(-1)
    edges = [*np.flatnonzero(np.diff(best, prepend=-1)).tolist(), len(best)]
    words: list[Word] = []
    inside = False
    for first, after in itertools.pairwise(edges):
        if (index := best[first]) == blank_id:
            continue
        start, end = (round(min(frame * frame_seconds, seconds), 3) for frame in (first, after))
        confidence = round(float(np.exp(log_probs[first:after, index].max())), 4)
        for place, piece in enumerate(tokens[index].split(WORD_START)):
            inside = inside and not place
            if piece and inside:
                word = words.pop()
                words.append(Word(word.word + piece, word.start, end, min(word.confidence, confidence)))
            elif piece:
                words.append(Word(piece, start, end, confidence))
                inside = True
    return Transcript(" ".join(word.word for word in words), tuple(words))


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

"""Batched beam search for a decoder that gives one token at a time, alone or together with a CTC head."""

import itertools
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kasr.text.joint import END, PAD

_NEVER = -1e3  # a log-probability that is zero in effect, and can still be subtracted


class Scorer(Protocol):
    """Keeps K prefixes for each of B sentences. All begin empty."""

    def next_log_probs(self) -> np.ndarray:
        """[B, K, V]."""

    def advance(self, rows: np.ndarray, beams: np.ndarray, tokens: np.ndarray) -> None:
        """Keeps the sentences `rows` [B'], whose new prefixes are their `beams` [B', K] and then `tokens`."""


@dataclass(frozen=True)
class Hypothesis:
    """`tokens` end in `<eos>`. `score` is their log-probability over the length penalty."""

    tokens: tuple[int, ...]
    score: float


def length_penalty(tokens: int, exponent: float) -> float:
    return ((5 + tokens) / 6) ** exponent


def beam_search(scorer: Scorer, limits: np.ndarray, beam: int, exponent: float) -> list[Hypothesis]:
    """The best of at least one and at most `limits` [B] tokens for each sentence, which no other one affects.

    A sentence is done when `beam` hypotheses have ended while among the `beam` best, so a beam of 1 is greedy.
    """
    finished: list[list[Hypothesis]] = [[] for _ in limits]
    active, prefixes = np.arange(len(limits)), np.zeros((len(limits), beam, 0), int)
    scores = np.tile(np.where(np.arange(beam), -np.inf, 0.0), (len(limits), 1))
    for position in itertools.count():
        totals = scores[:, :, None] + np.fmax(scorer.next_log_probs(), -1e30)  # fmax: NaN must not stop a search
        ends, size = totals[:, :, END].copy(), totals.shape[2]
        totals[:, :, PAD] = totals[position >= limits[active]] = -np.inf
        totals[:, :, END] = ends if position else -np.inf
        totals = totals.reshape(len(active), -1)
        best = np.sort(np.argpartition(-totals, 2 * beam - 1)[:, : 2 * beam])
        best = _pick(best, np.argsort(-_pick(totals, best), kind="stable"))
        values, (beams, tokens) = _pick(totals, best), np.divmod(best, size)
        for row, place in np.argwhere(((tokens == END) & np.isfinite(values))[:, :beam]):
            score = float(values[row, place]) / length_penalty(position + 1, exponent)
            finished[active[row]].append(Hypothesis((*prefixes[row, beams[row, place]].tolist(), END), score))

        going = np.argsort(tokens == END, kind="stable")[:, :beam]
        scores, beams, tokens = (_pick(each, going) for each in (values, beams, tokens))
        wanting = np.array([len(finished[sentence]) < beam for sentence in active])
        rows = np.flatnonzero(wanting & np.isfinite(scores[:, 0]))
        if not len(rows):
            break
        active, scores, beams, tokens = active[rows], scores[rows], beams[rows], tokens[rows]
        prefixes = np.concatenate([prefixes[rows[:, None], beams], tokens[:, :, None]], 2)
        scorer.advance(rows, beams, tokens)
    return [max(each, key=lambda hypothesis: hypothesis.score) for each in finished]


def _pick(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.take_along_axis(array, places, 1)


@dataclass(frozen=True)
class Mixture:
    """Two scorers, with `weight` on the second."""

    first: Scorer
    second: Scorer
    weight: float

    def next_log_probs(self) -> np.ndarray:
        return (1 - self.weight) * self.first.next_log_probs() + self.weight * self.second.next_log_probs()

    def advance(self, rows: np.ndarray, beams: np.ndarray, tokens: np.ndarray) -> None:
        self.first.advance(rows, beams, tokens)
        self.second.advance(rows, beams, tokens)


class CtcPrefixes:
    """How likely CTC's output is to go on with each token (Watanabe et al. 2017). `<eos>` is one of its labels."""

    def __init__(self, log_probs: np.ndarray, lengths: np.ndarray, beam: int) -> None:
        """`log_probs` is [B, T, V + 1], with the blank last."""
        inside = np.arange(log_probs.shape[1]) < lengths[:, None]
        self._labels = np.where(inside[:, :, None], np.maximum(log_probs[:, :, :-1], _NEVER), _NEVER).astype(float)
        self._blanks = _sums(np.where(inside, log_probs[:, :, -1], 0.0).astype(float))[:, None]
        self._probs = np.exp(self._labels)
        # After each number of frames: the prefix is complete, and ends in a blank or in its last label.
        self._in_blank = np.repeat(self._blanks, beam, 1)
        self._in_label = np.full_like(self._in_blank, -np.inf)
        self._last = np.full((len(lengths), beam), PAD)
        self._prefix = np.zeros((len(lengths), beam))

    def next_log_probs(self) -> np.ndarray:
        ready = np.logaddexp(self._in_blank, self._in_label)[:, :, :-1]
        peak = np.maximum(ready.max(2, keepdims=True), -1e30)
        totals = np.exp(ready - peak) @ self._probs
        # A label follows itself only across a blank.
        again = (np.exp(self._in_blank[:, :, :-1] - peak + self._of(self._last))).sum(2, keepdims=True)
        np.put_along_axis(totals, self._last[:, :, None], again, 2)
        self._longer = np.log(np.maximum(totals, 1e-300)) + peak
        return np.minimum(self._longer - self._prefix[:, :, None], 0.0)

    def advance(self, rows: np.ndarray, beams: np.ndarray, tokens: np.ndarray) -> None:
        chosen = rows[:, None], beams
        self._labels, self._blanks, self._probs = self._labels[rows], self._blanks[rows], self._probs[rows]
        in_label = np.where((tokens == self._last[chosen])[:, :, None], -np.inf, self._in_label[chosen])
        self._in_label = _staying(np.logaddexp(self._in_blank[chosen], in_label), _sums(self._of(tokens)))
        self._in_blank = _staying(self._in_label, self._blanks)
        self._last, self._prefix = tokens, self._longer[(*chosen, tokens)]

    def _of(self, tokens: np.ndarray) -> np.ndarray:
        """[B, K, T]: each frame's log-probability of `tokens` [B, K]."""
        return self._labels[np.arange(len(tokens))[:, None], :, tokens]


def _sums(log_probs: np.ndarray) -> np.ndarray:
    """Over the first 0, 1, ... T frames."""
    return np.concatenate([np.zeros_like(log_probs[..., :1]), np.cumsum(log_probs, -1)], -1)


def _staying(entering: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The log-probability of having entered a state at any earlier frame, and stayed in it since."""
    stayed = sums[..., 1:] + np.logaddexp.accumulate((entering - sums)[..., :-1], axis=-1)
    return np.concatenate([np.full_like(stayed[..., :1], -np.inf), stayed], -1)

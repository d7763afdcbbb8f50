"""Batched beam search for an autoregressive decoder, alone or jointly with a CTC head."""

import itertools
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kasr.text.joint import END, PAD

_NEVER = -1e3  # The log of a probability that is zero in effect. Unlike -inf, it can be subtracted.


class Scorer(Protocol):
    """Scores the next token of K prefixes for each of B sentences. All prefixes start empty."""

    def next_log_probs(self) -> np.ndarray:
        """Returns the log-probabilities [B, K, V] of each prefix's next token."""

    def advance(self, rows: np.ndarray, beams: np.ndarray, tokens: np.ndarray) -> None:
        """Keeps the sentences `rows` [B'], and extends their prefixes `beams` [B', K] by `tokens` [B', K]."""


@dataclass(frozen=True)
class Hypothesis:
    """A result. Its `tokens` end in `<eos>`, and `score` is their log-probability divided by the length penalty."""

    tokens: tuple[int, ...]
    score: float


def beam_search(scorer: Scorer, limits: np.ndarray, beam: int, exponent: float) -> list[Hypothesis]:
    """Returns each sentence's best hypothesis of 1 to `limits` [B] tokens. Sentences do not affect one another.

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
        length_penalty = ((5 + (position + 1)) / 6) ** exponent
        for row, rank in np.argwhere(((tokens == END) & np.isfinite(values))[:, :beam]):
            score = float(values[row, rank]) / length_penalty
            finished[active[row]].append(Hypothesis((*prefixes[row, beams[row, rank]].tolist(), END), score))

        continuing = np.argsort(tokens == END, kind="stable")[:, :beam]
        scores, beams, tokens = (_pick(each, continuing) for each in (values, beams, tokens))
        unfinished = np.array([len(finished[sentence]) < beam for sentence in active])
        rows = np.flatnonzero(unfinished & np.isfinite(scores[:, 0]))
        if not len(rows):
            break
        active, scores, beams, tokens = active[rows], scores[rows], beams[rows], tokens[rows]
        prefixes = np.concatenate([prefixes[rows[:, None], beams], tokens[:, :, None]], 2)
        scorer.advance(rows, beams, tokens)
    return [max(each, key=lambda hypothesis: hypothesis.score) for each in finished]


def _pick(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.take_along_axis(array, indices, 1)


@dataclass(frozen=True)
class Mixture:
    """Interpolates the log-probabilities of two scorers, with `weight` on the second."""

    first: Scorer
    second: Scorer
    weight: float

    def next_log_probs(self) -> np.ndarray:
        return (1 - self.weight) * self.first.next_log_probs() + self.weight * self.second.next_log_probs()

    def advance(self, rows: np.ndarray, beams: np.ndarray, tokens: np.ndarray) -> None:
        self.first.advance(rows, beams, tokens)
        self.second.advance(rows, beams, tokens)


class CtcPrefixScorer:
    """CTC prefix scoring of each next token (Watanabe et al. 2017). `<eos>` is one of the CTC labels."""

    def __init__(self, log_probs: np.ndarray, lengths: np.ndarray, beam: int) -> None:
        """`log_probs` is [B, T, V + 1], with the blank last."""
        inside = np.arange(log_probs.shape[1]) < lengths[:, None]
        self._labels = np.where(inside[:, :, None], np.maximum(log_probs[:, :, :-1], _NEVER), _NEVER).astype(float)
        self._blanks = _cumulative(np.where(inside, log_probs[:, :, -1], 0.0).astype(float))[:, None]
        self._probs = np.exp(self._labels)
        # For each number of frames, the log-probability of the prefix ending in a blank, or in its last label.
        self._in_blank = np.repeat(self._blanks, beam, 1)
        self._in_label = np.full_like(self._in_blank, -np.inf)
        self._last = np.full((len(lengths), beam), PAD)
        self._prefix = np.zeros((len(lengths), beam))

    def next_log_probs(self) -> np.ndarray:
        ready = np.logaddexp(self._in_blank, self._in_label)[:, :, :-1]
        peak = np.maximum(ready.max(2, keepdims=True), -1e30)
        totals = np.exp(ready - peak) @ self._probs
        # A label follows itself only across a blank.
        repeated = (np.exp(self._in_blank[:, :, :-1] - peak + self._label_log_probs(self._last))).sum(2, keepdims=True)
        np.put_along_axis(totals, self._last[:, :, None], repeated, 2)
        self._extended = np.log(np.maximum(totals, 1e-300)) + peak
        return np.minimum(self._extended - self._prefix[:, :, None], 0.0)

    def advance(self, rows: np.ndarray, beams: np.ndarray, tokens: np.ndarray) -> None:
        chosen = rows[:, None], beams
        self._labels, self._blanks, self._probs = self._labels[rows], self._blanks[rows], self._probs[rows]
        in_label = np.where((tokens == self._last[chosen])[:, :, None], -np.inf, self._in_label[chosen])
        self._in_label = _staying(
            np.logaddexp(self._in_blank[chosen], in_label), _cumulative(self._label_log_probs(tokens))
        )
        self._in_blank = _staying(self._in_label, self._blanks)
        self._last, self._prefix = tokens, self._extended[(*chosen, tokens)]

    def _label_log_probs(self, tokens: np.ndarray) -> np.ndarray:
        """Returns each frame's log-probability [B, K, T] of `tokens` [B, K]."""
        return self._labels[np.arange(len(tokens))[:, None], :, tokens]


def _cumulative(log_probs: np.ndarray) -> np.ndarray:
    """Returns the sums over the first 0, 1, ... T frames."""
    return np.concatenate([np.zeros_like(log_probs[..., :1]), np.cumsum(log_probs, -1)], -1)


def _staying(entering: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """The log-probability of having entered a state at any earlier frame, and stayed in it since."""
    stayed = sums[..., 1:] + np.logaddexp.accumulate((entering - sums)[..., :-1], axis=-1)
    return np.concatenate([np.full_like(stayed[..., :1], -np.inf), stayed], -1)

"""Viterbi search through a grammar, with rejection, a chunk of frames at a time."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kasr.decoding.ctc.automaton import Automaton
from kasr.decoding.words import Transcript, WordBuilder
from kasr.text import scripts
from kasr.text.grammar import Meaning

#: For a model whose own threshold has not been calibrated.
MIN_CONFIDENCE = 0.3
#: Paths that cost this much more than the best are dropped, and so are all but the best N.
THRESHOLD, WIDTH = 30.0, 300
#: No class costs more than this in a frame, so that a word which the model missed does not end a path.
MAX_COST = 12.0
#: In noise, a model misses words far more often than it adds them. So in choosing a path, each word takes this off.
WORD_BONUS = 2.0
#: A linked list: None, or the previous trace, whether a word starts, a token, its tags, its first frame, the frame
#: after it, and its peak log-probability.
Trace: TypeAlias = Any


class GrammarSearch:
    """Finds the likeliest command. A path's cost is how far its log-probability is below that of the best free path.

    Its confidence is its probability per token. That counts the best free path's own cost too, since in other speech a
    model is unsure of everything, and so no path is far below the best.
    """

    def __init__(
        self, automaton: Automaton, token_bytes: Sequence[bytes], frame_seconds: float, min_confidence: float
    ) -> None:
        self._automaton, self._words = automaton, WordBuilder(token_bytes, frame_seconds)
        self._blank_id, self._min_confidence, self._frames = len(token_bytes), min_confidence, 0
        self._boundaries, self._finals = set(automaton.boundaries), dict(automaton.finals)
        self._openers = {token for token, text in enumerate(token_bytes) if text.startswith(b" ")}
        self._free_cost = 0.0
        #: The cost and the trace of the best path to each node, by the class of its last frame.
        self._paths: dict[tuple[int, int], tuple[float, Trace]] = {(0, self._blank_id): (0.0, None)}

    def feed(self, log_probs: np.ndarray) -> None:
        """Takes the next frames, [T, V]."""
        for row in np.fmax(log_probs, -100.0).astype(np.float64):
            self._step(row.tolist(), np.minimum(row.max() - row, MAX_COST).tolist())
            self._frames, self._free_cost = self._frames + 1, self._free_cost - min(row.max(), 0.0)

    def result(self, seconds: float, final: bool = True) -> Transcript:
        """The command, or an empty transcript. Unless `final`, it is the start of a command, and has no intent."""
        paths = sorted(self._paths.items(), key=lambda each: each[1][0])
        started = self._transcript(*paths[0][1], [], seconds)
        promising = (started.confidence or 0) >= self._min_confidence and bool(started.text)
        if not final:
            return dataclasses.replace(started, intent=None, slots={}) if promising else Transcript("", confidence=0.0)
        node, path = next(((node, path) for (node, _), path in paths if node in self._finals), (None, (0.0, None)))
        found = self._transcript(
            path[0], path[1], [] if node is None else self._automaton.tags[self._finals[node]], seconds
        )
        if found.text and (found.confidence or 0) >= self._min_confidence:
            return found
        return Transcript("", confidence=found.confidence, unfinished=promising)

    def _step(self, log_probs: list[float], costs: list[float]) -> None:
        blank, space, frame, leaving = self._blank_id, self._automaton.space, self._frames, self._automaton.leaving
        gap, found = min(costs[blank], costs[blank if space is None else space]), dict[Any, tuple[float, Trace]]()
        limit = min(cost for cost, _ in self._paths.values()) + costs[blank] + THRESHOLD
        for (node, last), (before, trace) in self._paths.items():
            between_words = node in self._boundaries
            if (cost := before + (gap if between_words else costs[blank])) < found.get((node, blank), _NONE)[0]:
                found[node, blank] = cost, trace
            if last != blank and (cost := before + costs[last]) < found.get((node, last), _NONE)[0]:
                found[node, last] = cost, (*trace[:5], frame + 1, max(trace[6], log_probs[last]))
            for target, token, tags in leaving.get(node, ()):
                starts_word = between_words or token in self._openers
                cost = before + costs[token] - WORD_BONUS * starts_word
                if cost <= limit and token != last and cost < found.get((target, token), _NONE)[0]:
                    found[target, token] = cost, (trace, starts_word, token, tags, frame, frame + 1, log_probs[token])
        ranked = sorted(found.items(), key=lambda each: each[1][0])[:WIDTH]
        self._paths = {key: path for key, path in ranked if path[0] <= ranked[0][1][0] + THRESHOLD}

    def _transcript(self, cost: float, trace: Trace, last_tags: Sequence[Any], seconds: float) -> Transcript:
        steps, words, tags, space = [], self._words.copy(), [], self._automaton.space
        while trace:
            trace, *step = trace
            steps.append(step)
        for starts_word, token, own, first, after, peak in reversed(steps):
            if starts_word and space is not None:
                words.add(space, first, first, 1.0)
            words.add(token, first, after, math.exp(peak))
            tags += self._automaton.tags[own]
            cost += WORD_BONUS * starts_word
        said, (intent, slots) = words.transcript(seconds), Meaning.of([*tags, *last_tags])
        confidence = round(math.exp(-(cost + self._free_cost) / len(steps)), 4) if steps else 0.0
        text = scripts.without_optional_spaces(said.text)
        return Transcript(text, said.words, intent=intent, slots=slots, confidence=confidence)


_NONE = (math.inf, None)

"""CTC prefix beam search, a chunk of frames at a time.

It is quick in plain Python because it multiplies probabilities instead of adding logarithms, skips
frames that change nothing, and drops a hypothesis once a better one has the same future.
"""

import itertools
import math
from array import array
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from kasr.decoding.lm.scorer import LanguageModelScorer, State
from kasr.decoding.words import Alternative, Transcript, WordBuilder

#: A hash of the finished words, the unfinished one, and the last token.
Key: TypeAlias = tuple[int, bytes, int]
#: A linked list: None, or the previous trace, a token, the frame that emitted it, and its probability there.
Trace: TypeAlias = Any

#: A hotword is only recognised within this time of a frame whose best class is part of a word.
SPEECH_REACH_SECONDS = 0.3
_RECOMBINE_EVERY = 16
_LOWEST = -100.0
_BLOCK = 1024


class _Hypothesis:
    """A prefix. `blank` and `token` are its probabilities of ending in each, including the scorer's factors."""

    __slots__ = ("blank", "key", "look_ahead", "state", "token", "total", "trace")

    def __init__(self, key: Key, blank: float, token: float, state: State, look_ahead: float, trace: Trace) -> None:
        self.key, self.blank, self.token, self.total = key, blank, token, blank + token
        self.state, self.look_ahead, self.trace = state, look_ahead, trace


_total = attrgetter("total")


class BeamSearch:
    """`token_bytes` holds each token's bytes, with a space where a word starts. The blank is the class after them.

    Hypotheses more than `threshold` below the best, in natural logarithms, are dropped, and tokens more
    than `token_threshold` below a frame's best are not tried, unless a hotword has them or the vocabulary
    is closed. With `threshold` None, only `beam` and the two cutoffs prune. How the frames are
    split into chunks does not affect the result.
    """

    def __init__(
        self,
        token_bytes: Sequence[bytes],
        frame_seconds: float,
        scorer: LanguageModelScorer | None = None,
        *,
        beam: int,
        nbest: int = 1,
        threshold: float | None = None,
        token_threshold: float = math.inf,
        cutoff_top_n: int | None = None,
        cutoff_prob: float = 1.0,
    ) -> None:
        self._scorer = scorer = scorer or LanguageModelScorer()
        self._words = WordBuilder(token_bytes, frame_seconds)
        # Where every token is a whole word, it need not wait for the next to be scored.
        whole_words = all(spelling.startswith(b" ") for spelling in token_bytes)
        self._token_bytes = [spelling + b" " if whole_words else spelling for spelling in token_bytes]
        self._may_end = [scorer.may_end_word(spelling) for spelling in self._token_bytes]
        self._blank_id = len(token_bytes)
        self._is_speech = np.array([bool(spelling.strip()) for spelling in token_bytes] + [False])
        self._width, self._nbest = beam, nbest
        wide = math.inf if threshold is None else threshold
        # A closed vocabulary meets its dead ends too late to go back, and few of the extra tokens survive it.
        narrow = wide if threshold is None or scorer.closed else min(threshold, token_threshold)
        self._min_ratio, self._min_token_ratio = math.exp(-wide), math.exp(-narrow)
        self._floors = np.full(len(token_bytes) + 1, -narrow)
        if scorer.boosts:
            self._floors[[scorer.in_hotword(spelling) for spelling in token_bytes] + [True]] = -wide
        self._top_n, self._cutoff_prob = min(cutoff_top_n or len(token_bytes) + 1, len(token_bytes) + 1), cutoff_prob

        self._beam = [_Hypothesis((0, b"", -1), 1.0, 0.0, scorer.start, 1.0, None)]
        self._scale = 0.0  # the logarithm of what the beam has been divided by
        self._only = -1  # the last frame's only candidate class, if it had just one
        self._steps = self._frames = 0
        # Each frame's best class and its probability, from which the tokens get their extent.
        self._best, self._peaks = array("i"), array("f")
        self._reach = math.ceil(SPEECH_REACH_SECONDS / frame_seconds) if scorer.boosts else 0
        self._waiting = np.zeros((0, len(token_bytes) + 1), np.float32)

    def feed(self, log_probs: np.ndarray) -> None:
        """Takes the next frames, [T, V]."""
        for start in range(0, len(log_probs), _BLOCK):
            block = np.fmax(log_probs[start : start + _BLOCK], _LOWEST)
            self._best.extend(block.argmax(-1).tolist())
            self._peaks.extend(np.exp(block.max(-1)).tolist())
            self._waiting = np.concatenate([self._waiting, block])
            self._search(len(self._waiting) - self._reach)

    def result(self, seconds: float, final: bool = True) -> Transcript:
        """Returns the best transcript of the first `seconds`. If `final`, no frames follow: the last word is scored."""
        if final:
            self._search(len(self._waiting))
        endings = self._endings() if final else [(self._beam[0].total, self._beam[0].trace)]
        transcripts = []
        for _, trace in endings[: self._nbest]:
            words = self._words.copy()
            self._add_tokens(trace, words)
            transcripts.append(words.transcript(seconds, final))
        if self._nbest == 1 or not final:
            return transcripts[0]
        scores: dict[str, float] = {}
        for each, (total, _) in zip(transcripts, endings, strict=False):
            scores.setdefault(each.text, self._scale + math.log(total))
        alternatives = tuple(itertools.starmap(Alternative, scores.items()))
        return Transcript(transcripts[0].text, transcripts[0].words, alternatives)

    def _search(self, count: int) -> None:
        if count <= 0:
            return
        block, self._waiting = self._waiting[:count].astype(np.float64), self._waiting[count:]
        if self._reach:
            block[np.ix_(self._silent(count), self._is_speech)] = -np.inf
        peaks = block.max(-1, keepdims=True)
        self._scale += float(peaks.sum())
        block -= peaks
        for row, candidates in enumerate(self._candidates(block, peaks)):
            only = candidates[0][0] if len(candidates) == 1 else -1
            if only >= 0 and only == self._only:
                continue
            frame, before = self._frames + row, self._beam[0].total
            found, best = self._extend(candidates, frame)
            if best <= before * self._min_token_ratio:
                # The scorer forbids or penalises every likely token, so the other tokens are tried too.
                order = np.argsort(-block[row], kind="stable")[: max(self._top_n, 40)].tolist()
                candidates = [(token, math.exp(block[row, token])) for token in {*order, self._blank_id}]
                (found, best), only = self._extend(sorted(candidates, key=lambda pair: -pair[1]), frame), -1
            self._only = only
            self._prune(found, best, only == self._blank_id)
        self._frames += count

    def _silent(self, count: int) -> np.ndarray:
        """Which of the next frames have no speech within reach."""
        first, frames = max(0, self._frames - self._reach), np.arange(self._frames, self._frames + count)
        speech = np.concatenate([[0], np.cumsum(self._is_speech[np.asarray(self._best[first:])])])
        edges = np.clip([frames - self._reach - first, frames + self._reach + 1 - first], 0, len(speech) - 1)
        return speech[edges[0]] == speech[edges[1]]

    def _candidates(self, block: np.ndarray, peaks: np.ndarray) -> Iterator[list[tuple[int, float]]]:
        """For each frame, the classes to try and their probabilities relative to the first, likeliest first."""
        rows, tokens = np.nonzero(block > self._floors)
        probs = np.exp(block[rows, tokens])
        order = np.lexsort((-probs, rows))
        tokens, probs = tokens[order], probs[order]
        starts = np.searchsorted(rows, np.arange(len(block)))
        kept = np.arange(len(rows)) - starts[rows] < self._top_n
        if self._cutoff_prob < 1:
            before = np.cumsum(probs) - probs
            kept &= (before - before[starts[rows]]) * np.exp(peaks[rows, 0]) < self._cutoff_prob
        pairs = list(zip(tokens[kept].tolist(), probs[kept].tolist(), strict=True))
        edges = np.searchsorted(rows[kept], np.arange(len(block) + 1)).tolist()
        return (pairs[first:after] for first, after in itertools.pairwise(edges))

    def _extend(self, candidates: list[tuple[int, float]], frame: int) -> tuple[dict[Key, _Hypothesis], float]:
        """The hypotheses after one more frame, and the highest total among them."""
        scorer, beam, min_ratio, probs = self._scorer, self._beam, self._min_ratio, dict(candidates)
        blank_prob = probs.pop(self._blank_id, 0.0)
        found: dict[Key, _Hypothesis] = {}
        best = 0.0
        for old in beam:
            blank, repeated = old.total * blank_prob, old.token * probs.get(old.key[2], 0.0)
            if blank or repeated:
                found[old.key] = _Hypothesis(old.key, blank, repeated, old.state, old.look_ahead, old.trace)
                if blank + repeated > best:
                    best = blank + repeated
        for token, prob in probs.items():
            spelling, may_end, peak = self._token_bytes[token], self._may_end[token], prob * self._peaks[frame]
            for old in beam:
                if old.total * prob <= best * min_ratio:
                    break
                history, partial, last = old.key
                gain, state = (old.blank if token == last else old.total) * prob / old.look_ahead, old.state
                if not gain:
                    continue
                partial += spelling
                if may_end:
                    words, partial = scorer.split(partial)
                    for word in words:
                        state, factor = scorer.advance(state, word)
                        gain, history = gain * factor, hash((history, word))
                look_ahead = scorer.look_ahead(state, partial)
                gain *= look_ahead
                if gain <= best * min_ratio:
                    continue
                key = history, partial, token
                if (new := found.get(key)) is None:
                    new = found[key] = _Hypothesis(key, 0.0, gain, state, look_ahead, (old.trace, token, frame, peak))
                else:
                    if gain > new.total:
                        new.trace = old.trace, token, frame, peak
                    new.token += gain
                    new.total += gain
                if new.total > best:
                    best = new.total
        return found, best

    def _prune(self, found: dict[Key, _Hypothesis], best: float, blank_only: bool) -> None:
        floor = best * self._min_ratio
        beam = sorted([each for each in found.values() if each.total > floor], key=_total, reverse=True)
        self._steps += 1
        if self._min_ratio and len(beam) > 1 and (blank_only or not self._steps % _RECOMBINE_EVERY):
            beam = self._recombined(beam)
        self._beam = beam = beam[: self._width]
        if not 1e-10 < best < 1e10:
            self._scale += math.log(best)
            for each in beam:
                each.blank, each.token, each.total = each.blank / best, each.token / best, each.total / best
        if blank_only and len(beam) == 1 and not beam[0].key[1]:  # Nothing can change these words any more.
            self._add_tokens(beam[0].trace, self._words)
            beam[0].trace = None

    def _recombined(self, beam: list[_Hypothesis]) -> list[_Hypothesis]:
        """Keeps the `nbest` best of the hypotheses that differ only in words outside the scorer's context."""
        counts: dict[tuple[State, bytes, int], int] = {}
        kept = []
        for each in beam:
            future = each.state, each.key[1], each.key[2]
            counts[future] = count = counts.get(future, 0) + 1
            if count <= self._nbest:
                kept.append(each)
        return kept

    def _endings(self) -> list[tuple[float, Trace]]:
        """Returns the probability and trace of each text, best first. Different tokens may spell the same text."""
        scorer = self._scorer
        texts: dict[int, tuple[float, Trace]] = {}
        for each in self._beam:
            (history, partial, _), state, total = each.key, each.state, each.total / each.look_ahead
            if partial:
                state, factor = scorer.advance(state, partial)
                total, history = total * factor, hash((history, partial))
            if total := total * scorer.end(state):
                earlier, trace = texts.get(history, (0.0, each.trace))
                texts[history] = earlier + total, trace
        if texts:
            return sorted(texts.values(), key=lambda ending: -ending[0])
        # With a closed vocabulary, every hypothesis may end inside a word. The best is returned without that word.
        trace, remaining = self._beam[0].trace, len(self._beam[0].key[1])
        while trace and remaining > 0:
            trace, remaining = trace[0], remaining - len(self._token_bytes[trace[1]])
        return [(self._beam[0].total, trace)]

    def _add_tokens(self, trace: Trace, words: WordBuilder) -> None:
        """Adds the tokens, each lasting as long as it is the best class, as in greedy search."""
        emitted = []
        while trace:
            emitted.append(trace[1:])
            trace = trace[0]
        emitted.reverse()
        best, after = self._best, 0
        for index, (token, frame, prob) in enumerate(emitted):
            limit = emitted[index + 1][1] if index + 1 < len(emitted) else len(best)
            first = frame + (best[frame] != token and frame + 1 < limit and best[frame + 1] == token)
            if best[first] == token:
                while first > after and best[first - 1] == token:
                    first -= 1
                after = first + 1
                while after < limit and best[after] == token:
                    after += 1
                prob = max(self._peaks[first:after])
            else:
                after = first + 1
            words.add(token, first, after, prob)

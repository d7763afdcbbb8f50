"""Time-synchronous beam search for transducers, with or without durations. Frames may arrive in chunks."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from kasr.decoding.lm.scorer import LanguageModelScorer, State
from kasr.decoding.transducer.greedy import Transducer, between_breaks
from kasr.decoding.words import Alternative, Transcript, WordBuilder
from kasr.recipe.objectives import MAX_TOKENS_PER_FRAME

#: Hypotheses that share their last N tokens, and the scorer's state, are taken to have the same future.
RECENT_TOKENS = 8
#: A linked list: None, or the previous trace, a token, its first frame, the frame after it, and its probability.
Trace: TypeAlias = Any


class _Prefix:
    """A sequence of tokens. It knows its continuations and not its past, so that what is pruned is freed."""

    __slots__ = ("bonus", "children", "context", "partial", "predicted", "recent", "settled", "state")

    def __init__(self, recent: tuple[int, ...], state: np.ndarray, context: State, partial: bytes) -> None:
        #: Until the predictor has run, `state` is that before the last token.
        self.recent, self.state = recent, state
        self.predicted: np.ndarray | None = None
        #: The scorer's state, and the unfinished word.
        self.context, self.partial = context, partial
        #: What the scorer adds for the finished words, and with its estimate for the unfinished one.
        self.settled = self.bonus = 0.0
        self.children: dict[int, _Prefix | None] = {}


#: Each prefix's acoustic log-probability, summed over its alignments so far, and the trace of the likeliest.
Hypotheses: TypeAlias = dict[_Prefix, tuple[float, Trace]]


class TransducerBeamSearch:
    """The options are those of `kasr.decoding.ctc.beam.BeamSearch`.

    A hotword or a closed vocabulary widens the choice of tokens only where the model is near to emitting one,
    so silence stays silent.
    """

    def __init__(
        self,
        networks: Transducer,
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
        self._networks, self._scorer = networks, (scorer := scorer or LanguageModelScorer())
        self._words = WordBuilder(token_bytes, frame_seconds)
        # Where every token is a whole word, it need not wait for the next to be scored.
        whole_words = all(spelling.startswith(b" ") for spelling in token_bytes)
        self._token_bytes = [spelling + b" " if whole_words else spelling for spelling in token_bytes]
        self._blank_id, self._space = len(token_bytes), token_bytes.index(b" ") if b" " in token_bytes else None
        self._width, self._nbest, self._top_n, self._cutoff_prob = beam, nbest, cutoff_top_n, cutoff_prob
        self._wide = math.inf if threshold is None else threshold
        self._narrow = math.inf if threshold is None else min(threshold, token_threshold)
        self._reach = np.full(len(token_bytes), self._wide if scorer.closed else self._narrow)
        if scorer.boosts:
            self._reach[[scorer.in_hotword(spelling) for spelling in token_bytes]] = self._wide
        self._start, self._frames = networks.start(), 0
        #: The hypotheses by the frame of their next decision.
        self._waiting: dict[int, Hypotheses] = {0: {self._fresh(scorer.start): (0.0, None)}}

    def feed(self, frames: np.ndarray) -> None:
        for part, pauses in between_breaks(frames):
            for frame in part:
                self._step(frame)
                self._frames += 1
            if pauses:
                self._restart()

    def result(self, seconds: float, final: bool = True) -> Transcript:
        """Returns the best transcript of the first `seconds`. If `final`, no frames follow: the last word is scored."""
        if not final:
            _, (_, trace) = max(self._all(), key=lambda each: each[0].bonus + each[1][0])
            return _with_tokens(self._words.copy(), trace).transcript(seconds, final)
        texts: dict[str, tuple[float, Transcript]] = {}
        endings = [(score + _log(self._scorer.end(context)), trace) for score, context, trace in self._endings()]
        for score, trace in sorted(endings, key=lambda ending: -ending[0]):
            transcript = _with_tokens(self._words.copy(), trace).transcript(seconds)
            earlier, transcript = texts.get(transcript.text, (-math.inf, transcript))
            texts[transcript.text] = float(np.logaddexp(earlier, score)), transcript
        ranked = sorted(texts.values(), key=lambda each: -each[0])[: self._nbest]
        alternatives = tuple(Alternative(each.text, score) for score, each in ranked) if self._nbest > 1 else ()
        return Transcript(ranked[0][1].text, ranked[0][1].words, alternatives)

    def _step(self, frame: np.ndarray) -> None:
        now = self._frames
        active = self._recombined(self._pruned(self._waiting.pop(now, {})))
        if len(active) == 1 and not self._waiting:
            ((prefix, (log_prob, trace)),) = active.items()
            if not (prefix.partial and self._scorer.closed):  # Nothing can change these tokens any more.
                self._words, active = _with_tokens(self._words, trace), {prefix: (log_prob, None)}
        for emitted in range(1, MAX_TOKENS_PER_FRAME + 1):
            if not active:
                break
            outputs = self._networks.join(np.repeat(frame[None], len(active), 0), self._predictions(list(active)))
            extended: Hypotheses = {}
            for (prefix, (before, trace)), log_probs, durations in zip(active.items(), *outputs, strict=True):
                skips = self._skips(durations, least=0)
                for skip, cost in self._skips(durations, least=1):
                    total = before + float(log_probs[-1]) + cost
                    _merge(self._waiting.setdefault(now + skip, {}), prefix, total, trace)
                for token in self._candidates(log_probs):
                    child, log_prob = self._child(prefix, token), float(log_probs[token])
                    for skip, cost in skips if child else ():
                        stays = not skip and emitted < MAX_TOKENS_PER_FRAME
                        after = now + max(1, skip)
                        target = extended if stays else self._waiting.setdefault(after, {})
                        _merge(target, child, before + log_prob + cost, (trace, token, now, after, math.exp(log_prob)))
            active = self._pruned(extended)

    def _skips(self, log_probs: np.ndarray, least: int) -> list[tuple[int, float]]:
        """The likely durations of `least` frames or more, with their log-probabilities."""
        if not self._networks.durations:
            return [(least, 0.0)]
        pairs = zip(self._networks.durations, np.nan_to_num(log_probs, nan=0.0).tolist(), strict=True)
        allowed = {skip: value for skip, value in pairs if skip >= least}
        return [(skip, value) for skip, value in allowed.items() if value >= max(allowed.values()) - self._narrow]

    def _candidates(self, log_probs: np.ndarray) -> list[int]:
        """The tokens to try, likeliest first."""
        best, tokens = log_probs.max(), log_probs[:-1]
        if not (peak := tokens.max()) >= best - self._narrow:
            return []
        found = np.flatnonzero(tokens >= np.where(self._reach > self._narrow, peak, best) - self._reach)
        found = found[np.argsort(-tokens[found], kind="stable")][: self._top_n]
        if self._cutoff_prob < 1:
            probs = np.exp(tokens[found])
            likelier = np.cumsum(probs) - probs + np.exp(log_probs[-1]) * (log_probs[-1] > tokens[found])
            found = found[likelier < self._cutoff_prob]
        return found.tolist()

    def _child(self, prefix: _Prefix, token: int) -> _Prefix | None:
        """The prefix with one more token, unless the scorer forbids it."""
        if token not in prefix.children:
            scorer, spelling, context, settled = self._scorer, self._token_bytes[token], prefix.context, prefix.settled
            partial = prefix.partial + spelling
            words, partial = scorer.split(partial) if scorer.may_end_word(spelling) else ([], partial)
            for word in words:
                context, factor = scorer.advance(context, word)
                settled += _log(factor)
            child = _Prefix((*prefix.recent[1 - RECENT_TOKENS :], token), prefix.state, context, partial)
            child.settled, child.bonus = settled, settled + _log(scorer.look_ahead(context, partial))
            prefix.children[token] = child if child.bonus > -math.inf else None
        return prefix.children[token]

    def _predictions(self, prefixes: Sequence[_Prefix]) -> np.ndarray:
        if new := [each for each in prefixes if each.predicted is None]:
            outputs = self._networks.predict([each.recent[-1] for each in new], np.stack([each.state for each in new]))
            for prefix, predicted, state in zip(new, *outputs, strict=True):
                prefix.predicted, prefix.state = predicted, state
        return np.array([each.predicted for each in prefixes])

    def _all(self) -> Iterator[tuple[_Prefix, tuple[float, Trace]]]:
        return itertools.chain.from_iterable(each.items() for each in self._waiting.values())

    def _pruned(self, active: Hypotheses) -> Hypotheses:
        """The best of `active`, best first. Those that are further ahead compete too, since they have paid more."""
        if not active:
            return active
        scores = {prefix: prefix.bonus + log_prob for prefix, (log_prob, _) in active.items()}
        rivals = dict(scores)
        for prefix, (log_prob, _) in self._all():
            rivals[prefix] = max(rivals.get(prefix, -math.inf), prefix.bonus + log_prob)
        ranked = sorted(rivals.values(), reverse=True)
        floor = max(ranked[0] - self._wide, ranked[self._width - 1] if len(ranked) > self._width else -math.inf)
        kept = sorted((prefix for prefix in active if not scores[prefix] < floor), key=scores.__getitem__, reverse=True)
        return {prefix: active[prefix] for prefix in kept[: self._width]}

    def _recombined(self, active: Hypotheses) -> Hypotheses:
        """Keeps the `nbest` best of the hypotheses that differ only long ago, so that the beam can vary what is new."""
        counts, kept = Counter[Any](), {}
        for prefix, hypothesis in active.items():
            counts[future := (prefix.recent, prefix.context, prefix.partial)] += 1
            if counts[future] <= self._nbest or self._wide == math.inf:
                kept[prefix] = hypothesis
        return kept

    def _endings(self) -> list[tuple[float, State, Trace]]:
        """Each hypothesis's score and state with its last word finished, best first."""
        merged: Hypotheses = {}
        for prefix, hypothesis in self._all():
            _merge(merged, prefix, *hypothesis)
        endings = []
        for prefix, (log_prob, trace) in merged.items():
            context, partial = prefix.context, prefix.partial
            context, factor = self._scorer.advance(context, partial) if partial else (context, 1.0)
            if factor:
                endings.append((log_prob + prefix.settled + math.log(factor), context, trace))
        if endings:
            return sorted(endings, key=lambda ending: -ending[0])
        # With a closed vocabulary, every hypothesis may end inside a word. The best is returned without that word.
        prefix, (log_prob, trace) = max(merged.items(), key=lambda each: each[0].bonus + each[1][0])
        remaining = len(prefix.partial)
        while trace and remaining > 0:
            trace, remaining = trace[0], remaining - len(self._token_bytes[trace[1]])
        return [(log_prob + prefix.settled, prefix.context, trace)]

    def _restart(self) -> None:
        now, restarted = self._frames, {}
        for score, context, trace in self._endings()[: self._nbest]:
            # A model does not output a space at the end of its input.
            restarted[self._fresh(context)] = score, trace if self._space is None else (trace, self._space, now, now, 1)
        self._waiting = {now: restarted}

    def _fresh(self, context: State) -> _Prefix:
        prefix = _Prefix((), self._start[1][0], context, b"")
        prefix.predicted = self._start[0][0]
        return prefix


def _log(factor: float) -> float:
    return math.log(factor) if factor else -math.inf


def _merge(hypotheses: Hypotheses, prefix: Any, log_prob: float, trace: Trace) -> None:
    if (known := hypotheses.get(prefix)) is not None:
        (log_prob, trace), (lower, _) = sorted([known, (log_prob, trace)], key=lambda each: -each[0])
        log_prob += math.log1p(math.exp(lower - log_prob)) if lower > -math.inf else 0.0
    hypotheses[prefix] = log_prob, trace


def _with_tokens(words: WordBuilder, trace: Trace) -> WordBuilder:
    tokens = []
    while trace:
        trace, *token = trace
        tokens.append(token)
    for token in reversed(tokens):
        words.add(*token)
    return words

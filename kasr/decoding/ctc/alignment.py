"""Viterbi alignment of a known text with frames, a chunk at a time and in flat memory."""

import itertools
from collections.abc import Sequence

import numpy as np

from kasr.contracts import Normalization
from kasr.decoding.subtitles import PAUSE_SECONDS
from kasr.decoding.words import Transcript, Word, WordBuilder, spread
from kasr.errors import DataError, UsageError, some_of
from kasr.io import console
from kasr.text import WORD_START, Tokenizer, normalize, scripts, token_bytes
from kasr.text.normalization import TAG, describe_tags, dropped_tags

#: How many of the CTC states (two a token) are followed at once, and for how many frames a choice stays open.
BAND = 4096
HORIZON = 2048
#: A blank costs at most this much more than a frame's best class, so sound that the text lacks is waited out:
#: by preference before or after the text, then between words, and last inside one.
WAIT_COSTS = (3.0, 4.0, 5.0)
#: The same limit for any token, so that words that were never said can be hurried through.
MISS_COST = 8.0
#: A word that cannot be spelled lasts at least the first; at most, that again for each character, up to the second.
GUESS_SECONDS, MAX_GUESS_SECONDS = 0.5, 3.0
_RECENTRE_EVERY = 64


class TextAligner:
    """Words keep their case and punctuation. One that the tokens cannot spell gets the sound beside its neighbour."""

    def __init__(self, text: str, tokenizer: Tokenizer, rules: Normalization, frame_seconds: float) -> None:
        if tags := dropped_tags([text], rules):
            console.say(describe_tags(tags, "Only a model trained with text.normalize.tags=keep"))
            text = TAG.sub(" ", text)
        self._text, self._frame_seconds = " ".join(text.split()), frame_seconds
        # Where tokens are whole words, those of a script without spaces cannot be spelled a character at a time.
        whole = all(token.startswith(WORD_START) for token in tokenizer.tokens[:-1])
        self._written = (
            self._text.split() if whole and scripts.has_unspaced(text) else scripts.written_words(self._text)
        )
        said = [normalize(word, rules) for word in self._written]
        unspelled = dict.fromkeys(word for word in said if tokenizer.encode(word) is None)
        self._parts = [0 if word in unspelled else len(scripts.words(word)) for word in said]
        if not any(self._parts):
            cause = f"this model can spell none of its words ({some_of(unspelled)})" if unspelled else "it has no words"
            raise UsageError(f"The text cannot be aligned: {cause}. Give what the recording says.")
        if unspelled:
            console.warn(
                f"This model cannot spell {some_of(unspelled)}. Such words get a guessed time and confidence 0."
            )
        spoken = " ".join(word for word in said if word not in unspelled)
        self._labels = tokenizer.encode(spoken if whole else scripts.without_optional_spaces(spoken)) or []
        pieces = [token_bytes(token) for token in tokenizer.tokens[:-1]]
        self._builder, self._aligner = WordBuilder(pieces, frame_seconds), Aligner(self._labels, pieces)
        self._is_speech, self._heard = np.array([bool(piece.strip()) for piece in pieces] + [False]), bytearray()

    def feed(self, log_probs: np.ndarray) -> None:
        self._heard += self._is_speech[log_probs.argmax(-1)].tobytes()
        self._aligner.feed(log_probs)

    def result(self, seconds: float) -> Transcript:
        spans = self._aligner.finish()
        if spans is None:
            raise DataError(
                f"The text's {len(self._written):,} words do not fit in the recording's {seconds:.1f} s. "
                "Take out the passages that are not said."
            )
        for token, span in zip(self._labels, spans, strict=True):
            self._builder.add(token, *span)
        timed = iter(self._builder.transcript(seconds).words)
        words: list[Word] = []
        skipped: list[str] = []
        for written, parts in zip(self._written, self._parts, strict=True):
            if own := list(itertools.islice(timed, parts)):
                words += self._guessed(skipped, words[-1] if words else None, own[0], seconds)
                words.append(Word(written, own[0].start, own[-1].end, min(each.confidence for each in own)))
            skipped = [] if own else [*skipped, written]
        words += self._guessed(skipped, words[-1], None, seconds)
        return Transcript(self._text, tuple(words))

    def _guessed(self, words: Sequence[str], before: Word | None, after: Word | None, seconds: float) -> list[Word]:
        """They fill a short gap between two words. Of a longer one, they take what is heard next to a neighbour."""
        start, end = before.end if before else 0.0, after.start if after else seconds
        most = sum(min(MAX_GUESS_SECONDS, GUESS_SECONDS * (1 + len(word))) for word in words)
        if not words or (before and after and end - start <= min(most, 2 * PAUSE_SECONDS * len(words))):
            return spread(words, start, end, 0.0)
        first, last = (round(time / self._frame_seconds) for time in (start, end))
        heard = (np.flatnonzero(np.frombuffer(self._heard[first:last], bool)) + 0.5) * self._frame_seconds
        forward, backward = _reach(heard) if before else 0.0, _reach(end - start - heard[::-1]) if after else 0.0
        length = min(most, end - start, max(forward, backward, GUESS_SECONDS * len(words)))
        if before and (not after or forward > backward or (not backward and not before.word.endswith((".", "?", "!")))):
            return spread(words, start, start + length, 0.0)
        return spread(words, end - length, end, 0.0)


def _reach(times: np.ndarray) -> float:
    """The last of some rising times that can be reached from 0 without crossing a pause."""
    pauses = np.flatnonzero(np.diff(times, prepend=0.0, append=np.inf) > PAUSE_SECONDS)
    return float(times[pauses[0] - 1]) if pauses[0] else 0.0


class Aligner:
    """The path is the best one if the text fits in `band` and the frames in twice `horizon`."""

    def __init__(
        self, labels: Sequence[int], pieces: Sequence[bytes], band: int = BAND, horizon: int = HORIZON
    ) -> None:
        # Each state's class. The blank becomes three, one for each of `WAIT_COSTS`.
        self._states = np.full(2 * len(labels) + 1, len(pieces))
        self._states[1::2] = labels
        self._skip = np.full(len(self._states), -np.inf)
        self._skip[2:][self._states[2:] != self._states[:-2]] = 0.0
        self._states[2:-1:2] += [
            1 + (b" " not in pieces[a][-1:] + pieces[b][:1]) for a, b in itertools.pairwise(labels)
        ] or 0
        self._band, self._horizon = min(band, len(self._states)), horizon
        self._low = 0  # the band's first state
        self._scores = np.full(self._band + 2, -np.inf)
        self._scores[2] = 0.0
        # For each open frame: the band's first state, each state's step back, and the log-probabilities.
        self._open: list[tuple[int, np.ndarray, np.ndarray]] = []
        self._closed = 0
        self._first, self._after = np.full(len(labels), -1), np.zeros(len(labels), int)
        self._peaks = np.full(len(labels), -np.inf)

    def feed(self, log_probs: np.ndarray) -> None:
        """Takes the next frames, [T, V]."""
        log_probs = np.fmax(log_probs, -100.0)
        log_probs = np.maximum(log_probs, log_probs.max(-1, keepdims=True) - MISS_COST)
        blanks = np.maximum(log_probs[:, -1:], log_probs.max(-1, keepdims=True) - np.array(WAIT_COSTS, np.float32))
        for frame in np.concatenate([log_probs[:, :-1], blanks], axis=1):
            if not len(self._open) % _RECENTRE_EVERY:
                self._recentre()
            scores, band = self._scores, slice(self._low, self._low + self._band)
            stay, step, skip = scores[2:], scores[1:-1], scores[:-2] + self._skip[band]
            near = np.maximum(stay, step)
            back = (step > stay).view(np.int8)
            back[skip > near] = 2
            scores[2:] = np.maximum(near, skip) + frame[self._states[band]]
            self._open.append((self._low, back, frame))
            if len(self._open) == 2 * self._horizon:
                self._settle()

    def finish(self) -> list[tuple[int, int, float]] | None:
        """Each token's first frame, the frame after its last, and its peak probability. None if they do not fit."""
        ends = self._scores[-2:]
        if self._low + self._band < len(self._states) or not np.isfinite(ends).any():
            return None
        self._close(len(self._open), len(self._states) - 2 + int(ends.argmax()))
        return list(zip(self._first.tolist(), self._after.tolist(), np.exp(self._peaks).tolist(), strict=True))

    def _recentre(self) -> None:
        scores = self._scores[2:]
        shift = min(int(scores.argmax()) - self._band // 2, len(self._states) - self._band - self._low)
        if shift > 0:
            scores[:] = np.concatenate([scores[shift:], np.full(shift, -np.inf)])
            self._low += shift

    def _settle(self) -> None:
        """Fixes the older half of the open frames to the best state's path, and ends the paths that left it."""
        scores = self._scores[2:]
        alive = np.flatnonzero(np.isfinite(scores))
        states = alive + self._low
        for low, back, _ in reversed(self._open[self._horizon :]):
            states = states - back[states - low]
        chosen = states[scores[alive].argmax()]
        scores[alive[states != chosen]] = -np.inf
        self._close(self._horizon, int(chosen))

    def _close(self, count: int, state: int) -> None:
        """Records the path through the oldest `count` open frames, which ends in `state`."""
        for place in reversed(range(count)):
            low, back, log_probs = self._open[place]
            if state % 2:
                token, frame = state // 2, self._closed + place
                if not 0 <= self._first[token] < frame:
                    self._first[token] = frame
                self._after[token] = max(self._after[token], frame + 1)
                self._peaks[token] = max(self._peaks[token], log_probs[self._states[state]])
            state -= int(back[state - low])
        del self._open[:count]
        self._closed += count

"""Viterbi alignment of a known text with frames, a chunk at a time and in constant memory."""

import itertools
from collections.abc import Sequence

import numpy as np

from kasr.contracts import Normalization
from kasr.decoding.words import PAUSE_SECONDS, Transcript, Word, WordBuilder, spread
from kasr.errors import DataError, UsageError, some_of
from kasr.io import console
from kasr.text import WORD_START, Tokenizer, normalize, scripts, token_bytes
from kasr.text.normalization import TAG, describe_tags, dropped_tags

#: How many CTC states (two per token) are tracked at once, and for how many frames the path stays undecided.
BAND = 4096
HORIZON = 2048
#: A blank costs at most this much more than a frame's best class, so that speech which the text lacks is skipped.
#: The three costs apply before or after the text, between words, and inside a word.
WAIT_COSTS = (3.0, 4.0, 5.0)
#: The same limit for any token, so that the path can pass quickly through words that were never spoken.
MISS_COST = 8.0
#: A word that cannot be spelled lasts `GUESS_SECONDS`, plus up to as much per character, up to `MAX_GUESS_SECONDS`.
GUESS_SECONDS, MAX_GUESS_SECONDS = 0.5, 3.0
_RECENTRE_EVERY = 64


class TextAligner:
    """Times a text's words, keeping case and punctuation. Words that the tokens cannot spell get guessed times."""

    def __init__(self, text: str, tokenizer: Tokenizer, rules: Normalization, frame_seconds: float) -> None:
        if tags := dropped_tags([text], rules):
            console.say(describe_tags(tags, "Only a model trained with text.normalize.tags=keep"))
            text = TAG.sub(" ", text)
        self._text, self._frame_seconds = " ".join(text.split()), frame_seconds
        # Where tokens are whole words, those of a script without spaces cannot be spelled a character at a time.
        whole_words = all(token.startswith(WORD_START) for token in tokenizer.tokens[:-1])
        self._written = (
            self._text.split() if whole_words and scripts.has_unspaced(text) else scripts.written_words(self._text)
        )
        normalized = [normalize(word, rules) for word in self._written]
        unspelled = dict.fromkeys(word for word in normalized if tokenizer.encode(word) is None)
        self._parts = [0 if word in unspelled else len(scripts.words(word)) for word in normalized]
        if not any(self._parts):
            cause = f"this model can spell none of its words ({some_of(unspelled)})" if unspelled else "it has no words"
            raise UsageError(f"The text cannot be aligned: {cause}. Give what the recording says.")
        if unspelled:
            console.warn(
                f"This model cannot spell {some_of(unspelled)}. Such words get a guessed time and confidence 0."
            )
        spoken = " ".join(word for word in normalized if word not in unspelled)
        self._labels = tokenizer.encode(spoken if whole_words else scripts.without_optional_spaces(spoken)) or []
        spellings = [token_bytes(token) for token in tokenizer.tokens[:-1]]
        self._builder, self._aligner = WordBuilder(spellings, frame_seconds), Aligner(self._labels, spellings)
        self._is_speech, self._speech_frames = (
            np.array([bool(spelling.strip()) for spelling in spellings] + [False]),
            bytearray(),
        )

    def feed(self, log_probs: np.ndarray) -> None:
        self._speech_frames += self._is_speech[log_probs.argmax(-1)].tobytes()
        self._aligner.feed(log_probs)

    def result(self, seconds: float) -> Transcript:
        spans = self._aligner.finish()
        if spans is None:
            raise DataError(
                f"The text's {len(self._written):,} words do not fit in the recording's {seconds:.1f} s. "
                "Take out the passages that are not spoken."
            )
        for token, span in zip(self._labels, spans, strict=True):
            self._builder.add(token, *span)
        timed = iter(self._builder.transcript(seconds).words)
        words: list[Word] = []
        skipped: list[str] = []
        for written, parts in zip(self._written, self._parts, strict=True):
            if found := list(itertools.islice(timed, parts)):
                words += self._guessed(skipped, words[-1] if words else None, found[0], seconds)
                words.append(Word(written, found[0].start, found[-1].end, min(each.confidence for each in found)))
            skipped = [] if found else [*skipped, written]
        words += self._guessed(skipped, words[-1], None, seconds)
        return Transcript(self._text, tuple(words))

    def _guessed(self, words: Sequence[str], before: Word | None, after: Word | None, seconds: float) -> list[Word]:
        """Guesses times: the words fill a short gap, or in a longer one take the speech next to a neighbour."""
        start, end = before.end if before else 0.0, after.start if after else seconds
        longest = sum(min(MAX_GUESS_SECONDS, GUESS_SECONDS * (1 + len(word))) for word in words)
        if not words or (before and after and end - start <= min(longest, 2 * PAUSE_SECONDS * len(words))):
            return spread(words, start, end, 0.0)
        first, last = (round(time / self._frame_seconds) for time in (start, end))
        speech = (np.flatnonzero(np.frombuffer(self._speech_frames[first:last], bool)) + 0.5) * self._frame_seconds
        forward, backward = (
            _last_before_pause(speech) if before else 0.0,
            _last_before_pause(end - start - speech[::-1]) if after else 0.0,
        )
        length = min(longest, end - start, max(forward, backward, GUESS_SECONDS * len(words)))
        if before and (not after or forward > backward or (not backward and not before.word.endswith((".", "?", "!")))):
            return spread(words, start, start + length, 0.0)
        return spread(words, end - length, end, 0.0)


def _last_before_pause(times: np.ndarray) -> float:
    """Returns the last of the ascending `times` that can be reached from 0 without crossing a pause."""
    pauses = np.flatnonzero(np.diff(times, prepend=0.0, append=np.inf) > PAUSE_SECONDS)
    return float(times[pauses[0] - 1]) if pauses[0] else 0.0


class Aligner:
    """Banded Viterbi search. The path is optimal if the states fit in `band` and the frames in twice `horizon`."""

    def __init__(
        self, labels: Sequence[int], token_bytes: Sequence[bytes], band: int = BAND, horizon: int = HORIZON
    ) -> None:
        # Each state's class. The blank becomes three, one for each of `WAIT_COSTS`.
        self._states = np.full(2 * len(labels) + 1, len(token_bytes))
        self._states[1::2] = labels
        self._skip = np.full(len(self._states), -np.inf)
        self._skip[2:][self._states[2:] != self._states[:-2]] = 0.0
        for index, (before, after) in enumerate(itertools.pairwise(labels), 1):
            between_words = token_bytes[before].endswith(b" ") or token_bytes[after].startswith(b" ")
            self._states[2 * index] += 1 if between_words else 2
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
                self._commit_older_half()

    def finish(self) -> list[tuple[int, int, float]] | None:
        """Returns each token's first frame, the frame after its last and its peak probability, or None if no fit."""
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

    def _commit_older_half(self) -> None:
        """Commits the older half of the open frames to the best state's path, and drops the paths that differ there."""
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
        for index in reversed(range(count)):
            low, back, log_probs = self._open[index]
            if state % 2:
                token, frame = state // 2, self._closed + index
                if not 0 <= self._first[token] < frame:
                    self._first[token] = frame
                self._after[token] = max(self._after[token], frame + 1)
                self._peaks[token] = max(self._peaks[token], log_probs[self._states[state]])
            state -= int(back[state - low])
        del self._open[:count]
        self._closed += count

"""The result of every search: words with their times, assembled from tokens."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kasr.text import scripts


@dataclass(frozen=True)
class Word:
    """A timed word. Times are in seconds, and `confidence` is the lowest peak probability among its tokens."""

    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Alternative:
    """An n-best entry. `score` is its natural log-probability, plus what the language model and hotwords add."""

    text: str
    score: float


@dataclass(frozen=True)
class Transcript:
    """A text and its timed words. `alternatives` is the n-best list, if one was requested, starting with `text`."""

    text: str
    words: tuple[Word, ...] = ()
    alternatives: tuple[Alternative, ...] = ()


class WordBuilder:
    """Joins tokens into timed words. In a script without spaces, each character is a word.

    `token_bytes` holds each token's UTF-8 bytes, with a space where a word starts.
    """

    def __init__(self, token_bytes: Sequence[bytes], frame_seconds: float) -> None:
        self._token_bytes, self._frame_seconds = token_bytes, frame_seconds
        self._settled = Transcript("")
        # New words, each with any space before it. They are kept apart so that the transcript is not copied per word.
        self._recent: list[tuple[str, Word]] = []
        # The unfinished word: each token's bytes, its first frame, the frame after its last, and its probability.
        self._open: tuple[tuple[bytes, int, int, float], ...] = ()
        self._space = ""

    def add(self, token: int, first: int, after: int, prob: float) -> None:
        """Adds a token that lasts from frame `first` to before frame `after`, with its peak probability."""
        for index, part in enumerate(self._token_bytes[token].split(b" ")):
            if index:
                self._recent += self._open_words(math.inf, "replace")
                self._open, self._space = (), " "
            if part:
                self._open += ((part, first, after, prob),)
                if len(self._open) > 1 and not (part.isascii() and self._open[-2][0].isascii()):
                    self._close_characters()

    def copy(self) -> Self:
        """Returns a builder that continues from here without changing this one."""
        self._settled, self._recent = _extended(self._settled, self._recent), []
        other = copy.copy(self)
        other._recent = []
        return other

    def transcript(self, seconds: float, final: bool = True) -> Transcript:
        """Returns the words so far, with times capped at `seconds`. Unless `final`, a partial character waits."""
        last = self._open_words(seconds, "replace" if final else "ignore")
        return _extended(self._settled, self._recent + last)

    def _close_characters(self) -> None:
        """Closes the open word if its last character starts a new one. A character may take up to four byte tokens."""
        parts = [each[0] for each in self._open]
        start = next((index for index in reversed(range(len(parts))) if parts[index][0] & 0xC0 != 0x80), 0)
        before, last = (b"".join(side).decode(errors="ignore") for side in (parts[:start], parts[start:]))
        if before and last and len(scripts.words(before + last)) == len(scripts.words(f"{before} {last}")):
            self._open, rest = self._open[:start], self._open[start:]
            self._recent += self._open_words(math.inf, "replace")
            self._open, self._space = rest, ""

    def _open_words(self, seconds: float, errors: str) -> list[tuple[str, Word]]:
        if not self._open:
            return []
        parts, firsts, afters, probs = zip(*self._open, strict=True)
        text = "".join(b"".join(parts).decode(errors=errors).split())  # Byte tokens can spell a line end.
        start, end = (min(frame * self._frame_seconds, seconds) for frame in (firsts[0], afters[-1]))
        words = spread(scripts.words(text), start, end, round(min(probs), 4))
        return [("" if index else self._space, word) for index, word in enumerate(words)]


def spread(words: Sequence[str], start: float, end: float, confidence: float) -> list[Word]:
    """Divides the time from `start` to `end` equally among the words."""
    edges = [round(start + (end - start) * index / max(1, len(words)), 3) for index in range(len(words) + 1)]
    return [Word(word, edges[index], edges[index + 1], confidence) for index, word in enumerate(words)]


def _extended(transcript: Transcript, words: Sequence[tuple[str, Word]]) -> Transcript:
    if not words:
        return transcript
    text = transcript.text + "".join(space + word.word for space, word in words)
    return Transcript(text.lstrip(" "), transcript.words + tuple(word for _, word in words))

"""What every search gives: words with their times, put together from tokens."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kasr.text import scripts


@dataclass(frozen=True)
class Word:
    """Times are in seconds. `confidence` is the lowest peak probability among the word's tokens."""

    word: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Alternative:
    """`score` is the text's natural log-probability, plus what the language model and hotwords add."""

    text: str
    score: float


@dataclass(frozen=True)
class Transcript:
    """`alternatives` is the n-best list, led by `text` itself, if one was asked for."""

    text: str
    words: tuple[Word, ...] = ()
    alternatives: tuple[Alternative, ...] = ()


class WordBuilder:
    """`pieces` are the tokens' bytes, with a space where a word starts. Without spaces, a character is a word."""

    def __init__(self, pieces: Sequence[bytes], frame_seconds: float) -> None:
        self._pieces, self._frame_seconds = pieces, frame_seconds
        self._settled = Transcript("")
        # Each with the space before it, if any. Kept apart, so that a long transcript is not copied for each word.
        self._recent: list[tuple[str, Word]] = []
        # The word so far: each of its pieces with its first frame, the frame after its last, and its probability.
        self._open: tuple[tuple[bytes, int, int, float], ...] = ()
        self._space = ""

    def add(self, token: int, first: int, after: int, prob: float) -> None:
        """A token that lasts from frame `first` to before frame `after`, with its peak probability."""
        for place, piece in enumerate(self._pieces[token].split(b" ")):
            if place:
                self._recent += self._open_words(math.inf, "replace")
                self._open, self._space = (), " "
            if piece:
                self._open += ((piece, first, after, prob),)
                if len(self._open) > 1 and not (piece.isascii() and self._open[-2][0].isascii()):
                    self._close_characters()

    def copy(self) -> Self:
        """A builder that goes on from here, and leaves this one as it is."""
        self._settled, self._recent = _extended(self._settled, self._recent), []
        twin = copy.copy(self)
        twin._recent = []
        return twin

    def transcript(self, seconds: float, final: bool = True) -> Transcript:
        """No time passes `seconds`. Unless `final`, half a character waits for its other bytes."""
        last = self._open_words(seconds, "replace" if final else "ignore")
        return _extended(self._settled, self._recent + last)

    def _close_characters(self) -> None:
        """Closes the open word if the last character begins another. With byte tokens, that takes up to four."""
        pieces = [each[0] for each in self._open]
        start = next((place for place in reversed(range(len(pieces))) if pieces[place][0] & 0xC0 != 0x80), 0)
        before, last = (b"".join(part).decode(errors="ignore") for part in (pieces[:start], pieces[start:]))
        if before and last and len(scripts.words(before + last)) == len(scripts.words(f"{before} {last}")):
            self._open, rest = self._open[:start], self._open[start:]
            self._recent += self._open_words(math.inf, "replace")
            self._open, self._space = rest, ""

    def _open_words(self, seconds: float, errors: str) -> list[tuple[str, Word]]:
        if not self._open:
            return []
        pieces, firsts, afters, probs = zip(*self._open, strict=True)
        text = "".join(b"".join(pieces).decode(errors=errors).split())  # Byte tokens can spell a line end.
        start, end = (min(frame * self._frame_seconds, seconds) for frame in (firsts[0], afters[-1]))
        words = spread(scripts.words(text), start, end, round(min(probs), 4))
        return [("" if place else self._space, word) for place, word in enumerate(words)]


def spread(words: Sequence[str], start: float, end: float, confidence: float) -> list[Word]:
    """Words that share a span equally."""
    edges = [round(start + (end - start) * place / max(1, len(words)), 3) for place in range(len(words) + 1)]
    return [Word(word, edges[place], edges[place + 1], confidence) for place, word in enumerate(words)]


def _extended(transcript: Transcript, words: Sequence[tuple[str, Word]]) -> Transcript:
    if not words:
        return transcript
    text = transcript.text + "".join(space + word.word for space, word in words)
    return Transcript(text.lstrip(" "), transcript.words + tuple(word for _, word in words))

"""What every search gives: words with their times, put together from tokens."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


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
    """`pieces` are the tokens' bytes, with a space where a word starts."""

    def __init__(self, pieces: Sequence[bytes], frame_seconds: float) -> None:
        self._pieces, self._frame_seconds = pieces, frame_seconds
        self._settled = Transcript("")
        self._recent: list[Word] = []  # Kept apart, so that a long transcript is not copied for each word.
        self._open, self._first, self._after, self._prob = b"", 0, 0, 1.0

    def add(self, token: int, first: int, after: int, prob: float) -> None:
        """A token that lasts from frame `first` to before frame `after`, with its peak probability."""
        for place, piece in enumerate(self._pieces[token].split(b" ")):
            if place and self._open:
                self._recent += self._open_word(math.inf, "replace")
                self._open = b""
            if piece:
                if not self._open:
                    self._first, self._prob = first, prob
                self._open, self._after, self._prob = self._open + piece, after, min(self._prob, prob)

    def copy(self) -> Self:
        """A builder that goes on from here, and leaves this one as it is."""
        self._settled, self._recent = _extended(self._settled, self._recent), []
        twin = copy.copy(self)
        twin._recent = []
        return twin

    def transcript(self, seconds: float, final: bool = True) -> Transcript:
        """No time passes `seconds`. Unless `final`, half a character waits for its other bytes."""
        last = self._open_word(seconds, "replace" if final else "ignore")
        return _extended(self._settled, self._recent + last)

    def _open_word(self, seconds: float, errors: str) -> list[Word]:
        text = "".join(self._open.decode(errors=errors).split())  # Byte tokens can spell a line end.
        start, end = (round(min(frame * self._frame_seconds, seconds), 3) for frame in (self._first, self._after))
        return [Word(text, start, end, round(self._prob, 4))] if text else []


def _extended(transcript: Transcript, words: Sequence[Word]) -> Transcript:
    if not words:
        return transcript
    text = " ".join(filter(None, [transcript.text, *(word.word for word in words)]))
    return Transcript(text, transcript.words + tuple(words))

"""What every search gives: words with their times, put together from tokens; and those as SRT or WebVTT subtitles."""

import copy
import dataclasses
import html
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import regex

from kasr.text import scripts

LINE_CHARACTERS = 42
MAX_CUE_SECONDS = 6.0
PAUSE_SECONDS = 0.8
#: A CTC model marks a word with a frame or two, so a cue stays this much longer, unless the next one starts.
LINGER_SECONDS = 0.4
_UNSPOKEN = {mark.encode() for mark in ".,;:!?¡¿…"} | {b"..."}
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}$")
_WIDE, _MARK = regex.compile(r"[\p{ea=W}\p{ea=F}]"), regex.compile(r"\p{Mn}")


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
    #: Only under a grammar is there a `confidence`. Speech that is no command then has no text and no intent.
    intent: str | None = None
    slots: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    confidence: float | None = None
    #: Whether what was rejected is the start of a command.
    unfinished: bool = False
    #: For an utterance of a longer recording, its times there.
    start: float | None = None
    end: float | None = None

    def placed(self, offset: float, start: float, end: float) -> Self:
        """The same as an utterance from `start` to `end`, with all its times `offset` seconds later."""
        words = (
            Word(each.word, round(each.start + offset, 3), round(each.end + offset, 3), each.confidence)
            for each in self.words
        )
        return dataclasses.replace(self, words=tuple(words), start=round(start + offset, 3), end=round(end + offset, 3))

    def to_json(self) -> dict[str, Any]:
        """The fields that apply to it."""
        fields, names = dataclasses.asdict(self), ["text", "words"]
        if self.start is not None:
            names = ["start", "end", *names]
        if self.confidence is not None:
            names += ["intent", "slots", "confidence"]
        return {name: fields[name] for name in (*names, *(["alternatives"] if self.alternatives else []))}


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
        written = b"".join(each[0] for each in self._open).decode(errors=errors)
        text = "".join(written.split())  # Byte tokens can spell a line end.
        # Punctuation is not spoken, and a model may write it long after the word.
        spoken = [each for each in self._open if each[0] not in _UNSPOKEN] or self._open
        _, firsts, afters, probs = zip(*spoken, strict=True)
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


def subtitles(words: Sequence[Word], style: str, seconds: float | None = None, text: str | None = None) -> str:
    """Formats words as "srt" or "vtt". No cue ends after `seconds`. `text` shows which words follow a space."""
    found = cues(words, text)
    limits = [*(cue[0].start for cue in found[1:]), float("inf") if seconds is None else seconds]
    blocks = ["WEBVTT\n"] if style == "vtt" else []
    for number, (cue, limit) in enumerate(zip(found, limits, strict=False), 1):
        start = cue[0].start
        end = max(min(cue[-1].end + LINGER_SECONDS, start + MAX_CUE_SECONDS, limit), start + 0.001)
        text = "\n".join(_lines(cue))
        if style == "vtt":
            blocks.append(f"{_time(start, '.')} --> {_time(end, '.')}\n{html.escape(text, quote=False)}\n")
        else:
            blocks.append(f"{number}\n{_time(start, ',')} --> {_time(end, ',')}\n{_escape_srt(text)}\n")
    return "\n".join(blocks)


def cues(words: Sequence[Word], text: str | None = None) -> list[list[Word]]:
    """Groups words for subtitles. Each word has its leading space, if it has one in `text`."""
    return list(_cues(list(_spaced(words, text))))


def _escape_srt(text: str) -> str:
    """SRT has no escapes, so an invisible word joiner breaks up what players would take for a tag or a time."""
    return re.sub(r"<|\{|\\|--(?=>)", "\\g<0>\N{WORD JOINER}", text)


def _spaced(words: Sequence[Word], text: str | None) -> Iterator[Word]:
    """Yields the words with any leading space. In a script without spaces, a phrase is split into characters."""
    text = scripts.without_optional_spaces(" ".join(word.word for word in words)) if text is None else text
    position = 0
    for word in words:
        for part in spread(scripts.written_words(word.word), word.start, word.end, word.confidence):
            found = max(position, text.find(part.word, position))
            yield dataclasses.replace(part, word=f" {part.word}") if found > position else part
            position = found + len(part.word)


def _cues(words: Sequence[Word]) -> Iterator[list[Word]]:
    cue = list(words[:1])
    for last, word in itertools.pairwise(words):
        full = word.end - cue[0].start > MAX_CUE_SECONDS or len(_lines([*cue, word])) > 2
        ends_sentence = _SENTENCE_END.search(last.word) and last.end - cue[0].start > 1
        if (full or ends_sentence or word.start - last.end >= PAUSE_SECONDS) and word.start > cue[0].start:
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _lines(cue: Sequence[Word]) -> list[str]:
    lines = [cue[0].word.lstrip()]
    for word in cue[1:]:
        if _width(lines[-1] + word.word) <= LINE_CHARACTERS:
            lines[-1] += word.word
        else:
            lines.append(word.word.lstrip())
    return lines


def _width(text: str) -> int:
    """Returns the display width: a Chinese character is as wide as two letters, and a combining mark adds nothing."""
    return len(text) + len(_WIDE.findall(text)) - len(_MARK.findall(text))


def _time(seconds: float, point: str) -> str:
    minutes, thousandths = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{thousandths // 1000:02}{point}{thousandths % 1000:03}"

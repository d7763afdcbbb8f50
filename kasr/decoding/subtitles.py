"""Timed words as SubRip (SRT) or WebVTT subtitles."""

import dataclasses
import html
import itertools
import re
from collections.abc import Iterator, Sequence

import regex

from kasr.decoding.words import Word, spread
from kasr.text import scripts

LINE_CHARACTERS = 42
MAX_CUE_SECONDS = 6.0
PAUSE_SECONDS = 0.8
#: A CTC model marks a word with a frame or two, so a cue stays this much longer, unless the next one starts.
LINGER_SECONDS = 0.4
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}$")
_WIDE, _MARK = regex.compile(r"[\p{ea=W}\p{ea=F}]"), regex.compile(r"\p{Mn}")


def subtitles(words: Sequence[Word], style: str, seconds: float | None = None, text: str | None = None) -> str:
    """Formats words as "srt" or "vtt". No cue ends after `seconds`. `text` shows which words follow a space."""
    cues = list(_cues(list(_spaced(words, text))))
    limits = [*(cue[0].start for cue in cues[1:]), float("inf") if seconds is None else seconds]
    blocks = ["WEBVTT\n"] if style == "vtt" else []
    for number, (cue, limit) in enumerate(zip(cues, limits, strict=False), 1):
        start = cue[0].start
        end = max(min(cue[-1].end + LINGER_SECONDS, start + MAX_CUE_SECONDS, limit), start + 0.001)
        text = "\n".join(_lines(cue))
        if style == "vtt":
            blocks.append(f"{_time(start, '.')} --> {_time(end, '.')}\n{html.escape(text, quote=False)}\n")
        else:
            blocks.append(f"{number}\n{_time(start, ',')} --> {_time(end, ',')}\n{_escape_srt(text)}\n")
    return "\n".join(blocks)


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

"""Timed words as SubRip (SRT) or WebVTT subtitles."""

import html
import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence

from kasr.decoding.words import Word

LINE_CHARACTERS = 42
MAX_CUE_SECONDS = 6.0
PAUSE_SECONDS = 0.8
#: A CTC model marks a word with a frame or two, so a cue lingers, unless the next one is due.
LINGER_SECONDS = 0.4


def subtitles(words: Sequence[Word], style: str, seconds: float | None = None) -> str:
    """`style` is "srt" or "vtt". No cue outlasts `seconds`, if that is given."""
    cues = list(_cues(words))
    limits = [*(cue[0].start for cue in cues[1:]), float("inf") if seconds is None else seconds]
    blocks = ["WEBVTT\n"] if style == "vtt" else []
    for number, (cue, limit) in enumerate(zip(cues, limits, strict=False), 1):
        start = cue[0].start
        end = max(min(cue[-1].end + LINGER_SECONDS, limit), start + 0.001)
        text = "\n".join(_lines(cue))
        if style == "vtt":
            blocks.append(f"{_time(start, '.')} --> {_time(end, '.')}\n{html.escape(text, quote=False)}\n")
        else:
            blocks.append(f"{number}\n{_time(start, ',')} --> {_time(end, ',')}\n{_inert(text)}\n")
    return "\n".join(blocks)


def _inert(text: str) -> str:
    """SRT has no escapes, so an invisible word joiner breaks up what players would take for a tag or a time."""
    return re.sub(r"<|\{|\\|--(?=>)", "\\g<0>\N{WORD JOINER}", text)


def _cues(words: Sequence[Word]) -> Iterator[list[Word]]:
    cue = list(words[:1])
    for last, word in itertools.pairwise(words):
        full = word.end - cue[0].start > MAX_CUE_SECONDS or len(_lines([*cue, word])) > 2
        ends_sentence = last.word.endswith((".", "?", "!")) and last.end - cue[0].start > 1
        if (full or ends_sentence or word.start - last.end >= PAUSE_SECONDS) and word.start > cue[0].start:
            yield cue
            cue = []
        cue.append(word)
    if cue:
        yield cue


def _lines(cue: Sequence[Word]) -> list[str]:
    text = " ".join(word.word for word in cue)
    return textwrap.wrap(text, LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)


def _time(seconds: float, point: str) -> str:
    minutes, thousandths = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{thousandths // 1000:02}{point}{thousandths % 1000:03}"

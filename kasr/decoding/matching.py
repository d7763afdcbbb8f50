"""Finds which part of a long text each clip of a recording says, through unread passages and unwritten speech."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kasr.contracts import Normalization
from kasr.decoding.words import Word
from kasr.text import normalize, scripts
from kasr.text.normalization import TAG

#: A clip matches its text if at most this fraction of the letters differ, and no run of this many is on one side only.
MAX_ERRORS, MAX_MISSING_LETTERS = 0.3, 11
#: The ends of a clip's text are looked for within this many words of where the equal words put them.
REACH = 3
#: This many equal words in a row are no accident.
LONG_RUN = 4
#: A clip that does not match is divided at its longest gap between words, if that lasts this long.
MIN_GAP_SECONDS = 0.25
_NUMERAL = re.compile(r"\d|^\W*[IVXLC]{2,}\W*$")
_WORDS_OF_A_NUMERAL, _MOST_PAIRS = 8, 10**8


@dataclass(frozen=True)
class Clip:
    """A part of a recording with the words that were heard in it, and once it is matched, its text."""

    start: float
    end: float
    words: Sequence[Word]
    text: str = ""
    confidence: float = 0.0


class TextMatcher:
    """It keeps the text as written, except that a numeral becomes the words that were heard for it."""

    def __init__(self, text: str, clips: Sequence[Clip], rules: Normalization) -> None:
        from rapidfuzz.distance import Levenshtein

        self._levenshtein, self._clips = Levenshtein, clips
        self._rules = rules.model_copy(update={"case": "lower", "punctuation": "remove", "version": 2})
        self._heard = [word.word for clip in clips for word in clip.words]
        # A dash often joins two words without a space.
        self.written = scripts.written_words(re.sub(r"(--|[\u2013\u2014])(?=\w)", r"\1 ", TAG.sub(" ", text)))
        self._found = self._plain(self._heard)
        self.written = list(self._with_numerals_spoken())
        self._said, self._after = self._plain(self.written), 0
        self._anchors = dict(self._equal_words())

    def matches(self) -> Iterator[Clip]:
        """The clips, or the parts of them, that say a part of the text. No word of it is given twice."""
        firsts = itertools.accumulate((len(clip.words) for clip in self._clips), initial=0)
        for clip, first in zip(self._clips, firsts, strict=False):
            yield from self._matched(clip, first)

    def _equal_words(self) -> Iterator[tuple[int, int]]:
        """The places of heard and written words that are equal, and have an equal neighbour or many letters.

        Edit distance finds the long runs in little memory, but it skips a sentence to pair two unrelated passages.
        So what lies between those runs is matched again, by its longest common subsequence.
        """
        from rapidfuzz.distance import Indel

        said = heard = 0
        *runs, last = self._levenshtein.opcodes(self._said, self._found).as_matching_blocks()
        for run in [*(each for each in runs if each.size >= LONG_RUN), last]:
            sides = self._said[said : run.a + run.size], self._found[heard : run.b + run.size]
            measure = Indel if len(sides[0]) * len(sides[1]) < _MOST_PAIRS else self._levenshtein
            for block in measure.opcodes(*sides).as_matching_blocks():
                if block.size > 1 or (block.size and len(sides[0][block.a]) > 4):
                    yield from ((heard + block.b + step, said + block.a + step) for step in range(block.size))
            said, heard = run.a + run.size, run.b + run.size

    def _matched(self, clip: Clip, first: int) -> Iterator[Clip]:
        count, said = len(clip.words), self._said
        heard = "".join(self._found[first : first + count])
        shifts = [self._anchors[place] - place for place in range(first, first + count) if place in self._anchors]
        start, end = (first + shifts[0], first + count + shifts[-1]) if shifts else (self._after, self._after + count)
        starts = range(max(self._after, start - REACH), max(self._after, start + REACH) + 1)
        ends = range(end - REACH, min(len(said), end + REACH) + 1)
        spans = [(one, other) for one in starts for other in ends if one < other <= one + 2 * count + 2 * REACH]
        if spans and heard:
            start, end = min(spans, key=lambda span: self._levenshtein.distance("".join(said[slice(*span)]), heard))
            if (errors := self._errors("".join(said[start:end]), heard)) <= MAX_ERRORS:
                self._after, text = end, scripts.without_optional_spaces(" ".join(self.written[start:end]))
                yield Clip(clip.start, clip.end, clip.words, text, round(1 - errors, 4))
                return
        gaps = [
            (after.start - before.end, place) for place, (before, after) in enumerate(itertools.pairwise(clip.words), 1)
        ]
        gap, place = max(gaps, default=(0.0, 0))
        if shifts and gap >= MIN_GAP_SECONDS:
            cut = round(clip.words[place].start - gap / 2, 3)
            yield from self._matched(Clip(clip.start, cut, clip.words[:place]), first)
            yield from self._matched(Clip(cut, clip.end, clip.words[place:]), first + place)

    def _errors(self, said: str, heard: str) -> float:
        """The fraction of letters that differ, or 1 if one side has a stretch that the other lacks."""
        balance = lowest = highest = 0.0
        for span in self._levenshtein.opcodes(said, heard):
            if span.tag == "equal" and span.src_end - span.src_start > 3:
                balance = lowest = highest = 0.0
            balance += (span.src_end - span.src_start) - (span.dest_end - span.dest_start)
            lowest, highest = min(lowest, balance), max(highest, balance)
            if highest - lowest >= MAX_MISSING_LETTERS:
                return 1.0
        return self._levenshtein.distance(said, heard) / max(1, len(said))

    def _with_numerals_spoken(self) -> Iterator[str]:
        said = heard = 0
        for block in self._levenshtein.opcodes(self._plain(self.written), self._found).as_matching_blocks():
            written, spoken = self.written[said : block.a], self._heard[heard : block.b]
            numerals = written and all(map(_NUMERAL.search, written))
            yield from spoken if numerals and 0 < len(spoken) <= _WORDS_OF_A_NUMERAL * len(written) else written
            said, heard = block.a + block.size, block.b + block.size
            yield from self.written[block.a : said]

    def _plain(self, words: Sequence[str]) -> list[str]:
        return [normalize(word, self._rules).replace(" ", "") for word in words]

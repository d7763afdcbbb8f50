"""What ELAN files, TextGrids and subtitles have in common: tiers of timed text. And which of them is the transcript."""

import itertools
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kasr.text import scripts

#: kasr's own tiers are named `kasr: MODEL` and `kasr words: MODEL`, then `@` and the tier that they fill, if any.
DRAFT_PREFIX, WORDS_PREFIX = "kasr: ", "kasr words: "
#: Parts of the names that linguists and their tools give to tiers that hold something else.
_OTHER = re.compile(
    r"(?<![a-z])(translations?|traducci[oó]n|traduction|übersetzung|free|ft[a-z]?|gls|gloss(es)?|g[ln]|morph\w*|mb|pos|ps"
    r"|notes?|nt|comments?|ref|id|segnum|phones?|phonemes?|syllables?|tones?|noises?|events?|gestures?|silences)(?![a-z])",
    re.IGNORECASE,
)
#: Words are joined into an utterance until such a pause, or until it is this long.
PAUSE_SECONDS, LONGEST_SECONDS = 0.3, 15.0


class Segment(NamedTuple):
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Tier:
    name: str
    segments: list[Segment]
    #: The participant, if the file names one.
    speaker: str | None = None
    #: For a tier that kasr writes: the words of each segment.
    words: list[list[Segment]] = field(default_factory=list)

    @property
    def written(self) -> list[Segment]:
        return [each for each in self.segments if each.text.strip()]

    @property
    def model(self) -> str | None:
        """The model that drafted it. Renaming the tier says that a person has checked it."""
        prefix = next((each for each in (DRAFT_PREFIX, WORDS_PREFIX) if self.name.startswith(each)), None)
        return prefix and self.name.removeprefix(prefix).partition("@")[0]

    @property
    def holds_words(self) -> bool:
        """Whether it divides running speech into words, as a forced aligner does."""
        written = self.written
        gaps = [after.start - before.end for before, after in itertools.pairwise(written)]
        single = all(len(each.text.split()) == 1 and len(scripts.words(each.text)) <= 4 for each in written)
        return single and len(gaps) > 1 and statistics.median(gaps) < 0.1 and _median_seconds(written) < 0.8

    def utterances(self) -> list[Segment]:
        if not self.holds_words:
            return self.written
        joined = self.written[:1]
        for word in self.written[1:]:
            if word.start - (last := joined[-1]).end < PAUSE_SECONDS and word.end - last.start <= LONGEST_SECONDS:
                joined[-1] = Segment(last.start, word.end, scripts.without_optional_spaces(f"{last.text} {word.text}"))
            else:
                joined.append(word)
        return joined


def plausible(tiers: Sequence[Tier]) -> list[Tier]:
    """The tiers that may be the transcript. A person's come before a model's, and utterances before words."""
    found = [tier for tier in tiers if tier.written]
    for is_likely in (
        lambda tier: not _OTHER.search(tier.name.partition("@")[0]) or tier.model,
        lambda tier: not tier.model,
        lambda tier: not tier.name.startswith(WORDS_PREFIX),
        lambda tier: not tier.holds_words,
    ):
        found = list(filter(is_likely, found)) or found
    return found


def are_rivals(one: Tier, other: Tier) -> bool:
    """Whether two tiers describe the same speech, and not that of two speakers."""
    if one.speaker and other.speaker:
        return one.speaker == other.speaker
    shared, theirs = 0.0, sorted(other.written or other.segments)
    ours = sorted(one.written or one.segments)
    for start, end, _ in ours:
        shared += sum(max(0.0, min(end, each.end) - max(start, each.start)) for each in theirs if each.start < end)
    return 2 * shared > min(sum(each.end - each.start for each in side) for side in (ours, theirs))


def _median_seconds(segments: Sequence[Segment]) -> float:
    return statistics.median(each.end - each.start for each in segments)

"""Times a known text by matching it with the words that a model heard."""

import itertools
from collections.abc import Sequence

from kasr.contracts import Normalization
from kasr.decoding.ctc.alignment import GUESS_SECONDS
from kasr.decoding.words import Transcript, Word, spread
from kasr.errors import DataError, UsageError
from kasr.io import console
from kasr.text import normalize, scripts
from kasr.text.normalization import TAG, describe_tags, dropped_tags


def matched_words(text: str, heard: Sequence[Word], rules: Normalization, seconds: float) -> Transcript:
    """Equal words are matched first, and then the letters between them. A word with no match gets a guessed time."""
    from rapidfuzz.distance import Levenshtein

    if tags := dropped_tags([text], rules):
        console.say(describe_tags(tags, "Only a model trained with text.normalize.tags=keep"))
        text = TAG.sub(" ", text)
    written = scripts.written_words(text := " ".join(text.split()))
    said, found = ([normalize(word, rules).replace(" ", "") for word in side] for side in (written, _texts(heard)))
    if not any(said):
        raise UsageError("The text cannot be aligned: it has no words. Give what the recording says.")
    timed: list[Word | None] = []
    after = 0
    for block in Levenshtein.opcodes(said, found).as_matching_blocks():
        between = slice(len(timed), block.a)
        timed += _by_letters(said[between], found[after : block.b], heard[after : block.b])
        timed += heard[block.b : (after := block.b + block.size)]
    if not any(timed):
        raise DataError("The text cannot be aligned: the model hears none of it. Give what the recording says.")

    words: list[Word] = []
    for unmatched, group in itertools.groupby(zip(written, timed, strict=True), lambda pair: pair[1] is None):
        texts, matches = zip(*group, strict=True)
        if not unmatched:
            words += (
                Word(word, each.start, each.end, each.confidence) for word, each in zip(texts, matches, strict=True)
            )
            continue
        following = next(filter(None, timed[len(words) :]), None)
        start = words[-1].end if words else 0.0
        end = following.start if following else seconds
        length = min(max(0.0, end - start), GUESS_SECONDS * len(texts))
        start = min(start, end) if words else end - length
        words += spread(texts, start, start + length, 0.0)
    return Transcript(text, tuple(words))


def _texts(words: Sequence[Word]) -> list[str]:
    return [each.word for each in words]


def _by_letters(said: Sequence[str], found: Sequence[str], heard: Sequence[Word]) -> list[Word | None]:
    """The span of each said word's letters among those that were found. Its confidence counts the equal ones."""
    from rapidfuzz.distance import Levenshtein

    owners = [index for index, word in enumerate(said) for _ in word]
    letters = [
        letter
        for word, each in zip(found, heard, strict=True)
        for letter in spread(word, each.start, each.end, each.confidence)
    ]
    matches: list[list[Word]] = [[] for _ in said]
    sureness = [0.0] * len(said)
    for span in Levenshtein.opcodes("".join(said), "".join(found)):
        for owner, letter in zip(
            owners[span.src_start : span.src_end], letters[span.dest_start : span.dest_end], strict=False
        ):
            matches[owner].append(letter)
            sureness[owner] += letter.confidence / len(said[owner]) if span.tag == "equal" else 0.0
    return [
        Word(word, own[0].start, own[-1].end, round(sure, 4)) if own else None
        for word, own, sure in zip(said, matches, sureness, strict=True)
    ]

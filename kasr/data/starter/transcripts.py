"""What a starter recipe needs to know of the transcripts: their language, alphabet, tokens and speed."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex

from kasr.data.checking import MAX_CHARACTERS_PER_SECOND
from kasr.errors import some_of
from kasr.recipe import choose
from kasr.recipe.objectives import Objective
from kasr.text import scripts

#: A vocabulary is closed if it has at most this many words, and at most this fraction of its tokens occur only once.
CLOSED_WORDS, CLOSED_SINGLETON_FRACTION = 500, 0.01
SUBWORDS_FROM_HOURS = 10
#: A model cannot learn a character from fewer examples than this.
RARE_BELOW = 5
CHARACTERS_SHOWN = 100
#: A punctuation mark is pointed out if it is used like a letter at least this often per row.
LETTER_USES_PER_ROW = 0.05
_OPENING, _CLOSING = regex.compile(r"(?<!\w)['\u2018](?=\w)"), regex.compile(r"(?<=\S)'(?!\w)")
#: An apostrophe at either end of a word; a mark for length, a glottal stop or a click that is attached to a letter.
_LIKELY_LETTER = regex.compile(
    r"(?<!\w)(?<mark>['\u2018:?!@])[\p{L}\p{M}]+|\p{L}[\p{L}\p{M}]*+(?:(?<mark>['\u2018:\xb7])(?!\w)|(?<mark>[?!@])\p{Ll}+)"
)
#: Words that are frequent in English prose, numbers or commands, and rare in related languages.
_ENGLISH = """
    the and to that it you he she they his her their with for this have has had not but be been are were from at
    by or what which when where who how would could should there then them your our about up out if can just
    one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty sixty hundred thousand
    yes please go left right down off open close turn play next back
"""
MIN_ENGLISH_FRACTION = 0.15  # In English prose, about 0.3 of the words are in the list.


def is_english(texts: Sequence[str]) -> bool:
    common, words = set(_ENGLISH.split()), [word for text in texts for word in text.split() if len(word) > 1]
    return sum(word in common for word in words) > MIN_ENGLISH_FRACTION * len(words)


def choose_tokens(texts: Sequence[str], hours: float) -> tuple[dict[str, Any], str]:
    """The `text` section, and the reason for it."""
    words = Counter(word for text in texts for word in text.split())
    singletons = sum(count == 1 for count in words.values())
    closed = len(words) <= CLOSED_WORDS and singletons <= CLOSED_SINGLETON_FRACTION * words.total()
    if closed and not scripts.is_unspaced(texts):
        return {"name": "word"}, f"The model can output only these {len(words)} words. `name: char` spells any word."
    size = 256 if hours < 500 else 1024
    if hours >= SUBWORDS_FROM_HOURS and len(set("".join(words))) <= size // 2:
        return {"name": "bpe", "size": size}, "There is enough text to learn subwords from."
    return {"name": "char"}, "Characters spell any word. Numbers should be written out as they are spoken."


def frame_rate_needed(text: dict[str, Any], texts: Sequence[str], seconds: np.ndarray) -> float:
    """The frames a second that leave every clip enough for its tokens, and most a margin for speeding up."""
    tokenizer = choose("tokenizers", text, "text").fit(texts)
    labels = [tokenizer.encode(each) or () for each in texts]
    usual = 1.3 * np.quantile(np.array([len(each) for each in labels]) / seconds, 0.98)
    needed = np.array([Objective().frames_needed(each) for each in labels]) / seconds
    highest = needed[needed <= MAX_CHARACTERS_PER_SECOND].max(initial=0)  # Faster rows are errors in the data.
    return float(max(usual, highest))


def about_alphabet(texts: Sequence[str]) -> str:
    """Lists the characters of normalised transcripts, so that a stray or a missing one shows before training."""
    counts = Counter(character for text in texts for character in text if character != " ")

    def shown(character: str) -> str:
        category = unicodedata.category(character)
        if category[0] in "CZ":
            return f"U+{ord(character):04X}"
        return f"\N{DOTTED CIRCLE}{character}" if category[0] == "M" else character

    lines = [f"Alphabet, {len(counts):,} characters: {some_of(map(shown, sorted(counts)), CHARACTERS_SHOWN, ' ')}"]
    if rare := [f"{shown(each)} ({counts[each]})" for each in sorted(counts) if counts[each] < RARE_BELOW]:
        lines.append(f"  Rare, so check them for typing errors: {some_of(rare, 20)}")
    return "\n".join(lines)


def about_marks(texts: Sequence[str]) -> str:
    """Points out punctuation that is removed from the texts as written, although it seems to be used as a letter."""
    examples: dict[str, list[str]] = {}
    for written in texts:
        text = written.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        quotes = len(_OPENING.findall(text)) == len(_CLOSING.findall(text))
        for match in _LIKELY_LETTER.finditer(text):
            if not (quotes and match["mark"] == "'"):
                examples.setdefault(match["mark"], []).append(match[0])
    likely = {mark: words[0] for mark, words in examples.items() if len(words) >= LETTER_USES_PER_ROW * len(texts)}
    if not likely:
        return ""
    return (
        f"Punctuation is removed, but {' and '.join(likely)} may be part of the spelling, "
        f"as in {' and '.join(likely.values())}. "
        f"If so, add this under text.normalize: keep: {json.dumps(''.join(likely), ensure_ascii=False)}"
    )

"""The one tidying of text that training targets and scoring references both go through."""

import functools
import re
import unicodedata

from kasr.contracts import Normalization
from kasr.text.tokenizer import WORD_START

_INVISIBLE = "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}\N{WORD JOINER}"
_ALWAYS = str.maketrans(WORD_START, " ", _INVISIBLE + "\N{LEFT-TO-RIGHT MARK}\N{RIGHT-TO-LEFT MARK}")
_LOOSE_APOSTROPHE = re.compile(r"(?<!\S)'+|'+(?!\S)")


@functools.cache
def _without_punctuation(character: str) -> str:
    if character in "'\N{RIGHT SINGLE QUOTATION MARK}":
        return "'"
    return " " if unicodedata.category(character).startswith("P") else character


def normalize(text: str, rules: Normalization) -> str:
    """`text` with single spaces. Removing punctuation keeps an apostrophe inside a word."""
    text = unicodedata.normalize(rules.form, text.translate(_ALWAYS))
    if rules.case != "keep":
        text = unicodedata.normalize(rules.form, text.lower() if rules.case == "lower" else text.upper())
    if rules.punctuation == "remove":
        text = _LOOSE_APOSTROPHE.sub(" ", "".join(map(_without_punctuation, text)))
    return " ".join(text.split())

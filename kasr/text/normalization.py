"""The text normalisation that both training targets and scoring references go through."""

import functools
import re
import unicodedata
from collections.abc import Iterable

import regex

from kasr.contracts import Normalization
from kasr.text.scripts import UNSPACED
from kasr.text.tokenizer import WORD_START

#: The tags that transcribers write for noises and unclear speech, and that language models use for sentence ends.
TAG = re.compile(r"(\[[^\[\]\s][^\[\]]{0,60}\]|\{[^{}\s][^{}]{0,60}\}|<[^<>\s\d=](?:[^<>]{0,59}[^<>\s])?>)")
_CURLY = "\N{RIGHT SINGLE QUOTATION MARK}"
_INVISIBLE = "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}\N{SOFT HYPHEN}\N{WORD JOINER}"
_ALWAYS = str.maketrans(WORD_START, " ", _INVISIBLE + "\N{LEFT-TO-RIGHT MARK}\N{RIGHT-TO-LEFT MARK}")
_TURKIC = ("tr", "tur", "az", "aze", "azj", "crh", "gag")
_DOTTED, _DOTLESS = "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "\N{LATIN SMALL LETTER DOTLESS I}"

# The marks that Unicode's word boundaries (UAX 29, rules 6 to 13) leave inside a word.
_LETTER, _HEBREW, _DIGIT = r"[\p{WB=ALetter}\p{WB=Hebrew_Letter}]", r"\p{WB=Hebrew_Letter}", r"\p{WB=Numeric}"
_INSIDE = "|".join(
    [
        rf"(?<={_LETTER}\p{{M}}*)[\p{{WB=MidLetter}}\p{{WB=MidNumLet}}'](?={_LETTER})",
        rf"(?<={_DIGIT})[\p{{WB=MidNum}}\p{{WB=MidNumLet}}'](?={_DIGIT})",
        r"(?<=[\p{L}\p{N}]\p{M}*)[\p{WB=ExtendNumLet}'](?=[\p{L}\p{N}])",
        rf'(?<={_HEBREW}\p{{M}}*)(?:"(?={_HEBREW})|\'(?={_HEBREW}))',
        rf"(?<=\p{{L}}\p{{M}}*){_LETTER}",
    ]
)
_ABBREVIATION_POINT = regex.compile(rf"(?<={_LETTER}\p{{M}}*)\.(?={_LETTER})")
_BEFORE_CLOSING_MARK = regex.compile(r"\0+(?=\p{P}+(?:[\s\0]|$))")
_BESIDE_UNSPACED = regex.compile(rf"(?<={UNSPACED}\p{{M}}*)\0+|\0+(?={UNSPACED})")


def normalize(text: str, rules: Normalization) -> str:
    """Normalises `text`, and separates its words by single spaces. docs/recipes.md has the rules."""
    if rules.version == 1:
        return _as_in_version_1(text, rules)
    parts = TAG.split(text.translate(_ALWAYS))
    parts[::2] = [_without_punctuation(_cased(part, rules), rules) for part in parts[::2]]
    parts[1::2] = [_cased(tag, rules) if rules.tags == "keep" else "\0" for tag in parts[1::2]]
    text = "".join(parts)
    if "\0" in text:  # NUL marks what was removed, which leaves a space only in scripts that have spaces.
        text = _BEFORE_CLOSING_MARK.sub("", text) if rules.keep else text
        text = (text if text.isascii() else _BESIDE_UNSPACED.sub("", text)).replace("\0", " ")
    return " ".join(text.split())


def dropped_tags(texts: Iterable[str], rules: Normalization) -> list[str]:
    """Every tag that `normalize` drops from the texts."""
    return [tag for text in texts for tag in TAG.findall(text)] if rules.version > 1 and rules.tags == "remove" else []


def describe_tags(tags: list[str], remedy: str) -> str:
    examples = ", ".join(list(dict.fromkeys(tags))[:3])
    return f"Dropped {len(tags):,} {'tags' if len(tags) > 1 else 'tag'} such as {examples}. {remedy} keeps them."


def _cased(text: str, rules: Normalization) -> str:
    if rules.case != "keep":
        text = unicodedata.normalize("NFKC" if "K" in rules.form else "NFC", text)
        turkic = re.split("[-_]", rules.language or "")[0].lower() in _TURKIC
        if rules.case == "upper":
            text = (text.replace("i", _DOTTED) if turkic else text).upper()
        else:
            # An i has its dot already, so the one that lowering a dotted capital adds is dropped.
            text = (text.replace("I", _DOTLESS) if turkic else text).lower().replace("i\N{COMBINING DOT ABOVE}", "i")
    return unicodedata.normalize(rules.form, text)


def _without_punctuation(text: str, rules: Normalization) -> str:
    if rules.punctuation == "keep":
        return text
    if _CURLY not in rules.keep:
        text = text.replace(_CURLY, "'")
    elif "'" not in rules.keep:
        text = text.replace("'", _CURLY)
    if "." in text and "." not in rules.keep:
        text = _ABBREVIATION_POINT.sub("", text)
    return _removable(rules.keep).sub("\0", text)


@functools.cache
def _removable(keep: str) -> regex.Pattern:
    return regex.compile(rf"(?=\p{{P}})(?!{'|'.join([*map(regex.escape, keep), _INSIDE])}).")


def _as_in_version_1(text: str, rules: Normalization) -> str:
    """The normalisation that models of kasr 0.1.0 were trained with, and so are still scored with."""
    text = unicodedata.normalize(rules.form, text.translate(_ALWAYS))
    if rules.case != "keep":
        text = unicodedata.normalize(rules.form, text.lower() if rules.case == "lower" else text.upper())
    if rules.punctuation == "remove":
        text = regex.sub(r"(?!')\p{P}", " ", text.replace(_CURLY, "'"))
        text = re.sub(r"(?<!\S)'+|'+(?!\S)", " ", text)
    return " ".join(text.split())

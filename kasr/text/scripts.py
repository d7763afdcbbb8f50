"""Words in any script. Where a script has no spaces, each character counts as a word."""

import unicodedata
from collections.abc import Iterable

import regex

#: Chinese, Japanese and Yi; and, as Unicode's line breaking class SA, Thai, Lao, Khmer, Myanmar and the Tai scripts.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Javanese}\p{Balinese}\p{lb=SA}\u30fc\uff70\u3006]"
_UNSPACED = regex.compile(UNSPACED)
_WORD = regex.compile(rf"(?={UNSPACED})\X|(?:(?!{UNSPACED})\S)+")
_NGRAM_WORD = regex.compile(rf"{UNSPACED}|(?:(?!{UNSPACED})\S)+")
_PUNCTUATION, _OPENING = regex.compile(r"\p{P}+"), regex.compile(r"[\p{Ps}\p{Pi}]")
_DIACRITIC = regex.compile(r"(?=\p{M})\p{Diacritic}")
_SPACE_BESIDE = regex.compile(rf"(?<={UNSPACED}\p{{M}}*) | (?={UNSPACED})")


def has_unspaced(text: str) -> bool:
    return not text.isascii() and _UNSPACED.search(text) is not None


def is_unspaced(texts: Iterable[str]) -> bool:
    """Whether most words of the texts are characters of scripts without spaces."""
    balance = 0
    for text in texts:
        found = words(text)
        balance += 2 * sum(map(has_unspaced, found)) - len(found) if has_unspaced(text) else -len(found)
    return balance > 0


def words(text: str) -> list[str]:
    """Splits text at spaces and, in a script without spaces, into graphemes: letters with their combining marks."""
    return _WORD.findall(text) if has_unspaced(text) else text.split()


def ngram_words(text: str) -> list[str]:
    """Like `words`, but with each combining mark separate, since beam search scores a letter before its marks."""
    return _NGRAM_WORD.findall(text) if has_unspaced(text) else text.split()


def graphemes(text: str) -> list[str]:
    """Splits text into letters with their combining marks."""
    return list(text) if text.isascii() else regex.findall(r"\X", text)


def without_diacritics(text: str) -> str:
    """Removes the combining marks that Unicode calls diacritics: accents, tones and points, but no vowel signs."""
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFD", text)
    bare = _DIACRITIC.sub("", decomposed)
    return text if bare == decomposed else unicodedata.normalize("NFC", bare)


def without_optional_spaces(text: str) -> str:
    """Removes the spaces next to a script without spaces, where they are only a matter of style."""
    return _SPACE_BESIDE.sub("", text) if has_unspaced(text) else text


def written_words(text: str) -> list[str]:
    """`words`, with punctuation kept beside the word that it opens or follows."""
    spans: list[list[int]] = []
    opening = None
    for match in _WORD.finditer(text):
        bare = _PUNCTUATION.fullmatch(match[0])
        if bare and (not spans or opening is not None or _OPENING.match(match[0])):
            opening = match.start() if opening is None else opening
        elif bare:
            spans[-1][1] = match.end()
        else:
            spans.append([match.start() if opening is None else opening, match.end()])
            opening = None
    if opening is not None:
        spans[-1:] = [[spans[-1][0] if spans else opening, len(text.rstrip())]]
    return [text[start:end] for start, end in spans]

"""Tokenizers that look symbols up in a list: characters, and whole words."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from kasr.contracts import Text
from kasr.text.tokenizer import WORD_START, Tokenizer, read_tokens


class _Lookup(Tokenizer):
    def __init__(self, tokens: Sequence[str], split: Callable[[str], Iterable[str]]) -> None:
        super().__init__(tokens)
        self._split = split
        self._ids = {token: index for index, token in enumerate(tokens)}

    def encode(self, text: str) -> list[int] | None:
        try:
            return [self._ids[symbol] for symbol in self._split(text)]
        except KeyError:
            return None


def _characters(text: str) -> Iterable[str]:
    return text.replace(" ", WORD_START)


def _words(text: str) -> Iterable[str]:
    return (WORD_START + word for word in text.split())


class Characters(Text):
    """One token a character: those of `alphabet`, or else all that the training text has."""

    alphabet: str | None = None

    def fit(self, texts: Sequence[str]) -> Tokenizer:
        if self.alphabet is None:
            symbols = "".join(sorted({character for text in texts for character in text}))
        else:
            symbols = unicodedata.normalize(self.normalize.form, self.alphabet)
        return _Lookup(list(dict.fromkeys([WORD_START, *"".join(symbols.split())])), _characters)

    def load(self, folder: Path) -> Tokenizer:
        return _Lookup(read_tokens(folder)[:-1], _characters)


class Words(Text):
    """One token a word of the training text. It learns fastest, but can say no other word."""

    def fit(self, texts: Sequence[str]) -> Tokenizer:
        return _Lookup(sorted({word for text in texts for word in _words(text)}), _words)

    def load(self, folder: Path) -> Tokenizer:
        return _Lookup(read_tokens(folder)[:-1], _words)

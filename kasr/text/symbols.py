"""Tokenizers that look symbols up in a list: characters, bytes and whole words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import regex
from pydantic import ValidationInfo, model_validator

from kasr.contracts import Normalization, Text
from kasr.errors import KasrError, UsageError
from kasr.io import storage
from kasr.recipe import absolute
from kasr.text.normalization import TAG
from kasr.text.tokenizer import BLANK, WORD_START, Tokenizer, read_tokens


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


class _Everything:
    def __contains__(self, character: object) -> bool:
        return character != "\0"


def _character_tokenizer(tokens: Sequence[str]) -> Tokenizer:
    """A tokenizer that splits text into characters, but keeps labels of several characters intact."""
    longer = sorted((token for token in tokens if len(token) > 1), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, longer), "."]), re.DOTALL)
    return _Lookup(tokens, lambda text: pattern.findall(text.replace(" ", WORD_START)))


def _words(text: str) -> Iterable[str]:
    return (WORD_START + word for word in text.split())


class Characters(Text):
    """One token per character: those of `alphabet`, or else all that the training text has.

    `alphabet` is a string, a list of labels, or the path of a `.txt` file, whose labels are then stored.
    """

    alphabet: str | tuple[str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_alphabet(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, dict):
            return values
        alphabet, rules = values.get("alphabet"), values.get("normalize", {})
        if isinstance(alphabet, str) and alphabet.lower().endswith(".txt"):
            try:
                labels = read_alphabet(Path(absolute(alphabet, info)))
            except KasrError as error:
                raise UsageError(f"text.alphabet: {error}") from error
            letters = "".join(labels)
            plain = len(letters) == len(labels) and not letters.lower().endswith(".txt")
            values = values | {"alphabet": (alphabet := letters if plain else labels)}
        stored = (info.context or {}).get("stored")
        if alphabet and not stored and isinstance(alphabet, str | list) and isinstance(rules, dict):
            values = values | {"normalize": rules_that_keep(list(map(str, alphabet))) | rules}
        return values

    def fit(self, texts: Sequence[str]) -> Tokenizer:
        labels: Iterable[str]
        if self.alphabet is None:
            labels = [" ", *sorted({character for text in texts for character in text})]
        elif isinstance(self.alphabet, str):
            labels = unicodedata.normalize(self.normalize.form, self.alphabet)
        else:
            labels = (unicodedata.normalize(self.normalize.form, label) for label in self.alphabet)
        tokens = list(dict.fromkeys(label.strip() or WORD_START for label in labels))
        return _character_tokenizer(tokens if WORD_START in tokens else [WORD_START, *tokens])

    def load(self, folder: Path) -> Tokenizer:
        return _character_tokenizer(read_tokens(folder)[:-1])


class Bytes(Text):
    """One token per UTF-8 byte, from 1 to 255, which spells any script with few classes."""

    def fit(self, texts: Sequence[str]) -> Tokenizer:
        def token(byte: int) -> str:
            return WORD_START if byte == ord(" ") else f"<0x{byte:02X}>"

        tokenizer = _Lookup([token(byte) for byte in range(1, 256)], lambda text: map(token, text.encode()))
        tokenizer.characters = _Everything()
        return tokenizer

    def load(self, folder: Path) -> Tokenizer:
        return self.fit([])


class Words(Text):
    """One token per word of the training text. It learns fastest, but can output no other word."""

    def fit(self, texts: Sequence[str]) -> Tokenizer:
        return _Lookup(sorted({word for text in texts for word in _words(text)}), _words)

    def load(self, folder: Path) -> Tokenizer:
        return _Lookup(read_tokens(folder)[:-1], _words)


def rules_that_keep(labels: Sequence[str]) -> dict[str, str]:
    """The normalisation under which every one of these labels can occur."""
    rules, letters = {}, "".join(labels)
    if letters != letters.lower():
        rules["case"] = "upper" if letters == letters.upper() else "keep"
    if any(map(TAG.fullmatch, labels)) or any({*pair} <= {*labels} for pair in ("[]", "<>", "{}")):
        rules["tags"] = "keep"
    if marks := regex.findall(r"\p{P}", "".join(label for label in labels if not TAG.fullmatch(label))):
        rules["keep"] = "".join(dict.fromkeys(marks))
    return rules


def from_tokens(tokens: Sequence[str], classes: int) -> tuple[Text, Tokenizer]:
    """The options and the tokenizer for a user's own list, in which a space or `▁` begins a word.

    If none has either, tokens of several characters are whole words.
    """
    listed = [str(token).replace(" ", WORD_START) for token in tokens]
    listed = listed[:-1] if listed[-1:] == [BLANK] else listed
    if len(listed) != classes - 1:
        raise UsageError(f"tokens: expected {classes - 1}, one for each class before the blank, found {len(listed)}.")
    counts = Counter(listed)
    if wrong := [token for token in counts if counts[token] > 1 or token.split() != [token]]:
        raise UsageError(f"tokens: {wrong[0]!r} is repeated or empty, or holds a tab or a line break.")
    plain = [token for token in listed if not TAG.fullmatch(token)]
    if WORD_START not in "".join(listed) and any(len(regex.findall(r"\X", token)) > 1 for token in plain):
        listed = [WORD_START + token for token in listed]
    rules = Normalization.model_validate(rules_that_keep([token.replace(WORD_START, "") for token in listed]))
    if all(token.startswith(WORD_START) and token != WORD_START for token in listed):
        return Words(name="word", normalize=rules), _Lookup(listed, _words)
    return Characters(name="char", normalize=rules), _character_tokenizer(listed)


def read_alphabet(path: Path) -> list[str]:
    """One label per line. `#` starts a comment, `\\#` is a hash, and a line of one space is the space."""
    labels: dict[str, int] = {}
    for number, line in enumerate(storage.read_text(path).split("\n"), 1):
        if not line or line.startswith("#"):
            continue
        label = line.strip().replace("\\#", "#") or " "
        if len(label.split()) > 1:
            raise KasrError(f"{path}:{number}: expected one label, found {line!r}. Give each a line of its own.")
        if label in labels and label != " ":
            raise KasrError(f"{path}:{number}: {label!r} is on line {labels[label]} already. Remove one of them.")
        labels.setdefault(label, number)
    if not labels:
        raise KasrError(f"{path}: there are no labels in it. Write one per line.")
    return list(labels)

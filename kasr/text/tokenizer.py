"""The base class of tokenizers. All kinds of token are decoded the same way, so devices need only one rule."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from kasr.io import storage
from kasr.io.lines import numbered_lines

WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
BLANK = "<blank>"
TOKENS_FILE = "tokens.txt"


class Tokenizer(ABC):
    """Maps text to ids below `blank_id`, which is the last class."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = [*tokens, BLANK]
        self.blank_id = len(tokens)
        self.characters: Container[str] = {" ", *"".join(tokens)}

    @abstractmethod
    def encode(self, text: str) -> list[int] | None:
        """The ids of normalised text, or None if the tokens cannot spell it."""

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(b"".join(token_bytes(self.tokens[index]) for index in ids).decode(errors="replace").split())

    def save(self, folder: Path) -> None:
        storage.write_text(folder / TOKENS_FILE, "".join(f"{token}\n" for token in self.tokens))


def token_bytes(token: str) -> bytes:
    """What a token adds to the text, in UTF-8. `<0x41>` is that one byte."""
    if re.fullmatch("<0x[0-9A-F]{2}>", token):
        return bytes.fromhex(token[3:5])
    return token.replace(WORD_START, " ").encode()


def read_tokens(folder: Path) -> list[str]:
    """Every token of `tokens.txt`, the blank included."""
    return [token for _, token in numbered_lines(folder / TOKENS_FILE, any_bytes=True)]


def has_whole_words(tokenizer: Tokenizer) -> bool:
    return all(token.startswith(WORD_START) for token in tokenizer.tokens[:-1])


def lacks_head(tokens: Sequence[str]) -> bool:
    """Whether these are the two classes of an imported encoder, whose head only holds a place."""
    return [*tokens[:-1]] == [WORD_START]

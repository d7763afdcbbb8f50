"""What all tokenizers share. Tokens of every kind become text the same way, so devices need one rule."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from kasr import storage

WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
BLANK = "<blank>"
TOKENS_FILE = "tokens.txt"


class Tokenizer(ABC):
    """Maps text to ids below `blank_id`, which is the last class."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = [*tokens, BLANK]
        self.blank_id = len(tokens)
        self.characters = {" ", *"".join(tokens)}

    @abstractmethod
    def encode(self, text: str) -> list[int] | None:
        """The ids of normalised text, or None if the tokens cannot spell it."""

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join("".join(self.tokens[index] for index in ids).replace(WORD_START, " ").split())

    def save(self, folder: Path) -> None:
        storage.write_text(folder / TOKENS_FILE, "".join(f"{token}\n" for token in self.tokens))


def read_tokens(folder: Path) -> list[str]:
    """Every token of `tokens.txt`, the blank included."""
    return storage.read_text(folder / TOKENS_FILE).removesuffix("\n").split("\n")

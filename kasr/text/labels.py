"""Tokens for isolated signs: each gloss is one class, whatever spaces it has."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from kasr.contracts import Normalization, Text
from kasr.text.tokenizer import Tokenizer, read_tokens


class LabelTokenizer(Tokenizer):
    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__(labels)
        self._ids = {label: index for index, label in enumerate(labels)}

    def encode(self, text: str, *_: Any) -> list[int]:
        """A gloss that it does not know has no tokens."""
        return [self._ids[text]] if text in self._ids else []

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.tokens[index] for index in ids)


class Labels(Text):
    takes: ClassVar[tuple[str, ...]] = ("features",)
    dropout_share: ClassVar[float] = 0.0

    normalize: Normalization = Field(
        default_factory=lambda: Normalization(case="keep", punctuation="keep", tags="keep")
    )

    def fit(self, texts: Sequence[str]) -> LabelTokenizer:
        return LabelTokenizer(sorted(set(texts)))

    def load(self, folder: Path) -> LabelTokenizer:
        return LabelTokenizer(read_tokens(folder)[:-1])

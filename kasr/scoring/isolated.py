"""Scores of isolated signs. A clip counts as one word, so the WER is 1 - top_1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kasr.scoring.scores import Scores, Utterance, commonest_confusions
from kasr.text import Tokenizer


@dataclass(frozen=True)
class Sign(Utterance):
    #: The right sign's place in the model's list, from 1. It is None for a sign that the model does not know.
    rank: int | None = None


def compare_signs(name: str, gloss: str, labels: Tokenizer, log_probs: np.ndarray, speaker: str | None) -> Sign:
    order, known = np.argsort(-log_probs, kind="stable").tolist(), labels.encode(gloss)
    rank, loss = (order.index(known[0]) + 1, -float(log_probs[known[0]])) if known else (None, None)
    wrong = int(rank != 1)
    return Sign(name, gloss, labels.tokens[order[0]], wrong, 0, 0, wrong, 1, 1, speaker, loss, 1, rank=rank)


@dataclass(frozen=True, repr=False)
class IsolatedScores(Scores):
    sides: ClassVar[tuple[str, str]] = ("signed", "seen")
    is_speech: ClassVar[bool] = False

    details: Sequence[Sign]

    def __repr__(self) -> str:
        return f"Scores(top_1={self.top_1:.4f}, top_5={self.top_5:.4f}, utterances={self.utterances})"

    def _top(self, count: int) -> float:
        return sum(each.rank is not None and each.rank <= count for each in self.details) / max(1, self.utterances)

    @property
    def top_1(self) -> float:
        return self._top(1)

    @property
    def top_5(self) -> float:
        return self._top(5)

    @property
    def confusions(self) -> dict[str, list[dict[str, Any]]]:
        return {"signs": commonest_confusions((each.reference, each.hypothesis) for each in self.details)}

    def metrics(self) -> dict[str, float | None]:
        return super().metrics() | {"top_1": self.top_1, "top_5": self.top_5}

    def to_json(self) -> dict[str, Any]:
        unknown = sum(each.rank is None for each in self.details)
        own = {"top_1": self.top_1, "top_5": self.top_5, "unknown_signs": unknown, "confusions": self.confusions}
        return super().to_json() | own

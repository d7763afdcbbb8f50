"""The encoder and decoder-step signatures of any runner, with the cache that goes from step to step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kasr.data import pad_rows
from kasr.data.signs.contracts import TAGS
from kasr.inference import Runner

Encoded = dict[str, np.ndarray]


def encode(runner: Runner, inputs: Sequence[np.ndarray], target: str) -> Encoded:
    """`inputs` are features [T, F] or tokens [T], and `target` is `gloss` or `text`."""
    padded, lengths = pad_rows(inputs)
    signature, name = ("encode_sign", "features") if padded.ndim == 3 else ("encode_text", "tokens")
    tags = np.full(len(inputs), TAGS[target], np.int32)
    return runner.call(signature, **{name: padded}, length=lengths, tag=tags)


class CachedDecoder:
    """A `Scorer`. The hypotheses of a sentence share one copy of its encoding."""

    def __init__(self, runner: Runner, encoded: Encoded, beam: int) -> None:
        self._runner, self._memory, self._lengths = runner, encoded["memory"], encoded["length"]
        self._tokens, self._position = np.zeros((len(self._lengths), beam), np.int32), 0
        self._cache = np.zeros((*self._tokens.shape, 1, self._memory.shape[2]), np.float32)
        #: The latest step's outputs. Its `attention` is [B, K, S].
        self.outputs: dict[str, np.ndarray] = {}

    def next_log_probs(self) -> np.ndarray:
        position = np.array([self._position], np.int32)
        self.outputs = self._runner.call(
            "step", tokens=self._tokens, position=position, cache=self._cache, memory=self._memory, length=self._lengths
        )
        return self.outputs["log_probs"]

    def advance(self, rows: np.ndarray, beams: np.ndarray, tokens: np.ndarray) -> None:
        chosen = rows[:, None], beams
        past, entry = self._cache[chosen][:, :, : self._position], self.outputs["entry"][chosen][:, :, None]
        self._cache = np.concatenate([past, entry], 2)
        if len(rows) < len(self._lengths):
            self._memory, self._lengths = self._memory[rows], self._lengths[rows]
        self._tokens, self._position = tokens.astype(np.int32), self._position + 1


@dataclass(frozen=True)
class TeacherForced:
    """For each token of a given sentence: the `log_probs` [U, V] before it, and `attention` [U, S] without the tag."""

    tokens: Sequence[int]
    log_probs: np.ndarray
    attention: np.ndarray

    @property
    def own_log_probs(self) -> np.ndarray:
        return self.log_probs[np.arange(len(self.tokens)), list(self.tokens)]


def teacher_force(runner: Runner, encoded: Encoded, sentences: Sequence[Sequence[int]]) -> list[TeacherForced]:
    """Steps the decoder through given tokens."""
    decoder, active = CachedDecoder(runner, encoded, 1), list(range(len(sentences)))
    steps: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in sentences]
    for position in range(max(map(len, sentences))):
        log_probs, attention = decoder.next_log_probs(), decoder.outputs["attention"]
        for row, index in enumerate(active):
            steps[index].append((log_probs[row, 0], attention[row, 0, 1 : encoded["length"][index]]))
        rows = [row for row, index in enumerate(active) if position + 1 < len(sentences[index])]
        if active := [active[row] for row in rows]:
            tokens = np.array([[sentences[index][position]] for index in active])
            decoder.advance(np.array(rows), np.zeros_like(tokens), tokens)
    return [
        TeacherForced(tokens, *map(np.stack, zip(*own, strict=True)))
        for tokens, own in zip(sentences, steps, strict=True)
    ]

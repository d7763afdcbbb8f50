"""Recognises a spoken state with any kasr speech model or export."""

import hashlib
import os
from dataclasses import dataclass

import numpy as np

import kasr
from kasr.errors import UsageError
from kasr.inference import Recognizer
from kasr_plugins.spoken_lake.recipe import GUESS, SAMPLE_RATE
from kasr_plugins.spoken_lake.recordings import digits_in


@dataclass(frozen=True)
class Hearing:
    """A transcript and the state that it names. If the `text` was not `valid`, `state` is a random one."""

    text: str
    state: int
    valid: bool


def _recognizer(model: Recognizer | str | os.PathLike[str]) -> Recognizer:
    loaded = kasr.load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(loaded, Recognizer):
        raise UsageError(f"{model}: this model does not take audio. Name a speech recogniser.")
    return loaded


class StateRecognizer:
    """Reads a transcript as a number below `states`. With "guess" as the model, it picks a state at random."""

    def __init__(self, model: Recognizer | str | os.PathLike[str], states: int = 16) -> None:
        self.model = None if model == GUESS else _recognizer(model)
        self.states = states
        self.sample_rate = self.model.sample_rate if self.model else SAMPLE_RATE
        #: The number of utterances that it has transcribed, and the number of those that named no state.
        self.hearings = self.invalid = 0
        self._texts: dict[tuple[bytes, int], str] = {}

    def hear(self, samples: np.ndarray, sample_rate: int, rng: np.random.Generator) -> Hearing:
        guess = int(rng.integers(self.states))
        text = self._transcribe(self.model, samples, sample_rate) if self.model else f"{guess:02}"
        digits = digits_in(text)
        valid = bool(digits) and int(digits) < self.states
        self.hearings += 1
        self.invalid += not valid
        return Hearing(text, int(digits) if valid else guess, valid)

    def _transcribe(self, model: Recognizer, samples: np.ndarray, sample_rate: int) -> str:
        """A lake plays the same recordings again and again, so each is transcribed once."""
        key = hashlib.sha256(samples.tobytes()).digest(), sample_rate
        if key not in self._texts:
            self._texts[key] = model.transcribe(samples, sample_rate).text
        return self._texts[key]

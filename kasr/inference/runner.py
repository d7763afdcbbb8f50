"""The boundary between decoding and whatever executes the network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np


class Runner(ABC):
    """Calls a network's named signatures: arrays in, arrays out."""

    @abstractmethod
    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """`transcribe` takes `samples` [1, N] and gives `log_probs` [1, T, V]."""

    def log_probs(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[T, V] for each clip [N]. A runner that can take a batch does so instead."""
        return [self.call("transcribe", samples=clip[None])["log_probs"][0] for clip in clips]

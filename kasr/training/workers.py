"""What the workers of a run tell each other besides gradients. With one worker, none of it costs anything.

The chief alone evaluates, decides and writes. The others take its state when `fit` begins, and its decisions
after each step, so they need not see the run's folder and cannot drift from it.
"""

import hashlib

import numpy as np

from kasr.errors import UsageError, some_of
from kasr.io.storage import Arrays
from kasr.recipe.cluster import Cluster
from kasr.training.devices import Devices

WORDS_PER_MESSAGE = 1 << 23


class Workers:
    """Every worker must make the same calls in the same order."""

    def __init__(self, devices: Devices, cluster: Cluster) -> None:
        self._devices, self.cluster = devices, cluster
        self.many, self.is_chief = cluster.size > 1, cluster.is_chief

    def gather(self, *values: float) -> np.ndarray:
        """Every worker's values, as float64 [workers, values]."""
        rows = np.zeros((self.cluster.size, len(values)))
        rows[self.cluster.index] = values
        return self._merged(rows)

    def from_chief(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """An exact copy of the chief's arrays. Every worker must pass the same names, shapes and types."""
        packed = np.frombuffer(b"".join(array.tobytes() for array in arrays.values()), np.uint8)
        packed = self._merged(packed if self.is_chief else np.zeros_like(packed))
        parts = np.split(packed, np.cumsum([array.nbytes for array in arrays.values()])[:-1])
        pairs = zip(arrays.items(), parts, strict=True)
        return {name: np.frombuffer(part.tobytes(), like.dtype).reshape(like.shape) for (name, like), part in pairs}

    def require_same(self, **texts: str) -> None:
        digests = self.gather(*(int(hashlib.sha256(text.encode()).hexdigest()[:12], 16) for text in texts.values()))
        for what, column in zip(texts, digests.T, strict=True):
            if others := [self.cluster.addresses[index] for index in np.flatnonzero(column != column[0])]:
                raise UsageError(
                    f"The {what} at {some_of(others)} is not the chief's. Give every worker the same recipe and data."
                )

    def _merged(self, array: np.ndarray) -> np.ndarray:
        """Each byte is set by one worker at most, so adding them up as integers is exact."""
        if not self.many:
            return array
        words = np.frombuffer(array.tobytes() + bytes(-array.nbytes % 8), np.int64)
        with self._devices.explaining_errors():
            parts = np.split(words, range(WORDS_PER_MESSAGE, len(words), WORDS_PER_MESSAGE))
            merged = b"".join(self._devices.sum_over_workers(part).tobytes() for part in parts)
        return np.frombuffer(merged[: array.nbytes], array.dtype).reshape(array.shape)

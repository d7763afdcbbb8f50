"""What the workers of a run tell each other besides gradients. With one worker, none of it costs anything.

The chief alone evaluates, decides and writes. The others take its state when `fit` begins, and its decisions
after each step, so they need not see the run's folder and cannot drift from it.
"""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from kasr.cluster import Cluster
from kasr.contracts import Tensor
from kasr.errors import KasrError, UsageError, some_of
from kasr.storage import Arrays

WORDS_A_MESSAGE = 1 << 23
_LOST = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.DeadlineExceededError)


class Workers:
    """Every worker must make the same calls in the same order."""

    def __init__(self, strategy: Any, cluster: Cluster) -> None:
        self.strategy, self.cluster = strategy, cluster
        self.many, self.is_chief = cluster.size > 1, cluster.is_chief
        count = len(strategy.extended.worker_devices)
        #: The numbers of the replicas on this machine.
        self.replicas = range(cluster.index * count, (cluster.index + 1) * count)
        self._sum = tf.function(self._add_up, autograph=False)

    def gather(self, *values: float) -> np.ndarray:
        """[workers, values], in float64."""
        rows = np.zeros((self.cluster.size, len(values)))
        rows[self.cluster.index] = values
        return self._merged(rows)

    def from_chief(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """The chief's arrays, to the bit. Every worker's have the same names, shapes and types."""
        packed = np.frombuffer(b"".join(array.tobytes() for array in arrays.values()), np.uint8)
        packed = self._merged(packed if self.is_chief else np.zeros_like(packed))
        parts = np.split(packed, np.cumsum([array.nbytes for array in arrays.values()])[:-1])
        pairs = zip(arrays.items(), parts, strict=True)
        return {name: np.frombuffer(part.tobytes(), like.dtype).reshape(like.shape) for (name, like), part in pairs}

    def require_same(self, **texts: str) -> None:
        marks = self.gather(*(int(hashlib.sha256(text.encode()).hexdigest()[:12], 16) for text in texts.values()))
        for what, column in zip(texts, marks.T, strict=True):
            if odd := [self.cluster.addresses[index] for index in np.flatnonzero(column != column[0])]:
                raise UsageError(
                    f"The {what} at {some_of(odd)} is not the chief's. Give every worker the same recipe and data."
                )

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Explains TensorFlow's error when a worker has gone."""
        try:
            yield
        except _LOST as error:
            if not self.many:
                raise
            raise KasrError(
                "Another worker has failed or cannot be reached, so this one stops too; its log has the cause. "
                "Start all the workers again with the same command to resume from the last checkpoint."
            ) from error

    def _merged(self, array: np.ndarray) -> np.ndarray:
        """Each byte is set by one worker at most, so adding them up as integers is exact."""
        if not self.many:
            return array
        words = np.frombuffer(array.tobytes() + bytes(-array.nbytes % 8), np.int64)
        with self.watching():
            parts = np.split(words, range(WORDS_A_MESSAGE, len(words), WORDS_A_MESSAGE))
            merged = b"".join(self._sum(tf.constant(part)).numpy().tobytes() for part in parts)
        return np.frombuffer(merged[: array.nbytes], array.dtype).reshape(array.shape)

    def _add_up(self, words: Tensor) -> Tensor:
        def share(context: Any) -> Tensor:
            return words if context.replica_id_in_sync_group == self.replicas[0] else tf.zeros_like(words)

        return self.strategy.reduce("SUM", self.strategy.experimental_distribute_values_from_function(share), None)

"""What layers need from the training step that they run in: seeds, and a place for updates to wait."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor

_current = threading.local()  # Each replica is traced in a thread of its own.


class StepScope:
    """One replica's forward pass. `seed` is int64 [2], or None for a pass in which dropout drops nothing."""

    def __init__(self, seed: Tensor) -> None:
        self.updates: list[tuple[Any, Tensor]] = []
        self.seed = seed
        self._draws = 0

    def next_seed(self) -> Tensor:
        self._draws += 1
        return self.seed + tf.constant([self._draws << 32, 0], tf.int64)


@contextlib.contextmanager
def step_scope(seed: Tensor) -> Iterator[StepScope]:
    _current.scope = StepScope(seed)
    try:
        yield _current.scope
    finally:
        _current.scope = None


def uniform(shape: Tensor) -> Tensor:
    """Numbers in [0, 1): in a training step, a function of the step's seed and the order of calls."""
    if scope := getattr(_current, "scope", None):
        if scope.seed is None:
            return tf.fill(shape, 1 - 2.0**-24)
        return tf.random.stateless_uniform(shape, scope.next_seed(), alg="philox")
    return tf.random.uniform(shape)


def update(variable: Any, value: Tensor) -> None:
    """Sets a non-trainable weight: in a training step, only once the step is accepted."""
    if scope := getattr(_current, "scope", None):
        scope.updates.append((variable, tf.stop_gradient(value)))
    else:
        variable.assign(value)


def sum_over_replicas(x: Tensor) -> Tensor:
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return x
    return context.all_reduce(tf.distribute.ReduceOp.SUM, x)

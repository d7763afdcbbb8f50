"""What layers need from the training step that they run in: seeds, and a place for updates to wait."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor

_ROW = 4093  # A prime, so that the rows line up with no axis of a tensor.
_current = threading.local()  # Each replica is traced in a thread of its own.


class StepScope:
    """One replica's forward pass. `seed` is int64 [2], or None for a pass in which dropout drops nothing."""

    def __init__(self, seed: Tensor, traces: dict[Any, Any] | None = None, recompute: bool = False) -> None:
        self.updates: list[tuple[Any, Tensor]] = []
        self.seed, self.recompute = seed, recompute
        #: The functions that `shared` has traced. The replicas of a step have the same.
        self.traces = {} if traces is None else traces
        self._draws = 0

    def next_seed(self) -> Tensor:
        self._draws += 1
        return self.seed + tf.constant([self._draws << 32, 0], tf.int64)

    def fork(self) -> Tensor:
        """The seed for a scope inside this one, whose draws meet no others."""
        self._draws += 1
        return self.seed + tf.constant([self._draws << 46, 0], tf.int64)


def current() -> StepScope | None:
    return getattr(_current, "scope", None)


@contextlib.contextmanager
def step_scope(seed: Tensor, traces: dict[Any, Any] | None = None, recompute: bool = False) -> Iterator[StepScope]:
    outer, _current.scope = current(), StepScope(seed, traces, recompute)
    try:
        yield _current.scope
    finally:
        _current.scope = outer


def chance(shape: Tensor, probability: float) -> Tensor:
    """Booleans, each true with that probability: in a training step, a function of its seed and the order of calls."""
    scope = current()
    if scope is None:
        return tf.random.uniform(shape) < probability
    if scope.seed is None:
        return tf.ones(shape, tf.bool)
    draws = _draws(tf.reduce_prod(shape), scope.next_seed())
    return tf.reshape(draws <= max(0, round(probability * 2**16) - 1) - 2**15, shape)


def _draws(count: Tensor, seed: Tensor) -> Tensor:
    """Uniform int16 [count]. Philox would be most of dropout's cost, so it makes one row of words, and odd factors.

    An odd factor permutes the words' values, so each row of the product is as random as that one. Two rows are
    correlated only where their factors happen to have a simple ratio, which is too rare to matter to dropout.
    """
    rows = count // (2 * _ROW) + 1
    words = tf.bitcast(tf.random.stateless_uniform([_ROW + rows], seed, None, None, tf.int32, alg="philox"), tf.uint32)
    row, factors = tf.split(words, [_ROW, -1])
    product = tf.expand_dims(tf.bitwise.bitwise_or(factors, 1), 1) * row
    return tf.reshape(tf.bitcast(product, tf.int16), [-1])[:count]


def update(variable: Any, value: Tensor) -> None:
    """Sets a non-trainable weight: in a training step, only once the step is accepted."""
    if scope := current():
        scope.updates.append((variable, tf.stop_gradient(value)))
    else:
        variable.assign(value)


def sum_over_replicas(x: Tensor) -> Tensor:
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return x
    return context.all_reduce(tf.distribute.ReduceOp.SUM, x)

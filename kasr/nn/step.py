"""What layers need from the training step that they run in: seeds, and a list of deferred weight updates."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from kasr.contracts import Tensor

_current = threading.local()  # Each replica is traced in a thread of its own.


class StepScope:
    """One replica's forward pass. `seed` is int32 [2], or None for a pass in which dropout drops nothing."""

    def __init__(self, seed: Tensor, traces: dict[Any, Any] | None, recompute: bool, halves: bool) -> None:
        self.updates: list[tuple[Any, Tensor]] = []
        self.seed, self.recompute, self.halves = seed, recompute, halves
        #: The functions that `shared` has traced. All the replicas of a step share them.
        self.traces = {} if traces is None else traces
        self._draws = 0

    def next_seed(self) -> Tensor:
        self._draws += 1
        return self._offset_seed(self._draws)

    def fork(self) -> Tensor:
        """The seed for a scope inside this one, whose random draws overlap with no others."""
        self._draws += 1
        return self._offset_seed(self._draws << 14)

    def _offset_seed(self, count: int) -> Tensor:
        """An odd stride visits every seed once, and keeps the draws of runs with neighbouring seeds apart."""
        return ops.cast(self.seed, "int32") + np.array([count * 0x9E3779B1 % 2**32, 0], np.uint32).view(np.int32)


def current() -> StepScope | None:
    return getattr(_current, "scope", None)


@contextlib.contextmanager
def step_scope(
    seed: Tensor, traces: dict[Any, Any] | None = None, recompute: bool = False, halves: bool = False
) -> Iterator[StepScope]:
    outer, _current.scope = current(), StepScope(seed, traces, recompute, halves)
    try:
        yield _current.scope
    finally:
        _current.scope = outer


def update(variable: Any, value: Tensor) -> None:
    """Sets a non-trainable weight, to the same value on every replica: in a step, only once the step is accepted."""
    if scope := current():
        scope.updates.append((variable, ops.stop_gradient(value)))
    else:
        variable.assign(value)

"""What layers need from the training step that they run in: seeds, and a place for updates to wait."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from keras import ops

from kasr.contracts import Tensor
from kasr.nn import backend

_current = threading.local()  # Each replica is traced in a thread of its own.


class StepScope:
    """One replica's forward pass. `seed` is two integers, or None for a pass in which dropout drops nothing."""

    def __init__(self, seed: Tensor, traces: dict[Any, Any] | None = None, recompute: bool = False) -> None:
        self.updates: list[tuple[Any, Tensor]] = []
        self.seed, self.recompute = seed, recompute
        #: The functions that `shared` has traced. The replicas of a step have the same.
        self.traces = {} if traces is None else traces
        self._draws = 0

    def next_seed(self) -> Tensor:
        self._draws += 1
        return backend.offset_seed(self.seed, self._draws)

    def fork(self) -> Tensor:
        """The seed for a scope inside this one, whose draws meet no others."""
        self._draws += 1
        return backend.offset_seed(self.seed, self._draws << 14)


def current() -> StepScope | None:
    return getattr(_current, "scope", None)


@contextlib.contextmanager
def step_scope(seed: Tensor, traces: dict[Any, Any] | None = None, recompute: bool = False) -> Iterator[StepScope]:
    outer, _current.scope = current(), StepScope(seed, traces, recompute)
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

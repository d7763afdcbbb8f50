"""Inner values that an export can give beside the log-probabilities."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from kasr.contracts import Tensor

_exposed: ContextVar[dict[str, Tensor] | None] = ContextVar("exposed", default=None)


def expose(name: str, x: Tensor) -> Tensor:
    """Returns x, which has a row for each output frame, and offers it under one of `Model.activations`."""
    if (exposed := _exposed.get()) is not None:
        exposed[name] = x
    return x


@contextlib.contextmanager
def collected() -> Iterator[dict[str, Tensor]]:
    exposed: dict[str, Tensor] = {}
    token = _exposed.set(exposed)
    try:
        yield exposed
    finally:
        _exposed.reset(token)

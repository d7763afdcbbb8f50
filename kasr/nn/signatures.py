"""Signatures, the functions that a network offers to runners and exports; and the runner that calls them in Keras."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np

from kasr.contracts import Tensor
from kasr.inference import Runner, Specs
from kasr.nn import backend

Tensors = dict[str, Tensor]
Signature = tuple[Callable[..., Tensors], list[keras.KerasTensor]]
_exposed: ContextVar[dict[str, Tensor] | None] = ContextVar("exposed", default=None)


def spec(name: str, *shape: int | None, dtype: str = "float32") -> Any:
    """An input of a signature. An axis of None may have any size."""
    return keras.KerasTensor(shape, dtype, name=name)


def describe(tensor: Any) -> dict[str, Any]:
    return {"dtype": keras.backend.standardize_dtype(tensor.dtype), "shape": list(tensor.shape)}


def pad_to_bucket(array: np.ndarray, least: Mapping[int, int], factor: int = 2) -> np.ndarray:
    """Where a new shape costs a compilation, pads each axis in `least` to that size times a power of `factor`."""
    if not backend.STATIC_SHAPES:
        return array
    padding = [(0, 0)] * array.ndim
    for axis, size in least.items():
        while size < array.shape[axis]:
            size *= factor
        padding[axis] = (0, size - array.shape[axis])
    return np.pad(array, padding)


def expose(name: str, x: Tensor) -> Tensor:
    """Returns x, which has a row for each output frame, and offers it under one of `Model.activations`."""
    if (exposed := _exposed.get()) is not None:
        exposed[name] = x
    return x


@contextlib.contextmanager
def collecting_activations() -> Iterator[dict[str, Tensor]]:
    exposed: dict[str, Tensor] = {}
    token = _exposed.set(exposed)
    try:
        yield exposed
    finally:
        _exposed.reset(token)


class SignatureRunner(Runner):
    """Runs a Keras network's signatures. Each is traced when it is first called."""

    def __init__(self, network: Any, signatures: Callable[[], Mapping[str, Signature]]) -> None:
        self.network, self._list_signatures = network, signatures

    @functools.cached_property
    def _signatures(self) -> dict[str, Signature]:
        with backend.BUILDING:
            return {
                name: (backend.compiled(function, inputs, [self.network]), inputs)
                for name, (function, inputs) in self._list_signatures().items()
            }

    def inputs(self, signature: str) -> Specs | None:
        if signature not in self._signatures:
            return None
        return {spec.name: describe(spec) for spec in self._signatures[signature][1]}

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        function, specs = self._signatures[signature]
        return function(*(inputs[spec.name] for spec in specs))

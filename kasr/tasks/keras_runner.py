"""Runs a network's signatures in Keras."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kasr.inference.runner import Runner, Specs
from kasr.nn import backend
from kasr.nn.signatures import Signature, describe


class SignatureRunner(Runner):
    """Each signature is traced when it is first called."""

    def __init__(self, network: Any, signatures: Callable[[], Mapping[str, Signature]]) -> None:
        self._network, self._list_signatures = network, signatures

    @functools.cached_property
    def _signatures(self) -> dict[str, Signature]:
        with backend.BUILDING:
            return {
                name: (backend.compiled(function, inputs, [self._network]), inputs)
                for name, (function, inputs) in self._list_signatures().items()
            }

    def inputs(self, signature: str) -> Specs | None:
        if signature not in self._signatures:
            return None
        return {spec.name: describe(spec) for spec in self._signatures[signature][1]}

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        function, specs = self._signatures[signature]
        return function(*(inputs[spec.name] for spec in specs))


def with_few_shapes(array: np.ndarray, least: Mapping[int, int], factor: int = 2) -> np.ndarray:
    """Where a new shape costs a compilation, adds zeros to these axes, up to their least size times a power."""
    if not backend.STATIC_SHAPES:
        return array
    padding = [(0, 0)] * array.ndim
    for axis, size in least.items():
        while size < array.shape[axis]:
            size *= factor
        padding[axis] = (0, size - array.shape[axis])
    return np.pad(array, padding)

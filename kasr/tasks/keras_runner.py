"""Runs a network's signatures in TensorFlow."""

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import numpy as np
import tensorflow as tf

from kasr.inference.runner import Runner, Specs
from kasr.nn.signatures import Signature, describe

#: Keras builds layers under one global policy and stack of names, and a layer keeps state while it is traced.
BUILDING = threading.RLock()


class SignatureRunner(Runner):
    """Each signature is traced when it is first called."""

    def __init__(self, signatures: Callable[[], Mapping[str, Signature]]) -> None:
        self._list_signatures = signatures

    @functools.cached_property
    def _signatures(self) -> dict[str, Signature]:
        with BUILDING:
            return {
                name: (tf.function(function, input_signature=inputs, autograph=False), inputs)
                for name, (function, inputs) in self._list_signatures().items()
            }

    def inputs(self, signature: str) -> Specs | None:
        if signature not in self._signatures:
            return None
        return {spec.name: describe(spec) for spec in self._signatures[signature][1]}

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        function, specs = self._signatures[signature]
        return {
            name: tensor.numpy() for name, tensor in traced(function)(*(inputs[spec.name] for spec in specs)).items()
        }


def traced(function: Any) -> Any:
    """The `tf.function`, once one thread alone has traced it."""
    with BUILDING:
        if not function.experimental_get_tracing_count():
            function.get_concrete_function()
    return function

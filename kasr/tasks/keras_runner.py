"""Runs a network's signatures in TensorFlow."""

import functools
from collections.abc import Callable, Mapping

import kasr.nn.backend  # noqa: F401  # isort: skip
import numpy as np
import tensorflow as tf

from kasr.inference.runner import Runner, Specs
from kasr.nn.signatures import Signature, describe


class SignatureRunner(Runner):
    """Each signature is traced when it is first called."""

    def __init__(self, signatures: Callable[[], Mapping[str, Signature]]) -> None:
        self._list_signatures = signatures

    @functools.cached_property
    def _signatures(self) -> dict[str, Signature]:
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
        return {name: tensor.numpy() for name, tensor in function(*(inputs[spec.name] for spec in specs)).items()}

"""A network's signatures as a TensorFlow SavedModel, which the other formats are converted from."""

from collections.abc import Mapping
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import keras
import tensorflow as tf

from kasr.nn.backend.tensorflow import as_function
from kasr.nn.signatures import Signature, describe


def trace(signature: Signature) -> tuple[Any, dict[str, Any]]:
    """The signature as a `tf.function`, and its inputs and outputs as `kasr.json` lists them."""
    function, inputs = signature
    traced = as_function(function, inputs)
    outputs = traced.get_concrete_function().structured_outputs
    return traced, {
        "inputs": {spec.name: describe(spec) for spec in inputs},
        "outputs": {name: describe(tensor) for name, tensor in outputs.items()},
    }


def write_archive(network: Any, signatures: Mapping[str, Signature], folder: str) -> dict[str, Any]:
    """Returns the inputs and outputs of each signature."""
    archive, described = keras.export.ExportArchive(), {}
    archive.track(network)
    for name, signature in signatures.items():
        traced, described[name] = trace(signature)
        archive.add_endpoint(name, traced)
    archive.write_out(folder, tf.saved_model.SaveOptions(experimental_custom_gradients=False), verbose=False)
    return described

"""Converts a network's signatures with TensorFlow: to a SavedModel, and from that to a TFLite flatbuffer."""

import re
import tempfile
from collections.abc import Mapping
from typing import Any

import flatbuffers
import keras
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from kasr.errors import ExportError, some_of
from kasr.exporting.large_models import LargeMatrices, fill_tflite
from kasr.exporting.shapes import concatenate_shapes
from kasr.io import console
from kasr.nn import Signature
from kasr.nn.backend.tensorflow import as_function, traced_for
from kasr.nn.signatures import describe

#: More than the graph takes in a file. A builder that runs out of room copies all that it holds.
_BYTES_PER_TENSOR = 4000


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
    """Returns the inputs and outputs of each signature. With no `network`, only the weights in use are written."""
    archive, described = keras.export.ExportArchive(), {}
    if network is not None:
        archive.track(network)
    for name, signature in signatures.items():
        traced, described[name] = trace(signature)
        archive.add_endpoint(name, traced)
    archive.write_out(folder, tf.saved_model.SaveOptions(experimental_custom_gradients=False), verbose=False)
    return described


def convert(network: Any, signatures: dict[str, Any], int8: bool) -> tuple[bytes | memoryview, dict[str, Any]]:
    """The flatbuffer, and the inputs and outputs of its signatures. `int8` quantises the weights."""
    large = LargeMatrices(network, signatures, int8, transposed=True)
    with tempfile.TemporaryDirectory() as scratch, console.silenced(), traced_for("litert"):
        skeletons = {name: large.as_inputs(signature) for name, signature in signatures.items()}
        described = write_archive(None if large.arrays else network, skeletons, scratch)
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch, signature_keys=list(signatures))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if int8:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        try:
            content = converter.convert()
        except Exception as error:  # The converter's own exception is not public.
            raise ExportError(_explain(str(error))) from error
    concatenate_shapes(model := schema.ModelT.InitFromPackedBuf(content))
    fill_tflite(model, large.arrays, int8)
    weights = sum(each.data.size for each in model.buffers if each.data is not None)
    room = weights + _BYTES_PER_TENSOR * sum(len(graph.tensors) for graph in model.subgraphs)
    builder = flatbuffers.Builder(min(room, flatbuffers.Builder.MAX_BUFFER_SIZE))
    builder.Finish(model.Pack(builder), b"TFL3")
    signatures = {name: large.without_inputs(each) for name, each in described.items()}
    return memoryview(builder.Bytes)[builder.Head() :], signatures


def _explain(message: str) -> str:
    """Names the operations that TFLite lacks, and the layers that use them."""
    culprits: dict[str, None] = {}
    for line in message.splitlines():
        if operation := re.search(r"'tf\.(\w+)' op is neither a custom op nor a flex op", line):
            scope = re.search(r'"([\w/]+)/\w+(@\w+)?"', line)
            layer = re.sub(r"_1(?=/|$)", "", scope[1]).removeprefix("network/") if scope else "an unnamed layer"
            culprits[f"{operation[1]} in {layer}"] = None
    if culprits:
        return (
            f"TFLite has no built-in operation for {some_of(culprits)}. Devices would need the Flex "
            "delegate for that, so rewrite the layer with other operations."
        )
    return f"The TFLite converter failed: {message.strip().splitlines()[0][:300]} --verbose shows its log."

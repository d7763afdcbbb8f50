"""Keras to a TFLite flatbuffer."""

import re
import tempfile
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import tensorflow as tf

from kasr.errors import ExportError, some_of
from kasr.exporting.archive import write_archive
from kasr.io import console
from kasr.nn.backend.tensorflow import traced_for


def convert(network: Any, signatures: dict[str, Any], int8: bool) -> tuple[bytes, dict[str, Any]]:
    """The flatbuffer, and the inputs and outputs of its signatures. `int8` quantises the weights."""
    with tempfile.TemporaryDirectory() as scratch, console.silenced(), traced_for("litert"):
        described = write_archive(network, signatures, scratch)
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch, signature_keys=list(signatures))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if int8:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        try:
            return converter.convert(), described
        except Exception as error:  # The converter's own exception is not public.
            raise ExportError(_explain(str(error))) from error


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

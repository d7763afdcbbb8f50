"""The graph that Coqui's client expects: features for one window, and the network over a fixed chunk."""

import struct
import tempfile
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import numpy as np
import tensorflow as tf

from kasr import console
from kasr.contracts import Tensor
from kasr.exporting.archive import write_archive
from kasr.nn.activations import collected
from kasr.text import token_bytes
from kasr_plugins.deepspeech.coqui_export import Coqui
from kasr_plugins.deepspeech.flatbuffer import for_client

GRAPH_VERSION = 6


def convert(model: Any, export: Coqui) -> tuple[bytes, dict[str, Any]]:
    """The flatbuffer, and its inputs and outputs."""
    network, features = model.network, model.network.features_options
    front_end, inner, steps = network.front_end, network.model, network.model_options.chunk_inputs(export.chunk_frames)

    def main(windows: Tensor, c: Tensor, h: Tensor, samples: Tensor) -> dict[str, Tensor]:
        with collected() as exposed:
            outputs = []
            # Unrolled, since the client picks the operations to run by walking back from an output.
            for gates in tf.unstack(inner.gates(inner.below(tf.reshape(windows, (1, steps, -1)))), axis=1):
                h, c = inner.cell(gates, h, c)
                outputs.append(h)
            probabilities = tf.nn.softmax(inner.above(tf.stack(outputs, 1))[0])
        frame = front_end.features.call(front_end.spectrogram.power(samples[None], 1), None)
        return {
            "logits": probabilities,
            "new_state_c": c,
            "new_state_h": h,
            "mfccs": tf.reshape(front_end.normalizer.call(*frame)[0], (1, features.size)),
            **{f"activation_{name}": exposed[name] for name in export.activations},
        }

    shapes = {
        "input_node": (1, steps, 2 * inner.context + 1, features.size),
        "previous_state_c": (1, inner.width),
        "previous_state_h": (1, inner.width),
        "input_samples": (features.window,),
    }
    inputs = [tf.TensorSpec(shape, tf.float32, name) for name, shape in shapes.items()]
    with tempfile.TemporaryDirectory() as scratch, console.silenced():
        tensors = write_archive(network, {"main": (main, inputs)}, scratch)["main"]
        content = tf.lite.TFLiteConverter.from_saved_model(scratch, signature_keys=["main"]).convert()

    numbers = {
        "version": GRAPH_VERSION,
        "sample_rate": features.sample_rate,
        "feature_win_len": features.window_ms,
        "feature_win_step": features.hop_ms,
        "beam_width": export.beam_width,
    }
    metadata: dict[str, np.ndarray | bytes] = {name: np.array([value], "<i4") for name, value in numbers.items()}
    labels = [token_bytes(token) for token in model.tokenizer.tokens[:-1]]
    entries = (struct.pack("<HH", index, len(label)) + label for index, label in enumerate(labels))
    metadata["alphabet"] = struct.pack("<H", len(labels)) + b"".join(entries)
    if export.card.language:
        metadata["language"] = export.card.language.encode()
    return for_client(content, {f"metadata_{name}": value for name, value in metadata.items()}, export.int8), tensors

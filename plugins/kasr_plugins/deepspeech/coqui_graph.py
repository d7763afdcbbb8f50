"""The graph that Coqui's client expects: features for one window, and the network over a fixed chunk."""

import struct
import tempfile
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import numpy as np
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.exporting.conversion import write_archive
from kasr.io import console
from kasr.nn import collecting_activations, spec
from kasr.text import token_bytes
from kasr_plugins.deepspeech.coqui_export import Coqui
from kasr_plugins.deepspeech.flatbuffer import for_client

GRAPH_VERSION = 6


def _mfcc(samples: Tensor, features: Any) -> Tensor:
    """One window's MFCCs, from the two custom operations that Coqui's own files use.

    The client runs this part separately. Any operation here that XNNPACK can take over, even a reshape, is merged with
    the network's, and the client then gives the same transcript for every clip.
    """
    column = tf.gather(samples, np.arange(features.window, dtype=np.int32)[:, None])
    power = tf.raw_ops.AudioSpectrogram(
        input=column, window_size=features.window, stride=features.hop, magnitude_squared=True
    )
    return tf.raw_ops.Mfcc(
        spectrogram=power,
        sample_rate=features.sample_rate,
        lower_frequency_limit=features.min_hz,
        upper_frequency_limit=features.top_hz,
        filterbank_channel_count=features.bands,
        dct_coefficient_count=features.coefficients,
    )


def convert(model: Any, export: Coqui) -> tuple[bytes, dict[str, Any]]:
    """Returns the TFLite flatbuffer, and a description of its inputs and outputs."""
    network, features = model.network, model.network.features_options
    front_end, inner, steps = network.front_end, network.model, network.model_options.chunk_inputs(export.chunk_frames)

    def main(windows: Tensor, c: Tensor, h: Tensor, samples: Tensor) -> dict[str, Tensor]:
        # The client pads the context with frames of zeros, which must stay zeros when normalised.
        real = tf.cast(tf.reduce_max(tf.abs(windows), -1, keepdims=True) > 0, tf.float32)
        windows = front_end.normalizer.call(windows, None)[0] * real if features.normalize == "global" else windows
        with collecting_activations() as exposed:
            outputs = []
            # The LSTM is unrolled, since the client picks the operations to run by walking back from an output.
            for gates in tf.unstack(inner.gates(inner.below(tf.reshape(windows, (1, steps, -1)))), axis=1):
                h, c = inner.cell(gates, h, c)
                outputs.append(h)
            probabilities = tf.nn.softmax(inner.above(tf.stack(outputs, 1))[0])
        return {
            "logits": probabilities,
            "new_state_c": c,
            "new_state_h": h,
            "mfccs": _mfcc(samples, features),
            **{f"activation_{name}": exposed[name] for name in export.activations},
        }

    shapes = {
        "input_node": (1, steps, 2 * inner.context + 1, features.size),
        "previous_state_c": (1, inner.width),
        "previous_state_h": (1, inner.width),
        "input_samples": (features.window,),
    }
    inputs = [spec(name, *shape) for name, shape in shapes.items()]
    with tempfile.TemporaryDirectory() as scratch, console.silenced():
        tensors = write_archive(network, {"main": (main, inputs)}, scratch)["main"]
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch, signature_keys=["main"])
        converter.allow_custom_ops = True
        content = converter.convert()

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

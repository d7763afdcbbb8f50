"""Converts NVIDIA's Parakeet models, as transformers saves them, to kasr's Conformer: CTC, RNN-T and TDT."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from kasr.contracts import Checkpoint, Converted, Converter
from kasr.errors import KasrError
from kasr.io.storage import LazyArrays
from kasr.text import rules_that_keep
from kasr_plugins.conformer import PARAKEET, Conformer

_OPTIONS = {
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "blocks": "num_hidden_layers",
    "kernel": "conv_kernel_size",
    "subsampling": "subsampling_factor",
    "subsampling_channels": "subsampling_conv_channels",
}
_FEATURES = {"bands": "feature_size", "sample_rate": "sampling_rate"}
#: Each dense layer and each norm of a block, and its name in transformers.
_DENSE = {
    "feed_forward_1/up": "feed_forward1.linear1",
    "feed_forward_1/down": "feed_forward1.linear2",
    "attention/out": "self_attn.o_proj",
    "convolution/up": "conv.pointwise_conv1",
    "convolution/down": "conv.pointwise_conv2",
    "feed_forward_2/up": "feed_forward2.linear1",
    "feed_forward_2/down": "feed_forward2.linear2",
}
_NORMS = {
    "feed_forward_1/norm": "norm_feed_forward1",
    "attention/norm": "norm_self_att",
    "convolution/norm": "norm_conv",
    "convolution/batch_norm": "conv.norm",
    "feed_forward_2/norm": "norm_feed_forward2",
    "norm": "norm_out",
}
#: Such tokens as <unk> and <|nospeech|> are not speech, so their rows are dropped.
_SPECIAL = re.compile(r"<.+>")
#: A batch norm with this many updates behind it moves its statistics slowly.
_SETTLED = 1e4


class ParakeetConverter(Converter):
    def sections(self, checkpoint: Checkpoint) -> tuple[dict[str, Any], dict[str, Any]]:
        config = checkpoint.settings()
        encoder = config.get("encoder_config") or {}
        model = PARAKEET | {option: encoder[key] for option, key in _OPTIONS.items() if key in encoder}
        nested = checkpoint.settings("processor_config.json").get("feature_extractor")
        audio = nested or checkpoint.settings("preprocessor_config.json")
        features = {"name": "nemo_mel", "bands": encoder.get("num_mel_bins", 80)}
        features |= {option: audio[key] for option, key in _FEATURES.items() if key in audio}
        layout = {
            "hidden_act": "silu",
            "subsampler_hidden_act": "relu",
            "intermediate_size": 4 * model["width"],
            "num_key_value_heads": model["heads"],
            "subsampling_conv_kernel_size": 3,
            "subsampling_conv_stride": 2,
        }
        front_end = {"sampling_rate": 16000, "hop_length": 160, "win_length": 400, "n_fft": 512, "preemphasis": 0.97}
        for found, expected in ((encoder, layout), (config, {"hidden_act": "relu"}), (audio, front_end)):
            for key, value in expected.items():
                if found.get(key, value) != value:
                    raise KasrError(
                        f"{checkpoint.folder}: {key} is {found[key]!r}, and in Parakeet's layout it is {value!r}. "
                        "Choose another model."
                    )
        return {"name": "conformer", "variant": "parakeet"} | model, features

    def convert(self, checkpoint: Checkpoint, model: Conformer) -> Converted:
        config, weights = checkpoint.settings(), _Weights(checkpoint)
        transducer = config["model_type"] != "parakeet_ctc"
        blank = config.get("blank_token_id" if transducer else "pad_token_id", config.get("vocab_size", 1025) - 1)
        tokens = _tokens(checkpoint, blank)
        rows, task = [*tokens.values(), blank], dict[str, Any]()
        weights.add_encoder(model, (config.get("encoder_config") or {}).get("scale_input", True))
        if transducer:
            width, count = config.get("decoder_hidden_size", 640), config.get("num_decoder_layers", 2)
            durations = config.get("durations", [0, 1, 2, 3, 4]) if config["model_type"] == "parakeet_tdt" else []
            task = {"name": "transducer", "predictor": "lstm", "predictor_layers": count, "durations": durations}
            task |= {"predictor_width": width, "joint_width": width}
            weights.add_transducer(count, rows, len(durations))
        else:
            weights.add_dense("head", "ctc_head", rows)
        kept = rules_that_keep([letter for token in tokens for letter in token])
        rules = kept if "case" in kept else {}
        return Converted(LazyArrays(weights.readers), list(tokens), {"name": "pieces", "normalize": rules}, task)


def _tokens(checkpoint: Checkpoint, blank: int) -> dict[str, int]:
    """The subwords in the order of their merges, each with its row."""
    model = checkpoint.settings("tokenizer.json").get("model") or {}
    if model.get("type") != "BPE" or not isinstance(model.get("vocab"), dict):
        raise KasrError(
            f"{checkpoint.folder / 'tokenizer.json'}: missing, or not byte-pair encoding. "
            "Save Parakeet's own tokenizer beside the model."
        )
    if max(model["vocab"].values()) > blank:
        raise KasrError(f"{checkpoint.folder / 'tokenizer.json'}: it has more tokens than the model. Use its own file.")
    ranked = sorted(model["vocab"].items(), key=lambda pair: pair[1])
    return {token: row for token, row in ranked if row != blank and not _SPECIAL.fullmatch(token)}


class _Weights:
    """For each of kasr's weights, a function that reads it. A bias that the checkpoint lacks is zero."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._tensor, self._names = checkpoint.tensor, checkpoint.names()
        self.readers: dict[str, Callable[[], np.ndarray]] = {}

    def add_encoder(self, model: Conformer, scaled: bool) -> None:
        source, scale = "encoder.subsampling", np.float32(model.width**0.5 if scaled else 1)
        self._add("subsampling/conv_0/kernel", lambda: self._tensor(f"{source}.layers.0.weight").transpose(2, 3, 1, 0))
        self._add("subsampling/conv_0/bias", self._bias, f"{source}.layers.0")
        for index in range(1, len(model.strides)):
            self._add_separable(f"subsampling/conv_{index}", *(f"{source}.layers.{3 * index + at}" for at in (-1, 0)))

        def projection() -> np.ndarray:
            """Its inputs go from channel by band to band by channel."""
            by_channel = self._matrix(f"{source}.linear").reshape(model.subsampling_channels or 0, -1, model.width)
            return scale * by_channel.swapaxes(0, 1).reshape(-1, model.width)

        self._add("projection/kernel", projection)
        self._add("projection/bias", lambda: scale * self._bias(f"{source}.linear"))
        for index in range(model.blocks):
            self._add_block(f"block_{index}", f"encoder.layers.{index}")

    def add_transducer(self, layers: int, rows: list[int], durations: int) -> None:
        self.add_dense("encoder_projection", "encoder_projector")
        self.add_dense("predictor/projection", "decoder.decoder_projector")
        self._add("predictor/embedding/embeddings", lambda: self._tensor("decoder.embedding.weight")[rows])
        for index in range(layers):
            self._add_lstm(f"predictor/lstm_{index}/lstm_cell", index)
        self.add_dense("joint/tokens", "joint.head", rows)
        if durations:
            self.add_dense("joint/durations", "joint.head", slice(-durations, None))

    def add_dense(self, ours: str, theirs: str, units: Any = slice(None)) -> None:
        self._add(f"{ours}/kernel", lambda: self._matrix(theirs)[:, units])
        self._add(f"{ours}/bias", lambda: self._bias(theirs)[units])

    def _add_separable(self, ours: str, depthwise: str, pointwise: str) -> None:
        self._add(f"{ours}/depthwise_kernel", lambda: self._tensor(f"{depthwise}.weight").transpose(2, 3, 0, 1))
        self._add(f"{ours}/pointwise_kernel", lambda: self._matrix(pointwise)[None, None])
        self._add(f"{ours}/bias", lambda: self._bias(depthwise) @ self._matrix(pointwise) + self._bias(pointwise))

    def _add_block(self, ours: str, theirs: str) -> None:
        for own, their in _DENSE.items():
            self.add_dense(f"{ours}/{own}", f"{theirs}.{their}")
        for own, their in _NORMS.items():
            self._add(f"{ours}/{own}/gamma", self._tensor, f"{theirs}.{their}.weight")
            self._add(f"{ours}/{own}/beta", self._tensor, f"{theirs}.{their}.bias")

        attention, parts = f"{theirs}.self_attn", [f"{theirs}.self_attn.{part}_proj" for part in "qkv"]
        self._add(f"{ours}/attention/qkv/kernel", lambda: np.concatenate([*map(self._matrix, parts)], 1))
        self._add(f"{ours}/attention/qkv/bias", lambda: np.concatenate([*map(self._bias, parts)]))
        self._add(f"{ours}/attention/content_bias", lambda: self._tensor(f"{attention}.bias_u").ravel())
        self._add(f"{ours}/attention/position_bias", lambda: self._tensor(f"{attention}.bias_v").ravel())

        def positions() -> np.ndarray:
            """Its inputs go from alternating sines and cosines to all sines first."""
            matrix = self._matrix(f"{attention}.relative_k_proj")
            return np.concatenate([matrix[::2], matrix[1::2]])

        self._add(f"{ours}/attention/position/kernel", positions)
        norm, depthwise, source = (
            f"{ours}/convolution/batch_norm",
            f"{theirs}.conv.depthwise_conv",
            f"{theirs}.conv.norm",
        )
        self._add(
            f"{ours}/convolution/depthwise/kernel", lambda: self._tensor(f"{depthwise}.weight").transpose(2, 0, 1)
        )
        self._add(f"{norm}/moving_mean", lambda: self._tensor(f"{source}.running_mean") - self._bias(depthwise))
        self._add(f"{norm}/moving_variance", self._tensor, f"{source}.running_var")
        self._add(f"{norm}/updates", np.array, _SETTLED, np.float32)

    def _add_lstm(self, ours: str, index: int) -> None:
        def part(name: str) -> np.ndarray:
            return self._tensor(f"decoder.lstm.{name}_l{index}").T

        self._add(f"{ours}/kernel", part, "weight_ih")
        self._add(f"{ours}/recurrent_kernel", part, "weight_hh")
        self._add(f"{ours}/bias", lambda: part("bias_ih") + part("bias_hh"))

    def _add(self, name: str, read: Callable[..., np.ndarray], *arguments: Any) -> None:
        self.readers[f"model/{name}"] = functools.partial(read, *arguments)

    def _matrix(self, layer: str) -> np.ndarray:
        """[in, out], also of a convolution over one frame."""
        weight = self._tensor(f"{layer}.weight")
        return weight.reshape(len(weight), -1).T

    def _bias(self, layer: str) -> np.ndarray:
        if f"{layer}.bias" in self._names:
            return self._tensor(f"{layer}.bias")
        return np.zeros(len(self._tensor(f"{layer}.weight")), np.float32)

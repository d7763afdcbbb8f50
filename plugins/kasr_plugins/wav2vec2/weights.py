"""transformers' tensors under kasr's names, with their axes in Keras's order."""

from collections.abc import Sequence

import numpy as np

from kasr.io.storage import Arrays
from kasr_plugins.wav2vec2 import Wav2Vec2

_BLOCK = {
    "attention/query": "attention.q_proj",
    "attention/key": "attention.k_proj",
    "attention/value": "attention.v_proj",
    "attention/out": "attention.out_proj",
    "feed_forward/up": "feed_forward.intermediate_dense",
    "feed_forward/down": "feed_forward.output_dense",
}


def translate(tensors: Arrays, options: Wav2Vec2, rows: Sequence[int]) -> dict[str, np.ndarray]:
    """The network's weights, with only `rows` of the output layer. A missing tensor raises KeyError."""
    weights = {}

    def linear(ours: str, theirs: str, bias: bool = True) -> None:
        weights[f"{ours}/kernel"] = tensors[f"{theirs}.weight"].T  # [out, in, size] to [size, in, out]
        if bias:
            weights[f"{ours}/bias"] = tensors[f"{theirs}.bias"]

    def norm(ours: str, theirs: str) -> None:
        weights[f"{ours}/gamma"], weights[f"{ours}/beta"] = tensors[f"{theirs}.weight"], tensors[f"{theirs}.bias"]

    for index in range(len(options.conv_channels)):
        ours, theirs = f"feature_encoder/conv_{index}", f"feature_extractor.conv_layers.{index}"
        group_norm = options.conv_norm == "group" and not index
        linear(ours, f"{theirs}.conv", options.conv_bias and not group_norm)
        if group_norm or options.conv_norm == "layer":
            norm(ours if group_norm else f"{ours}/norm", f"{theirs}.layer_norm")

    norm("embedding/input_norm", "feature_projection.layer_norm")
    linear("embedding/projection", "feature_projection.projection")
    weights["embedding/positions/kernel"] = _without_weight_norm(tensors, "encoder.pos_conv_embed.conv").T
    weights["embedding/positions/bias"] = tensors["encoder.pos_conv_embed.conv.bias"]
    norm("head/norm" if options.pre_norm else "embedding/norm", "encoder.layer_norm")

    for index in range(options.blocks):
        ours, theirs = f"block_{index}", f"encoder.layers.{index}"
        for part, their_part in _BLOCK.items():
            linear(f"{ours}/{part}", f"{theirs}.{their_part}", bias=part != "attention/key")
        norm(f"{ours}/attention/norm", f"{theirs}.layer_norm")
        norm(f"{ours}/feed_forward/norm", f"{theirs}.final_layer_norm")

    weights["head/kernel"] = tensors["lm_head.weight"][list(rows)].T
    weights["head/bias"] = tensors["lm_head.bias"][list(rows)]
    return {f"model/{name}": array for name, array in weights.items()}


def _without_weight_norm(tensors: Arrays, layer: str) -> np.ndarray:
    """The kernel that a length and a direction stand for. PyTorch has had two names for each."""
    names = ("weight_g", "weight_v")
    if f"{layer}.weight_g" not in tensors:
        names = ("parametrizations.weight.original0", "parametrizations.weight.original1")
    length, direction = (tensors[f"{layer}.{name}"].astype(np.float64) for name in names)
    return (direction * (length / np.sqrt(np.square(direction).sum((0, 1), keepdims=True)))).astype(np.float32)

"""Converts the encoder of transformers' Whisper to kasr's. The decoder is not read."""

from typing import Any

import numpy as np

from kasr.contracts import Checkpoint, Converted, Converter
from kasr.errors import KasrError
from kasr_plugins.whisper import POSITIONS, SIZES, Whisper

#: Each dense layer and each norm of a block, and its name in transformers.
_DENSE = {
    "attention/query": "self_attn.q_proj",
    "attention/key": "self_attn.k_proj",
    "attention/value": "self_attn.v_proj",
    "attention/out": "self_attn.out_proj",
    "feed_forward/up": "fc1",
    "feed_forward/down": "fc2",
}
_NORMS = {"attention/norm": "self_attn_layer_norm", "feed_forward/norm": "final_layer_norm"}
_OPTIONS = {"width": "d_model", "heads": "encoder_attention_heads", "blocks": "encoder_layers"}


class WhisperConverter(Converter):
    def sections(self, checkpoint: Checkpoint) -> tuple[dict[str, Any], dict[str, Any]]:
        config = checkpoint.settings()
        given = {option: config[key] for option, key in _OPTIONS.items() if key in config}
        size = next((name for name, layout in SIZES.items() if layout["width"] == given.get("width")), "tiny")
        model = {"name": "whisper", "size": size} | given
        width = model.get("width", SIZES[size]["width"])
        fixed = {"activation_function": "gelu", "encoder_ffn_dim": 4 * width, "max_source_positions": POSITIONS}
        for key, value in fixed.items():
            if config.get(key, value) != value:
                raise KasrError(
                    f"{checkpoint.folder / 'config.json'}: {key} is {config[key]!r}, and in Whisper's layout it is "
                    f"{value!r}. Choose another model."
                )
        return model, {"name": "whisper_mel", "bands": config.get("num_mel_bins", 80)}

    def convert(self, checkpoint: Checkpoint, model: Whisper) -> Converted:
        prefix = "model.encoder." if "model.encoder.conv1.weight" in checkpoint.names() else "encoder."
        weights = {"head/kernel": np.zeros((model.width, 2), np.float32), "head/bias": np.zeros(2, np.float32)}

        def linear(ours: str, theirs: str) -> None:
            kernel = checkpoint.tensor(f"{prefix}{theirs}.weight").T  # [out, in, size] to [size, in, out]
            weights[f"{ours}/kernel"] = kernel.reshape(-1, kernel.shape[-1])
            if not ours.endswith("/key"):
                weights[f"{ours}/bias"] = checkpoint.tensor(f"{prefix}{theirs}.bias")

        def norm(ours: str, theirs: str) -> None:
            for own, their in (("gamma", "weight"), ("beta", "bias")):
                weights[f"{ours}/{own}"] = checkpoint.tensor(f"{prefix}{theirs}.{their}")

        weights["positions/table"] = checkpoint.tensor(f"{prefix}embed_positions.weight")
        for index in range(2):
            linear(f"subsampling/conv_{index}", f"conv{index + 1}")
        for index in range(model.blocks):
            for parts, convert in ((_DENSE, linear), (_NORMS, norm)):
                for ours, theirs in parts.items():
                    convert(f"block_{index}/{ours}", f"layers.{index}.{theirs}")
        norm("norm/layer_norm", "layer_norm")
        return Converted({f"model/{name}": array for name, array in weights.items()})

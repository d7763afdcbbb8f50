"""Reads a folder that transformers saved, and converts its settings, vocabulary and weights to kasr's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kasr.errors import KasrError, some_of
from kasr.io import storage
from kasr.io.storage import Arrays
from kasr.text import WORD_START, rules_that_keep
from kasr_plugins.wav2vec2 import Wav2Vec2

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
SETTINGS = (
    CONFIG,
    "vocab.json",
    "added_tokens.json",
    "tokenizer_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    INDEX,
)

#: Each option's key in config.json. transformers' defaults are the base layout, as kasr's are.
_OPTIONS = {
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "blocks": "num_hidden_layers",
    "feed_forward": "intermediate_size",
    "pre_norm": "do_stable_layer_norm",
    "conv_channels": "conv_dim",
    "conv_kernels": "conv_kernel",
    "conv_strides": "conv_stride",
    "conv_norm": "feat_extract_norm",
    "conv_bias": "conv_bias",
    "position_kernel": "num_conv_pos_embeddings",
    "position_groups": "num_conv_pos_embedding_groups",
    "norm_epsilon": "layer_norm_eps",
}
_REQUIRED = {"hidden_act": "gelu", "feat_extract_activation": "gelu", "add_adapter": False, "adapter_attn_dim": None}
_SPECIAL = re.compile(r"<(s|/s|unk|pad)>|\[(unk|pad)\]", re.IGNORECASE)
#: Each dense layer of a block, and its name in transformers.
_BLOCK = {
    "attention/query": "attention.q_proj",
    "attention/key": "attention.k_proj",
    "attention/value": "attention.v_proj",
    "attention/out": "attention.out_proj",
    "feed_forward/up": "feed_forward.intermediate_dense",
    "feed_forward/down": "feed_forward.output_dense",
}


@dataclass(frozen=True)
class Vocabulary:
    """`rows` are the output rows of `tokens`, then that of the blank. `text` is the recipe section for these tokens."""

    tokens: list[str]
    rows: list[int]
    text: dict[str, Any]


def read_settings(folder: Path, name: str) -> dict[str, Any]:
    values = storage.read_json(folder / name) if (folder / name).exists() else {}
    if not isinstance(values, dict):
        raise KasrError(f"{folder / name}: expected a JSON object. Restore it from a copy.")
    return values


def model_section(folder: Path) -> dict[str, Any]:
    config = read_settings(folder, CONFIG)
    if config.get("model_type") != "wav2vec2":
        raise KasrError(
            f"{folder / CONFIG}: the model_type is {config.get('model_type')!r}, and kasr reads only 'wav2vec2'. "
            "Choose a model such as hf:facebook/wav2vec2-base-960h."
        )
    for key, value in _REQUIRED.items():
        if config.get(key, value) != value:
            raise KasrError(
                f"{folder / CONFIG}: {key} is {config[key]!r}. kasr's wav2vec2 has GELUs and no adapters, "
                "so choose another model."
            )
    size = "large" if config.get("hidden_size") == 1024 else "base"
    plain = {"pre_norm": False, "conv_norm": "group", "conv_bias": False}
    given = {option: config[key] for option, key in _OPTIONS.items() if key in config}
    return {"name": "wav2vec2", "size": size} | plain | given


def features_section(folder: Path) -> dict[str, Any]:
    nested = read_settings(folder, "processor_config.json").get("feature_extractor")
    values = nested or read_settings(folder, "preprocessor_config.json")
    normalize = "utterance" if values.get("do_normalize", True) else "none"
    return {"name": "waveform", "sample_rate": values.get("sampling_rate", 16000), "normalize": normalize}


def read_vocabulary(folder: Path, classes: int) -> Vocabulary:
    """The padding token becomes the blank. The other special tokens are not speech, so their rows are dropped."""
    place, ids = folder / "vocab.json", read_settings(folder, "vocab.json")
    if not ids:
        raise KasrError(f"{place}: missing, so the outputs have no names. Save the tokenizer beside the model.")
    if not all(isinstance(row, int) for row in ids.values()):
        raise KasrError(f"{place}: expected one number for each token. Keep a single language's vocabulary.")
    settings = read_settings(folder, "tokenizer_config.json")

    def named(role: str, default: str = "") -> str:
        token = settings.get(f"{role}_token") or default
        return token["content"] if isinstance(token, dict) else token

    # Include tokens that were added after the vocabulary was made, except those that have no output row.
    decoder = settings.get("added_tokens_decoder") or {}
    added = read_settings(folder, "added_tokens.json") | {each["content"]: int(row) for row, each in decoder.items()}
    ids = {token: row for token, row in added.items() if row < classes and row not in ids.values()} | ids
    blank = ids.get(named("pad"), read_settings(folder, CONFIG).get("pad_token_id") or 0)
    special = {named(role) for role in ("bos", "eos", "unk")}
    kept = {
        token: row
        for token, row in sorted(ids.items(), key=lambda pair: pair[1])
        if row != blank and token not in special and not _SPECIAL.fullmatch(token)
    }
    if not all(0 <= row < classes for row in (blank, *kept.values())):
        raise KasrError(f"{place}: it has more tokens than the model's {classes} outputs. Use the model's own file.")

    delimiter = named("word_delimiter", "|")
    if "Phoneme" in str(settings.get("tokenizer_class")):
        kept.pop(delimiter, None)
        text = {"name": "word", "normalize": {"case": "keep", "punctuation": "keep"}}
        return Vocabulary([WORD_START + token for token in kept], [*kept.values(), blank], text)
    tokens = [WORD_START if token == delimiter or token.isspace() else token for token in kept]
    cased = len({token.lower() for token in tokens}) < len(set(tokens))
    normalize = {"case": "keep" if cased else "lower", "punctuation": "keep" if {".", ","} <= {*tokens} else "remove"}
    own = rules_that_keep([token for token in tokens if token != "'"])
    normalize |= {key: own[key] for key in ("keep", "tags") if key in own}
    tokens = tokens if cased else [token.lower() for token in tokens]
    return Vocabulary(tokens, [*kept.values(), blank], {"name": "char", "normalize": normalize})


def shard_names(folder: Path) -> list[str]:
    shards = read_settings(folder, INDEX).get("weight_map", {}).values()
    return sorted({Path(name).name for name in shards}) or [WEIGHTS]


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    """Every tensor in float32, named as in a bare Wav2Vec2Model."""
    import ml_dtypes  # noqa: F401  # It adds bfloat16 to NumPy.
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    tensors: dict[str, np.ndarray] = {}
    for path in (folder / name for name in shard_names(folder)):
        if not path.exists():
            pickles = some_of(each.name for each in folder.glob("*.bin"))
            note = f", and kasr does not open PyTorch pickles ({pickles})" if pickles else ""
            raise KasrError(
                f"{path}: missing{note}. "
                "transformers writes it with `AutoModelForCTC.from_pretrained(MODEL).save_pretrained(FOLDER)`."
            )
        try:
            tensors |= load_file(path)
        except (SafetensorError, OSError) as error:
            raise KasrError(f"{path}: the file is damaged ({error}). Download or copy it again.") from error
    return {name.removeprefix("wav2vec2."): array.astype(np.float32, copy=False) for name, array in tensors.items()}


def convert_weights(tensors: Arrays, options: Wav2Vec2, rows: Sequence[int]) -> dict[str, np.ndarray]:
    """Renames transformers' tensors to kasr's weights, with their axes in Keras's order.

    Only `rows` of the output layer are kept. A missing tensor raises KeyError.
    """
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
    """Computes the kernel from its weight norm's magnitude and direction. PyTorch has had two names for each."""
    names = ("weight_g", "weight_v")
    if f"{layer}.weight_g" not in tensors:
        names = ("parametrizations.weight.original0", "parametrizations.weight.original1")
    length, direction = (tensors[f"{layer}.{name}"].astype(np.float64) for name in names)
    return (direction * (length / np.sqrt(np.square(direction).sum((0, 1), keepdims=True)))).astype(np.float32)

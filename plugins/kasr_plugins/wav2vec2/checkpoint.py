"""Converts the settings, vocabulary and weights of transformers' wav2vec2 to kasr's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kasr.contracts import Checkpoint, Converted, Converter
from kasr.errors import KasrError
from kasr.text import WORD_START, rules_that_keep
from kasr_plugins.wav2vec2 import Wav2Vec2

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


class Wav2Vec2Converter(Converter):
    def sections(self, checkpoint: Checkpoint) -> tuple[dict[str, Any], dict[str, Any]]:
        return model_section(checkpoint), features_section(checkpoint)

    def convert(self, checkpoint: Checkpoint, model: Wav2Vec2) -> Converted:
        names = {name.removeprefix("wav2vec2."): name for name in checkpoint.names()}
        if any(name.startswith(f"encoder.layers.{model.blocks}.") for name in names):
            raise KasrError(
                f"{checkpoint.folder}: the weights have more blocks than config.json. Use the model's own files."
            )

        def tensor(name: str) -> np.ndarray:
            return checkpoint.tensor(names.get(name, name))

        weights = encoder_weights(tensor, model, "encoder.pos_conv_embed.conv.weight_g" in names)
        if "lm_head.bias" not in names:
            return Converted(weights | _head(np.zeros((2, model.width), np.float32), np.zeros(2, np.float32), [0, 1]))
        bias = tensor("lm_head.bias")
        vocabulary = read_vocabulary(checkpoint, len(bias))
        weights |= _head(tensor("lm_head.weight"), bias, vocabulary.rows)
        return Converted(weights, vocabulary.tokens, vocabulary.text)


def model_section(checkpoint: Checkpoint) -> dict[str, Any]:
    config = checkpoint.settings()
    for key, value in _REQUIRED.items():
        if config.get(key, value) != value:
            raise KasrError(
                f"{checkpoint.folder / 'config.json'}: {key} is {config[key]!r}. "
                "kasr's wav2vec2 has GELUs and no adapters, so choose another model."
            )
    size = "large" if config.get("hidden_size") == 1024 else "base"
    plain = {"pre_norm": False, "conv_norm": "group", "conv_bias": False}
    given = {option: config[key] for option, key in _OPTIONS.items() if key in config}
    return {"name": "wav2vec2", "size": size} | plain | given


def features_section(checkpoint: Checkpoint) -> dict[str, Any]:
    nested = checkpoint.settings("processor_config.json").get("feature_extractor")
    values = nested or checkpoint.settings("preprocessor_config.json")
    normalize = "utterance" if values.get("do_normalize", True) else "none"
    return {"name": "waveform", "sample_rate": values.get("sampling_rate", 16000), "normalize": normalize}


def read_vocabulary(checkpoint: Checkpoint, classes: int) -> Vocabulary:
    """The padding token becomes the blank. The other special tokens are not speech, so their rows are dropped."""
    place, ids = checkpoint.folder / "vocab.json", checkpoint.settings("vocab.json")
    if not ids:
        raise KasrError(f"{place}: missing, so the outputs have no names. Save the tokenizer beside the model.")
    if not all(isinstance(row, int) for row in ids.values()):
        raise KasrError(f"{place}: expected one number for each token. Keep a single language's vocabulary.")
    settings = checkpoint.settings("tokenizer_config.json")

    def named(role: str, default: str = "") -> str:
        token = settings.get(f"{role}_token") or default
        return token["content"] if isinstance(token, dict) else token

    # Include tokens that were added after the vocabulary was made, except those that have no output row.
    decoder = settings.get("added_tokens_decoder") or {}
    added = checkpoint.settings("added_tokens.json") | {each["content"]: int(row) for row, each in decoder.items()}
    ids = {token: row for token, row in added.items() if row < classes and row not in ids.values()} | ids
    blank = ids.get(named("pad"), checkpoint.settings().get("pad_token_id") or 0)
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


def encoder_weights(tensor: Callable[[str], np.ndarray], options: Wav2Vec2, old_names: bool) -> dict[str, np.ndarray]:
    """Renames the tensors of a bare Wav2Vec2Model to kasr's weights, with their axes in Keras's order."""
    weights = {}

    def linear(ours: str, theirs: str, bias: bool = True) -> None:
        weights[f"{ours}/kernel"] = tensor(f"{theirs}.weight").T  # [out, in, size] to [size, in, out]
        if bias:
            weights[f"{ours}/bias"] = tensor(f"{theirs}.bias")

    def norm(ours: str, theirs: str) -> None:
        weights[f"{ours}/gamma"], weights[f"{ours}/beta"] = tensor(f"{theirs}.weight"), tensor(f"{theirs}.bias")

    for index in range(len(options.conv_channels)):
        ours, theirs = f"feature_encoder/conv_{index}", f"feature_extractor.conv_layers.{index}"
        group_norm = options.conv_norm == "group" and not index
        linear(ours, f"{theirs}.conv", options.conv_bias and not group_norm)
        if group_norm or options.conv_norm == "layer":
            norm(ours if group_norm else f"{ours}/norm", f"{theirs}.layer_norm")

    norm("embedding/input_norm", "feature_projection.layer_norm")
    linear("embedding/projection", "feature_projection.projection")
    weights["embedding/positions/kernel"] = _without_weight_norm(tensor, "encoder.pos_conv_embed.conv", old_names).T
    weights["embedding/positions/bias"] = tensor("encoder.pos_conv_embed.conv.bias")
    norm("head/norm" if options.pre_norm else "embedding/norm", "encoder.layer_norm")

    for index in range(options.blocks):
        ours, theirs = f"block_{index}", f"encoder.layers.{index}"
        for part, their_part in _BLOCK.items():
            linear(f"{ours}/{part}", f"{theirs}.{their_part}", bias=part != "attention/key")
        norm(f"{ours}/attention/norm", f"{theirs}.layer_norm")
        norm(f"{ours}/feed_forward/norm", f"{theirs}.final_layer_norm")
    return {f"model/{name}": array for name, array in weights.items()}


def _head(matrix: np.ndarray, bias: np.ndarray, rows: Sequence[int]) -> dict[str, np.ndarray]:
    return {"model/head/kernel": matrix[list(rows)].T, "model/head/bias": bias[list(rows)]}


def _without_weight_norm(tensor: Callable[[str], np.ndarray], layer: str, old_names: bool) -> np.ndarray:
    """Computes the kernel from its weight norm's magnitude and direction. PyTorch has had two names for each."""
    names = ("weight_g", "weight_v") if old_names else [f"parametrizations.weight.original{n}" for n in (0, 1)]
    length, direction = (tensor(f"{layer}.{name}").astype(np.float64) for name in names)
    return (direction * (length / np.sqrt(np.square(direction).sum((0, 1), keepdims=True)))).astype(np.float32)

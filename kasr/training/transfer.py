"""`init.from`: starting from another model's weights, with some layers dropped or frozen."""

import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import keras
import numpy as np

from kasr.contracts import Model
from kasr.errors import KasrError, UsageError, some_of
from kasr.io import console, storage
from kasr.nn import named_weights
from kasr.recipe import Init
from kasr.recipe.yaml12 import dump_line
from kasr.runs import WEIGHTS, Bundle, model_folder
from kasr.text import read_tokens
from kasr.text.tokenizer import lacks_head

SHOWN = 12


def load_into(
    init: Init,
    network: keras.Layer,
    features: dict[str, Any],
    resuming: bool = False,
    options: Model | None = None,
    tokens: Sequence[str] = (),
) -> list[str]:
    """Loads every weight whose name and shape match, reports what it did, and returns their names.

    `network` is any Keras layer with a `front_end` and a `model`. `options` name its layers of `tokens`, if any.
    A run that resumes has its own weights, so it outlives the model that it started from.
    """
    weights = named_weights(network)
    dropped, frozen = (_matching(getattr(init, key), weights, f"init.{key}") for key in ("drop", "freeze"))
    _freeze(network, [weights[name] for name in frozen])
    try:
        folder = model_folder(init.source)
    except KasrError as error:
        if resuming:
            return []
        raise type(error)(f"init.from: {error}") from error
    source = Bundle.read(folder)
    if source.export:
        raise UsageError(f"init.from: {folder} is an export. Name the run or model that it came from.")

    arrays = storage.open_arrays(folder / WEIGHTS)
    head = tuple(f"model/{layer}/" for layer in (options.head, *network.token_outputs)) if options else ()
    embeddings = tuple(f"model/{layer}/" for layer in (*options.embeddings, *network.token_inputs)) if options else ()
    old_tokens = read_tokens(folder) if any(name.startswith(head + embeddings) for name in arrays) else []
    unused = list(arrays)
    if lacks_head(old_tokens):
        unused = [name for name in unused if not (name.startswith(head) and arrays[name].shape[-1:] == (2,))]
    comparable = [key for key in features if key in source.features and key != "embedder"]
    changed = [f"features.{key}" for key in comparable if source.features[key] != features[key]]
    outcomes: dict[str, list[str]] = {"loaded": []}
    matched: set[str] = set()
    for name, weight in weights.items():
        array = arrays[unused.pop(unused.index(name))] if name in unused else None
        by_class = name.startswith(head) and weight.shape[-1] == len(tokens)  # A head may also have a norm.
        if array is not None and by_class and array.shape == (*weight.shape[:-1], len(old_tokens)):
            array = _by_symbol(array, old_tokens, weight.numpy(), tokens)
            matched.add(name)
        if array is not None and name.startswith(embeddings) and array.shape[1:] == tuple(weight.shape[1:]):
            array = _by_symbol(array.T, old_tokens[: len(array)], weight.numpy().T, tokens[: weight.shape[0]]).T
            matched.add(name)
        if name in dropped:
            outcome = "reset, as init.drop asks"
        elif array is None:
            outcome = "reset, as the source lacks them"
        elif array.shape != tuple(weight.shape):
            outcome = "reset, as their shapes differ"
        elif changed and name.startswith("front_end/normalizer/"):
            outcome = "measured anew"
        else:
            outcome = "loaded"
            weight.assign(array)
        outcomes.setdefault(outcome, []).append(name)
    loaded = outcomes["loaded"]
    if not any(name.startswith("model/") and len(weights[name].shape) > 1 for name in loaded):
        raise UsageError(
            f"init.from: no weight of {init.source} fits this model. Copy its section, model: {dump_line(source.model)}"
        )
    if resuming:
        return loaded

    console.say(f"Starting from {init.source}:")
    for outcome, names in {**outcomes, "left unused": unused, "frozen": frozen}.items():
        if names:
            console.say(f"  {outcome}: {_layers(names)}")
    if tokens != old_tokens and matched.intersection(loaded):
        kept = {*tokens} & {*old_tokens}
        new, gone = ([each for each in side if each not in kept] for side in (tokens, old_tokens))
        parts = [f"{what}: {some_of(each, SHOWN, ' ')}" for what, each in (("new", new), ("gone", gone)) if each]
        console.say("; ".join([f"  outputs matched by symbol: {len(tokens) - len(new)} of {len(tokens)}", *parts]))
    if changed:
        keys = ", ".join(changed)
        console.warn(f"{init.source} learnt from other features ({keys} differ): {dump_line(source.features)}")
    if stuck := [name for name in frozen if name not in loaded and name.startswith("model/")]:
        console.warn(f"These are frozen at random values: {_layers(stuck)}. Take them out of init.freeze.")
    return loaded


def learning_rate_factors(network: keras.Layer, patterns: Mapping[str, float]) -> list[tuple[Any, float]]:
    """The trainable weights whose learning rate `train.layer_factors` changes. The last pattern that matches counts."""
    weights, factors = named_weights(network), dict[str, float]()
    for pattern, factor in patterns.items():
        factors |= dict.fromkeys(_matching([pattern], weights, "train.layer_factors"), factor)
    return [(weights[name], factor) for name, factor in factors.items() if weights[name].trainable and factor != 1]


def _short(name: str) -> str:
    return name.removeprefix("model/")


def _layers(names: Iterable[str]) -> str:
    """The names of these weights' top-level layers, in natural order."""
    layers = dict.fromkeys(_short(name).partition("/")[0] for name in names)
    return some_of(sorted(layers, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)), 24)


def _matching(patterns: Sequence[str], names: Iterable[str], key: str) -> list[str]:
    """The weights in the layers that the patterns name. A pattern may have shell wildcards."""
    chosen: dict[str, None] = {}
    for pattern in map(_short, patterns):
        found = [name for name in names if any(fnmatchcase(_short(name), pattern + end) for end in ("", "/*"))]
        if not found:
            raise UsageError(f"{key}: the model has no layer '{pattern}'. It has: {_layers(names)}.")
        chosen |= dict.fromkeys(found)
    return list(chosen)


def _freeze(network: keras.Layer, weights: Sequence[Any]) -> None:
    for weight in weights:
        weight.trainable = False
    if not network.trainable_weights:
        raise UsageError("init.freeze: every layer is frozen, so nothing could be learnt.")

    def visit(layer: Any) -> None:
        # Batch norm stops updating its statistics only when the layer itself is frozen.
        if layer.weights and all(id(weight) in frozen for weight in layer.weights):
            layer.trainable = False
            return
        for child in keras.tree.flatten([value for value in vars(layer).values() if not isinstance(value, dict)]):
            if isinstance(child, keras.Layer):
                visit(child)

    frozen = set(map(id, weights))
    visit(network)


def _by_symbol(old: np.ndarray, old_tokens: Sequence[str], new: np.ndarray, tokens: Sequence[str]) -> np.ndarray:
    """A copy of `new` [..., V], in which each class that `old` also has is taken from `old`."""
    places, new = {token: index for index, token in enumerate(old_tokens)}, np.array(new)
    for index, token in enumerate(tokens):
        if token in places:
            new[..., index] = old[..., places[token]]
    return new

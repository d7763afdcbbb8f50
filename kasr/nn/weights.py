"""Weights under the names of their layers, such as `model/block_0/attention/qkv/kernel`."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from kasr.errors import KasrError, some_of
from kasr.io.storage import Arrays


def named_weights(network: Any) -> dict[str, Any]:
    names = [weight.path.removeprefix(f"{network.name}/") for weight in network.weights]
    if shared := [name for name, count in Counter(names).items() if count > 1]:
        raise KasrError(f"Several weights are called {some_of(shared)}. Give each layer a name of its own.")
    return dict(zip(names, network.weights, strict=True))


def get_weights(network: Any) -> dict[str, np.ndarray]:
    return {name: np.array(weight.numpy()) for name, weight in named_weights(network).items()}


def set_weights(network: Any, arrays: Arrays, origin: object = "The weights") -> None:
    weights = named_weights(network)
    wrong = sorted(weights.keys() ^ arrays.keys()) or [
        f"{name} {arrays[name].shape} for {tuple(weight.shape)}"
        for name, weight in weights.items()
        if arrays[name].shape != tuple(weight.shape)
    ]
    if wrong:
        raise KasrError(f"{origin}: these do not match the model: {some_of(wrong)}.")
    for name, weight in weights.items():
        weight.assign(arrays[name])


@contextlib.contextmanager
def borrowed_weights(network: Any, arrays: Arrays) -> Iterator[None]:
    """The network has these weights until the block ends."""
    own = {name: weight.numpy() for name, weight in named_weights(network).items()}
    if own.keys() == arrays.keys() and all(np.array_equal(own[name], arrays[name]) for name in own):
        yield
        return
    own = {name: np.array(array) for name, array in own.items()}
    set_weights(network, arrays)
    try:
        yield
    finally:
        set_weights(network, own)

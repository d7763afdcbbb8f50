"""The base class of a task's whole network, and its weights by name, such as `model/block_0/attention/qkv/kernel`."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kasr import registry
from kasr.contracts import Inputs, Model, Tensor
from kasr.errors import KasrError, some_of
from kasr.inference import Runner
from kasr.io.storage import Arrays
from kasr.nn import backend
from kasr.nn.signatures import Signature, SignatureRunner
from kasr.recipe.backends import require_runs

#: Named (sum, count) pairs. Training minimises the total of sum / count, each taken over all replicas.
Losses = dict[str, tuple[Tensor, Tensor]]


class Network(keras.Model):
    """A model plugin's layers behind their front end, with their losses and their signatures."""

    def __init__(self, model: Model, features: Inputs) -> None:
        super().__init__(name="network", autocast=False)
        self.model_options, self.features_options = model, features
        #: The number of parameters as papers count them: frozen or not, and without stored statistics.
        self.parameters = 0

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def batch_losses(self, batch: Mapping[str, Tensor], batches: Any) -> Losses:
        """The losses of one replica's shard of a training batch, which came from `batches`."""
        raise NotImplementedError

    def signatures(
        self, batch_size: int = 1, chunk_frames: int | None = None, activations: Sequence[str] = ()
    ) -> dict[str, Signature]:
        """What an export offers: a function and its inputs, by name."""
        raise NotImplementedError

    def batch_weight(self, batch: Mapping[str, Tensor], losses: Losses) -> Tensor:
        """A batch's weight when the gradients of several are averaged. By default it is its number of examples."""
        return ops.sum(ops.cast(batch["lengths"] > 0, "float32"))

    def runner(self) -> Runner:
        """A runner for the signatures, which uses the current weights at each call."""
        return SignatureRunner(self, self.signatures)

    def load_pretrained(self) -> None:
        """Sets any published weights that a new run starts from."""


def build_network(model: Model, features: Inputs, classes: int, precision: str = "float32") -> Network:
    """The network of the model's task, with random weights."""
    require_runs(model, "model")
    with backend.BUILDING, backend.garbage_collection_paused():
        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(precision)
        try:
            network: Network = registry.load("tasks", model.task)().build(model, features, classes)
        finally:
            keras.config.set_dtype_policy(previous)
    network.parameters = sum(math.prod(weight.shape) for weight in network.trainable_weights)
    return network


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

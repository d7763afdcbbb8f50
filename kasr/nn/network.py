"""The base class of every task's whole network."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from kasr import registry
from kasr.contracts import Inputs, Model, Tensor
from kasr.inference import Runner
from kasr.nn import backend, collector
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
        """The losses of one replica's part of a training batch, which came from `batches`."""
        raise NotImplementedError

    def signatures(
        self, batch_size: int = 1, chunk_frames: int | None = None, activations: Sequence[str] = ()
    ) -> dict[str, Signature]:
        """What an export offers: a function and its inputs, by name."""
        raise NotImplementedError

    def batch_weight(self, batch: Mapping[str, Tensor], losses: Losses) -> Tensor:
        """What a batch counts for when the gradients of several are averaged. By default it is its examples."""
        return ops.sum(ops.cast(batch["lengths"] > 0, "float32"))

    def runner(self) -> Runner:
        """Runs the signatures with the weights as they stand at each call."""
        return SignatureRunner(self, self.signatures)

    def load_pretrained(self) -> None:
        """Sets any published weights that a new run starts from."""


def build_network(model: Model, features: Inputs, classes: int, precision: str = "float32") -> Network:
    """The network of the model's task, with random weights."""
    require_runs(model, "model")
    with backend.BUILDING, collector.paused():
        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(precision)
        try:
            network: Network = registry.load("tasks", model.task)().build(model, features, classes)
        finally:
            keras.config.set_dtype_policy(previous)
    network.parameters = sum(math.prod(weight.shape) for weight in network.trainable_weights)
    return network

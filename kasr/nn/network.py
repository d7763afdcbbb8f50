"""The base class of a task's whole network, and its weights by name, such as `model/block_0/attention/qkv/kernel`."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from kasr import registry
from kasr.contracts import Inputs, Model, Tensor
from kasr.errors import KasrError, some_of
from kasr.inference import Runner
from kasr.io.storage import Arrays, LazyArrays
from kasr.nn import backend
from kasr.nn.signatures import Signature, SignatureRunner
from kasr.recipe.backends import require_runs
from kasr.recipe.objectives import Objective

#: Named (sum, count) pairs. Training minimises the total of sum / count, each taken over all replicas.
Losses = dict[str, tuple[Tensor, Tensor]]


class Network(keras.Model):
    """A model plugin's layers behind their front end, with their losses and their signatures."""

    #: Layers beside the plugin's own whose weights have the tokens as their last axis, and as their first.
    token_outputs: ClassVar[tuple[str, ...]] = ()
    token_inputs: ClassVar[tuple[str, ...]] = ()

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

    def fixed_signatures(self, chunk_frames: int | None, window_seconds: float) -> dict[str, Signature]:
        """Further signatures, with the static shapes and plain types that the runtimes of apps need."""
        return {}

    def runner(self) -> Runner:
        """A runner for the signatures, which uses the current weights at each call."""
        return SignatureRunner(self, self.signatures)

    def load_pretrained(self) -> None:
        """Sets any published weights that a new run starts from."""


def build_network(
    model: Model, features: Inputs, classes: int, precision: str = "float32", task: Objective | None = None
) -> Network:
    """The network of that task, or else of the model's own, with random weights."""
    require_runs(model, "model")
    task = task or Objective(name=model.task)
    with backend.BUILDING, backend.garbage_collection_paused():
        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(precision)
        try:
            network: Network = registry.load("tasks", task.name)(task).build(model, features, classes)
        finally:
            keras.config.set_dtype_policy(previous)
    network.parameters = sum(math.prod(weight.shape) for weight in network.trainable_weights)
    return network


def named_weights(network: Any) -> dict[str, Any]:
    names = [weight.path.removeprefix(f"{network.name}/") for weight in network.weights]
    if shared := [name for name, count in Counter(names).items() if count > 1]:
        raise KasrError(f"Several weights are called {some_of(shared)}. Give each layer a name of its own.")
    return dict(zip(names, network.weights, strict=True))


def weight_view(network: Any) -> Arrays:
    """The weights as they are when each is read, which needs no second copy of the whole model."""
    return LazyArrays({name: weight.numpy for name, weight in named_weights(network).items()})


def get_weights(network: Any) -> dict[str, np.ndarray]:
    return {name: np.array(array) for name, array in weight_view(network).items()}


def set_weights(network: Any, arrays: Arrays, origin: object = "The weights") -> None:
    """Reads and sets one array at a time."""
    weights = named_weights(network)
    if not (wrong := sorted(weights.keys() ^ arrays.keys())):
        for name, weight in weights.items():
            if (array := arrays[name]).shape == tuple(weight.shape):
                weight.assign(array)
            else:
                wrong.append(f"{name} {array.shape} for {tuple(weight.shape)}")
    if wrong:
        raise KasrError(f"{origin}: these do not match the model: {some_of(wrong)}.")


@contextlib.contextmanager
def borrowed_weights(network: Any, arrays: Arrays) -> Iterator[None]:
    """The network has these weights until the block ends. Only those that differ are copied."""
    own = weight_view(network)
    if own.keys() != arrays.keys():
        set_weights(network, arrays)  # This says what is wrong.
    weights, replaced = named_weights(network), {}
    try:
        for name, array in arrays.items():
            if not np.array_equal(before := own[name], array):
                replaced[name] = np.array(before)
                weights[name].assign(array)
        yield
    finally:
        for name, array in replaced.items():
            weights[name].assign(array)

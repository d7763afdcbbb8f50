"""The arithmetic of one update, in `keras.ops`. Each back end adds only how to differentiate, place and run it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.data.batching import Batch, Batches
from kasr.data.readers import Load
from kasr.io import console
from kasr.nn import Network, backend
from kasr.nn.step import step_scope
from kasr.recipe import Train
from kasr.training.transfer import learning_rate_factors

ADAMW_DECAY = 0.01
#: The fraction of the optimiser's learning rate to use for an update. The first update is step 1.
Schedule = Callable[[int], float]


class Totals(TypedDict):
    """What the batches of one update have accumulated so far."""

    #: The weighted means of the gradients (still multiplied by the loss scale) and of batch norm's updated statistics.
    gradients: list[Tensor]
    statistics: list[Tensor]
    #: One vector of sums. The first is the batches' weight in those means.
    sums: Tensor


class Step(ABC):
    """`accumulate` for each batch of an update, then `apply`. Both may return before the device has finished."""

    #: Whether layers that can, run the two halves of a batch at once.
    halves = False

    def __init__(self, network: Network, loader: Batches, optimizer: Any) -> None:
        self.network, self.loader, self.optimizer = network, loader, optimizer
        self.options = loader.recipe.train
        self.variables = self.network.trainable_weights
        self._factors = learning_rate_factors(network, self.options.layer_factors)
        #: The weights that `statistics` will update, and the names of `sums`. Both are found while tracing.
        self.moving_averages: list[Any] = []
        self._sums: list[str] = []
        self._traces: dict[Any, Any] = {}

    def build_optimizer(self) -> None:
        """Creates the optimiser's variables, unless it has them."""
        if not self.optimizer.built:
            self.optimizer.build(self.variables)

    def prepare(self, load: Load) -> None:  # noqa: B027
        """Does any slow preparation, such as compiling, before the first step. `load` gives batches."""

    @abstractmethod
    def place(self, shard: Batch, replica: int) -> Any:
        """Puts the arrays where that replica of this machine reads them. The loader's threads call this."""

    @abstractmethod
    def accumulate(self, totals: Any, shards: Sequence[Any], number: int, scale: float) -> Any:
        """Adds the run's batch of that `number` to `totals`, which may be None. It has a shard per local replica."""

    @abstractmethod
    def apply(self, totals: Any, fraction: float, scale: float) -> Tensor:
        """Updates the weights, if accepted, at that fraction of the learning rate. Returns the vector for `logs`."""

    @abstractmethod
    def gradients(self, totals: Any) -> list[Tensor]:
        """The gradients that `apply` used, before clipping."""

    @abstractmethod
    def local_gradient_norm(self, batch: Batch) -> float:
        """The norm of that batch's gradient on this machine alone. It is not finite if the loss is not."""

    @abstractmethod
    def norm(self, tensors: Sequence[Tensor]) -> Tensor:
        """The global L2 norm of the tensors."""

    def seed(self, number: int) -> np.ndarray:
        return np.array([self.options.seed, number % 2**31], np.int32)

    def forward(self, batch: dict[str, Tensor], seed: Tensor, scale: Tensor) -> tuple[Tensor, Totals]:
        """One replica's objective, and its totals without the gradients."""
        with step_scope(seed, self._traces, self.options.recompute, self.halves) as scope:
            losses = self.network.batch_losses(batch, self.loader)
        if self.options.recompute and not self._traces:
            self._traces["warned"] = True
            console.warn("train.recompute changes nothing for this model.")
        own = {
            "weight": self.network.batch_weight(batch, losses),
            "audio_seconds": ops.sum(batch["seconds"]),
            "utterances": ops.sum(ops.sign(ops.cast(batch["lengths"], "float32"))),
            **{f"sum/{name}": total for name, (total, _) in losses.items()},
            **{f"count/{name}": count for name, (_, count) in losses.items()},
        }
        self._sums, self.moving_averages = list(own), [variable for variable, _ in scope.updates]
        sums = backend.sum_over_replicas(ops.stop_gradient(ops.stack([ops.reshape(x, ()) for x in own.values()])))
        # Dividing by the count over all replicas makes their gradients add up to the batch's mean.
        counts = ops.maximum(sums[-len(losses) :], 1.0)
        objective = sum(total / counts[place] for place, (total, _) in enumerate(losses.values())) * scale
        return objective, {"gradients": [], "statistics": [value for _, value in scope.updates], "sums": sums}

    @staticmethod
    def merge(past: Totals, new: Totals) -> Totals:
        """Accumulates two batches' totals as if they were one large batch."""
        sums = past["sums"] + new["sums"]
        fraction = new["sums"][0] / ops.maximum(sums[0], 1e-9)

        def mean(old: list[Tensor], added: list[Tensor]) -> list[Tensor]:
            return [x + (y - x) * fraction for x, y in zip(old, added, strict=True)]

        gradients, statistics = mean(past["gradients"], new["gradients"]), mean(past["statistics"], new["statistics"])
        return {"gradients": gradients, "statistics": statistics, "sums": sums}

    def check_update(self, totals: Totals, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Whether to accept the update, what to multiply the gradients by, and their norm."""
        norm, limit = self.norm(totals["gradients"]) / scale, self.options.clip_norm
        checked = ops.concatenate([totals["sums"], norm[None], *(ops.reshape(x, (-1,)) for x in totals["statistics"])])
        accepted = ops.all(ops.isfinite(checked)) & (totals["sums"][0] > 0)
        if self.options.max_gradient_norm:
            accepted &= norm <= self.options.max_gradient_norm
        # Keras takes the optimiser's own `loss_scale_factor` out again.
        factor = (self.optimizer.loss_scale_factor or 1.0) / scale
        return accepted, factor * limit / ops.maximum(norm, limit) if limit else factor, norm

    def update(self, gradients: Sequence[Tensor], fraction: Tensor) -> Tensor:
        """Applies the gradients, and returns the learning rate used. Callbacks see only the unscheduled one."""
        base_rate = ops.convert_to_tensor(self.optimizer.learning_rate) * 1.0
        self.optimizer.learning_rate.assign(base_rate * fraction)
        before = [ops.convert_to_tensor(weight) * 1.0 for weight, _ in self._factors]
        self.optimizer.apply(gradients, self.variables)
        # An update is proportional to the learning rate, so scaling it serves every optimiser.
        for (weight, factor), old in zip(self._factors, before, strict=True):
            weight.assign(old + (ops.convert_to_tensor(weight) - old) * factor)
        self.optimizer.learning_rate.assign(base_rate)
        return base_rate * fraction

    def logs(self, vector: Tensor) -> dict[str, float]:
        """Waits for the device, and copies the update's results to the host in a single transfer."""
        names = [*self._sums, "accepted", "gradient_norm", "learning_rate", "parameter_norm"]
        logs = dict(zip(names, np.asarray(vector).tolist(), strict=True))
        logs["rejected"] = 1 - logs.pop("accepted")
        del logs["weight"]
        return logs


def make_optimizer(options: Train, weights: Sequence[Any], adam: Any) -> Any:
    """Biases and norms have no weight decay. Keras's Adam with weight decay is its AdamW."""
    decay = options.weight_decay
    if options.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(options.learning_rate, options.momentum, weight_decay=decay)
    else:
        decay = ADAMW_DECAY if decay is None and options.optimizer == "adamw" else decay
        optimizer = adam(options.learning_rate, options.beta1, options.beta2, options.epsilon, weight_decay=decay)
    optimizer.exclude_from_weight_decay([weight for weight in weights if len(weight.shape) <= 1])
    return optimizer


def make_schedule(options: Train, total_steps: int, steps_per_epoch: int = 1) -> Schedule:
    """Each schedule rises linearly over `warmup_steps` first."""
    warmup = options.warmup_steps

    def schedule(step: int) -> float:
        fraction = min(step / max(1, warmup), 1.0)
        if options.schedule == "noam":
            fraction = min(fraction, math.sqrt(warmup / step))
        if options.schedule == "cosine":
            # Zero is reached one step past the end, so that the last update still counts.
            progress = min(max((step - warmup) / max(1, total_steps + 1 - warmup), 0.0), 1.0)
            fraction *= 0.5 * (1 + math.cos(math.pi * progress))
        return fraction * options.drop_factor ** sum(step > epoch * steps_per_epoch for epoch in options.drop_epochs)

    return schedule

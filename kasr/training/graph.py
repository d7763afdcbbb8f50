"""The TensorFlow graph of a training step: forward and backward on each replica, summed, then one update."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from kasr import console
from kasr.contracts import Tensor
from kasr.data.batching import Batches
from kasr.inference import Loaded
from kasr.nn.step import step_scope, sum_over_replicas
from kasr.tasks import task_of
from kasr.training.updater import Updater, flatten, sizes

Tensors = dict[str, Tensor]
_ADDED_UP = ("rejected", "audio_seconds", "utterances")


class StepGraph:
    """`run(iterator, count)` makes `count` updates and returns their logs and the last flat gradient."""

    def __init__(self, strategy: Any, recognizer: Loaded, loader: Batches, updater: Updater) -> None:
        self._strategy, self._recognizer, self._loader, self._updater = strategy, recognizer, loader, updater
        self._options = loader.recipe.train
        self._moving: list[Any] = []
        self._scalars: list[str] = []
        self._traces: dict[Any, Any] = {}

    def run(self, iterator: Any, count: Tensor | None) -> Tensors:
        if count is None:
            return self._step(iterator)

        def merge(past: Tensors, new: Tensors) -> Tensors:
            summed = [name for name in new if name in _ADDED_UP or name.startswith(("sum/", "count/"))]
            return new | {name: past[name] + new[name] for name in summed}

        return _repeat(lambda iterator, _: self._step(iterator), iterator, count, merge)

    def _step(self, iterator: Any) -> Tensors:
        if self._options.accumulate == 1:
            totals = self._batch(iterator, tf.constant(0))
        else:
            totals = _repeat(self._batch, iterator, self._options.accumulate, _add)
        weight = totals.pop("weight")
        gradient = totals.pop("gradient") / (tf.maximum(weight, 1.0) * self._updater.loss_scale)
        # A step whose every clip was skipped divides 0 by 0 here, and so is rejected.
        moved = totals.pop("moved") / weight
        loss = tf.add_n([value for name, value in totals.items() if name.startswith("sum/")]) / weight
        return totals | self._updater.apply(gradient, loss, self._moving, moved) | {"gradient": gradient}

    def _batch(self, iterator: Any, part: Tensor) -> Tensors:
        """Sums over the replicas for one batch. Weighted by its count, so batches add up like one big one."""
        place = self._updater.step * self._options.accumulate + tf.cast(part, tf.int64)
        scale = tf.identity(self._updater.loss_scale)
        batches = [next(iterator) for _ in self._strategy.extended.worker_devices]
        batch = self._strategy.experimental_distribute_values_from_function(
            lambda context: batches[context.replica_id_in_sync_group % len(batches)]
        )
        gradient, rest = self._strategy.run(self._replica, (batch, place, scale))
        with tf.device(self._strategy.extended.worker_devices[0]):  # or the sums would travel to the host
            gradient, rest = (self._strategy.reduce("SUM", share, axis=None) for share in (gradient, rest))
        count = len(self._scalars)
        totals = dict(zip(self._scalars, tf.unstack(rest[:count]), strict=True))
        return totals | {"moved": rest[count:], "gradient": gradient * totals["weight"]}

    def _replica(self, batch: Tensors, place: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """The flat gradient, and all else that is summed as a second vector, since each sum is a round of messages."""
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        seed = tf.stack([self._options.seed, place * self._strategy.num_replicas_in_sync + replica])
        task, network = task_of(self._recognizer.bundle.task), self._recognizer.network
        with tf.GradientTape() as tape, step_scope(seed, self._traces, self._options.recompute) as scope:
            losses = task.losses(network, batch, self._loader)
            # Dividing by the count over all replicas makes their gradients add up to the batch's mean.
            means = [total / tf.maximum(sum_over_replicas(count), 1.0) for total, count in losses.values()]
            objective = tf.add_n(means) * scale
        if self._options.recompute and not self._traces:
            console.warn("train.recompute changes nothing for this model.")
        variables = [variable.value for variable in self._updater.variables]
        gradients = tape.gradient(objective, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)

        self._moving = [variable for variable, _ in scope.updates]
        weight = task.weight(batch, losses)
        moved = flatten([tf.ensure_shape(value, each.shape) for each, value in scope.updates]) * weight
        scalars = {
            "weight": weight,
            "audio_seconds": tf.reduce_sum(batch["seconds"]),
            "utterances": tf.reduce_sum(tf.cast(batch["lengths"] > 0, tf.float32)),
            **{f"sum/{name}": total for name, (total, _) in losses.items()},
            **{f"count/{name}": count for name, (_, count) in losses.items()},
        }
        self._scalars = list(scalars)
        rest = tf.concat([tf.stack([tf.ensure_shape(each, ()) for each in scalars.values()]), moved], 0)
        return tf.ensure_shape(flatten(gradients), [sum(sizes(variables))]), rest


def _add(past: Tensors, new: Tensors) -> Tensors:
    return {name: past[name] + new[name] for name in new}


def _repeat(
    function: Callable[[Any, Tensor], Tensors],
    iterator: Any,
    count: Tensor,
    merge: Callable[[Tensors, Tensors], Tensors],
) -> Tensors:
    """Merges `count` calls of function(iterator, index), tracing it only once."""
    traced = tf.function(function, autograph=False).get_concrete_function(iterator, tf.TensorSpec((), tf.int32))
    zeros = {name: tf.zeros(tensor.shape, tensor.dtype) for name, tensor in traced.structured_outputs.items()}
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, totals: (index + 1, merge(totals, traced(iterator, index))),
        (tf.constant(0), zeros),
        parallel_iterations=1,
    )[1]

"""The step on TensorFlow. Each replica accumulates gradients; after one all-reduce, each updates its own weights."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.data.batching import Batch, Batches
from kasr.nn import Network, backend
from kasr.nn.backend.tensorflow_tracing import pack, unpack
from kasr.nn.step import step_scope
from kasr.training.step import Step, Totals

#: Gradients are all-reduced in vectors of about N values, since each message has a cost and each vector is a copy.
VALUES_PER_MESSAGE = 1 << 22
#: TensorFlow describes a pack in memory that grows with the square of this.
TENSORS_PER_PACK = 48
_GRADIENT_OPTIONS = ("clipnorm", "global_clipnorm", "clipvalue", "loss_scale_factor", "gradient_accumulation_steps")


class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam in one operation for each weight, in place of some thirty, which keeps the graph small."""

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        step, lr = tf.cast(self.iterations + 1, tf.float32), tf.convert_to_tensor(self.learning_rate)
        beta1, beta2, epsilon = (tf.constant(each) for each in (self.beta_1, self.beta_2, self.epsilon))
        powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
        adam = functools.partial(tf.raw_ops.ResourceApplyAdam, lr=lr, beta1=beta1, beta2=beta2, epsilon=epsilon)
        self._adam = functools.partial(adam, **powers)
        self._decay = functools.partial(tf.raw_ops.ResourceApplyGradientDescent, alpha=lr * (self.weight_decay or 0))
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Any) -> None:
        if self.weight_decay and self._use_weight_decay(variable):
            self._decay(var=variable.handle, delta=variable.value())
        index = self._get_variable_index(variable)
        m, v = (slots[index].value.handle for slots in (self._momentums, self._velocities))
        self._adam(var=variable.handle, m=m, v=v, grad=gradient)

    def _apply_weight_decay(self, variables: Any) -> None:
        """`update_step` does it."""


class TensorFlowStep(Step):
    """Here `totals` is a list, with the packed totals of each replica on this machine."""

    def __init__(self, network: Network, loader: Batches, optimizer: Any, strategy: Any, replicas: range) -> None:
        """`replicas` are the indices of this machine's replicas."""
        super().__init__(network, loader, optimizer)
        self._strategy, self._devices, self._replicas = strategy, strategy.extended.worker_devices, replicas
        on_one_cpu = backend.has_cpu_kernels() and len(replicas) == 1
        self.halves = on_one_cpu and self.options.op_threads == 1 and network.model_options.halves_batches
        #: The functions of a step, by name, once they have been traced.
        self.graphs: dict[str, Any] = {}

    def build_optimizer(self) -> None:
        with self._strategy.scope():
            super().build_optimizer()

    def place(self, shard: Batch, replica: int) -> dict[str, Tensor]:
        """int32 tensors stay on the host, where TensorFlow's GPU kernels expect them."""
        if self.halves and len(shard["lengths"]) == 1:  # Some kernels return junk for a half without rows.
            shard = {name: np.concatenate([array, np.zeros_like(array)]) for name, array in shard.items()}
        with tf.device("CPU:0"):
            tensors = {name: tf.constant(array) for name, array in shard.items()}
        if "GPU" not in self._devices[replica]:
            return tensors
        with tf.device(self._devices[replica]):
            return {name: x if x.dtype == tf.int32 else tf.identity(x) for name, x in tensors.items()}

    def accumulate(self, totals: Any, shards: Sequence[Any], number: int, scale: float) -> list[Any]:
        seeds = [tf.constant(self.seed(number * self._strategy.num_replicas_in_sync + own)) for own in self._replicas]
        arguments = list(zip(shards, seeds, strict=True)), tf.constant(scale, tf.float32)
        if self.graphs:
            new = self._run(self._differentiate, *arguments)
            return new if totals is None else self._run(self._merge, totals, new)
        # The graph's first run takes seconds. Meanwhile Python builds the optimiser and traces the other graphs.
        specs, scalar = {name: tf.TensorSpec(*spec) for name, spec in self.loader.specs.items()}, tf.TensorSpec(())
        graph = self._graph(self._differentiate, [(specs, tf.TensorSpec((2,), tf.int32))] * len(shards), scalar)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(self._run, self._differentiate, *arguments)
            self.build_optimizer()
            if self.options.accumulate > 1:
                self._graph(
                    self._update, _outputs(self._graph(self._reduce_and_check, _outputs(graph), scalar)), scalar
                )
            else:
                self._graph(self._update, _outputs(graph), scalar)
        return running.result()

    def apply(self, totals: list[Any], fraction: float, scale: float) -> np.ndarray:
        if self.options.accumulate > 1:
            totals[:] = self._run(self._reduce_and_check, totals, tf.constant(scale, tf.float32))
        if (logs := totals[0]["update_logs"].numpy())[-2]:
            return np.append(logs, self._run(self._update, totals, tf.constant(fraction, tf.float32)))
        return np.append(logs, [float(self.optimizer.learning_rate) * fraction, self._run(self._parameter_norm)])

    def gradients(self, totals: list[Any]) -> list[Tensor]:
        return self._unpacked(totals)[0]["gradients"]

    def local_gradient_norm(self, batch: Batch) -> float:
        with tf.GradientTape() as tape, step_scope(None):
            losses = self.network.batch_losses(self.place(batch, 0), self.loader)
            loss = tf.add_n([total / tf.maximum(count, 1.0) for total, count in losses.values()])
        return float(self.norm(tape.gradient(loss, [each.value for each in self.variables])) + 0 * loss)

    def norm(self, tensors: Sequence[Tensor]) -> Tensor:
        return tf.linalg.global_norm(tensors)

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        graph = self._graph(function, *arguments)
        with _without_grappler() if backend.has_cpu_kernels() else contextlib.nullcontext():
            return graph(*tf.nest.flatten(arguments))

    def _graph(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The graph of `function`, which is traced once for arguments like these."""
        if (name := function.__name__) not in self.graphs:
            flat = tf.function(lambda *x: function(*tf.nest.pack_sequence_as(arguments, x)), autograph=False)
            with backend.garbage_collection_paused():
                self.graphs[name] = flat.get_concrete_function(*tf.nest.flatten(arguments))
        return self.graphs[name]

    def _on_each(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Runs `function(value)` on each replica, with that replica's item of `values`."""

        def own() -> Any:
            number = tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)
            return function(values[number % len(values)])

        return self._strategy.run(own)

    def _packed(self, totals: list[Any]) -> list[Any]:
        """Packs each replica's lists into a few tensors without a copy, since each argument costs Python time."""
        packed = []
        for own, device in zip(totals, self._devices, strict=True):
            with tf.device(device):
                lists = tuple(map(pack, _groups([*own["gradients"], *own["statistics"]])))
            packed.append({name: x for name, x in own.items() if not isinstance(x, list)} | {"lists": lists})
        return packed

    def _unpacked(self, packed: list[Any]) -> list[Any]:
        specs, totals = [tf.TensorSpec(each.shape) for each in (*self.variables, *self.moving_averages)], []
        for own, device in zip(packed, self._devices, strict=True):
            with tf.device(device):
                lists = [x for group in map(unpack, own["lists"], _groups(specs)) for x in group]
            parts = {"gradients": lists[: len(self.variables)], "statistics": lists[len(self.variables) :]}
            totals.append({name: x for name, x in own.items() if name != "lists"} | parts)
        return totals

    def _differentiate(self, shards_and_seeds: Sequence[Any], scale: Tensor) -> list[Any]:
        def replica(own: tuple[dict[str, Tensor], Tensor]) -> Totals:
            with tf.GradientTape() as tape:
                objective, totals = self.forward(*own, scale)
            variables = [variable.value for variable in self.variables]
            gradients = tape.gradient(objective, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
            totals["gradients"] = [tf.convert_to_tensor(each) for each in gradients]
            return totals

        totals = self._packed(self._local(self._on_each(replica, shards_and_seeds)))
        return self._reduce_and_check(totals, scale) if self.options.accumulate == 1 else totals  # which saves a call

    def _merge(self, past: list[Any], new: list[Any]) -> list[Any]:
        pairs = list(zip(self._unpacked(past), self._unpacked(new), strict=True))
        return self._packed(self._local(self._on_each(lambda pair: self.merge(*pair), pairs)))

    def _reduce_and_check(self, packed: list[Any], scale: Tensor) -> list[Any]:
        """All-reduces the gradients. The first replica's totals gain `update_logs` and the gradients' `factor`."""
        totals = self._unpacked(packed)
        if self._strategy.num_replicas_in_sync > 1:
            totals = self._local(self._on_each(lambda own: own | {"gradients": _all_reduce(own["gradients"])}, totals))
            packed = self._packed(totals)
        with tf.device(self._devices[0]):
            accepted, factor, norm = self.check_update(totals[0], scale)
            logs = tf.concat([totals[0]["sums"], [tf.cast(accepted, tf.float32), norm]], 0)
        return [packed[0] | {"update_logs": logs, "factor": factor}, *packed[1:]]

    def _update(self, packed: list[Any], fraction: Tensor) -> Tensor:
        """Applies the update, and returns the learning rate and the norm of the new weights."""
        totals, factor = self._unpacked(packed), packed[0]["factor"]
        gradients = self._on_each(lambda own: [tf.raw_ops.Mul(x=x, y=factor) for x in own["gradients"]], totals)
        if any(getattr(self.optimizer, name) for name in _GRADIENT_OPTIONS):  # Keras computes with one copy of them.
            gradients = self._local(gradients)[0]
        # Across replicas, the optimiser does not add the gradients up a second time.
        lr = tf.distribute.get_replica_context().merge_call(lambda _: self.update(gradients, fraction))
        for place, variable in enumerate(self.moving_averages):
            for copy, own in zip(self._local(variable.value), totals, strict=True):
                copy.assign(own["statistics"][place], read_value=False)
        return tf.stack([lr, self._parameter_norm()])

    def _parameter_norm(self) -> Tensor:
        with tf.device(self._devices[0]):
            return self.norm([self._local(each.value)[0] for each in self.variables])

    def _local(self, values: Any) -> list[Any]:
        return list(self._strategy.experimental_local_results(values))


@contextlib.contextmanager
def _without_grappler() -> Iterator[None]:
    """On a CPU, optimising the whole step takes longer than tracing it, and gains nothing."""
    before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


def _groups(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + TENSORS_PER_PACK] for start in range(0, len(items), TENSORS_PER_PACK)]


def _outputs(graph: Any) -> Any:
    return tf.nest.map_structure(tf.TensorSpec.from_tensor, graph.structured_outputs)


def _all_reduce(tensors: Sequence[Tensor]) -> list[Tensor]:
    sizes = [math.prod(each.shape) for each in tensors]
    messages, summed = np.cumsum(sizes) // VALUES_PER_MESSAGE, []
    for _, group in itertools.groupby(range(len(tensors)), functools.partial(np.take, messages)):
        members = list(group)
        flat = tf.concat([tf.reshape(tensors[index], [-1]) for index in members], 0)
        parts = tf.split(tf.distribute.get_replica_context().all_reduce("SUM", flat), [sizes[i] for i in members])
        summed += [tf.reshape(part, tensors[index].shape) for part, index in zip(parts, members, strict=True)]
    return summed

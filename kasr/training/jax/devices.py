"""A `keras.distribution` over this machine's devices: copies of the model, each of which may be split."""

import contextlib
from typing import Any

import jax
from keras import distribution

from kasr.data.batching import Batches
from kasr.errors import UsageError
from kasr.io import console
from kasr.nn import Network
from kasr.recipe import Train
from kasr.training.devices import Devices, too_few_devices, too_late_to_split
from kasr.training.jax.step import JaxStep


class SplitWeights(distribution.ModelParallel):
    """Splits each matrix and kernel along its last axis that divides evenly. XLA inserts the communication."""

    def get_variable_layout(self, variable: Any) -> Any:
        shape, parts = variable.shape, self.device_mesh.shape[1]
        even = [axis for axis, size in enumerate(shape) if len(shape) > 1 and parts > 1 and size % parts == 0]
        axes = ["model" if [axis] == even[-1:] else None for axis in range(len(shape))]
        return distribution.TensorLayout(axes, self.device_mesh)


class JaxDevices(Devices):
    """All GPUs or TPUs, or the first `train.devices`. Without one, the CPU, split into that many logical devices."""

    library, gpu_remedy = "JAX", "pip install 'jax[cuda13]'"

    def __init__(self, options: Train) -> None:
        parts = options.model_parallel
        count = None if options.devices == "auto" else options.devices
        if (cpus := count or parts) > 1:
            with contextlib.suppress(RuntimeError):  # If JAX has started, it may have enough.
                jax.config.update("jax_num_cpu_devices", cpus)
        with console.silenced():
            found = jax.local_devices()
        kind = found[0].platform
        self.accelerated = kind != "cpu"
        count = count or (len(found) if self.accelerated else parts)
        if count > len(found) and self.accelerated:
            raise too_few_devices(count, len(found), kind.upper())
        if count > len(found):
            raise too_late_to_split(count, "JAX")
        if count % parts:
            raise UsageError(f"train.model_parallel: {parts} does not divide the number of devices, which is {count}.")
        chosen = found[:count]
        self.names, self.replicas = [f"{kind.upper()}:{each.id}" for each in chosen], count // parts
        self.capability = 8 if kind == "tpu" else 0
        if kind == "gpu":
            self.capability = min(float(each.compute_capability) for each in chosen)
        keras_devices = distribution.list_devices()[:count]
        self._mesh = distribution.DeviceMesh((self.replicas, parts), ["batch", "model"], keras_devices)
        self._distribution = SplitWeights(layout_map=distribution.LayoutMap(self._mesh))

    def scope(self) -> Any:
        return self._distribution.scope()

    def step(self, network: Network, loader: Batches, optimizer: Any) -> JaxStep:
        with self.scope():
            optimizer.build(network.trainable_weights)
        return JaxStep(network, loader, optimizer, self._mesh.backend_mesh)

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)

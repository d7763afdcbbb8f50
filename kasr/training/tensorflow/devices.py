"""A MirroredStrategy on this machine's devices, or a MultiWorkerMirroredStrategy on several machines."""

import contextlib
import errno
import functools
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.data.batching import Batches
from kasr.errors import KasrError, UsageError
from kasr.io import console
from kasr.nn import Network
from kasr.nn.backend.tensorflow import limit_op_threads
from kasr.recipe import Train
from kasr.recipe.cluster import Cluster
from kasr.training.devices import Devices, too_few_devices, too_late_to_split
from kasr.training.tensorflow.step import FusedAdam, TensorFlowStep

#: TensorFlow 2.22 has machine code for no later card.
NEWEST_CAPABILITY = 9.0
#: Long enough for the slowest worker's first check of a large corpus.
JOIN_TIMEOUT_MINUTES = 120
#: The errors that mean that another worker has been lost.
_LOST = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.DeadlineExceededError)


class TensorFlowDevices(Devices):
    """All GPUs, or the first `train.devices`. Without one, the CPU, split into that many logical devices."""

    adam: ClassVar[Any] = FusedAdam
    library, gpu_remedy = "TensorFlow", "pip install '.[gpu]'"

    def __init__(self, options: Train, cluster: Cluster) -> None:
        count = None if options.devices == "auto" else options.devices
        gpus = _chosen_gpus(count)
        details = [tf.config.experimental.get_device_details(each) for each in gpus]
        capabilities = [float("{}.{}".format(*each.get("compute_capability", (0, 0)))) for each in details]
        self.accelerated, self.capability, self._many = bool(gpus), min(capabilities, default=0), cluster.size > 1
        if max(capabilities, default=0) > NEWEST_CAPABILITY:
            console.warn(
                "TensorFlow has no machine code for this GPU, so the driver compiles it first, which can take half "
                "an hour, or fail. KERAS_BACKEND=jax supports it."
            )
        if not gpus:  # With a GPU, the few operations on the CPU should have all its threads.
            limit_op_threads(options.op_threads)
        self.strategy = _strategy(gpus, count, cluster)
        own = self.strategy.extended.worker_devices
        self.names = [device.rpartition("device:")[2] for device in own]
        self.shards = self.replicas = self.strategy.num_replicas_in_sync
        self.own_shards = range(cluster.index * len(own), (cluster.index + 1) * len(own))
        self._sum = tf.function(self._summed, autograph=False)

    def scope(self) -> Any:
        return self.strategy.scope()

    def step(self, network: Network, loader: Batches, optimizer: Any) -> TensorFlowStep:
        # Keras notes the strategy that an optimiser is made under, and a user's is made under none.
        optimizer._distribution_strategy = self.strategy
        return TensorFlowStep(network, loader, optimizer, self.strategy, self.own_shards)

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError)

    def sum_over_workers(self, words: np.ndarray) -> np.ndarray:
        return self._sum(tf.constant(words)).numpy()

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            with super().explaining_errors():
                yield
        except _LOST as error:
            if not self._many:
                raise
            raise KasrError(
                "Another worker has failed or cannot be reached, so this one stops too; its log has the cause. "
                "Start all the workers again with the same command to resume from the last checkpoint."
            ) from error

    def _summed(self, words: Tensor) -> Tensor:
        def contribution(context: Any) -> Tensor:
            return words if context.replica_id_in_sync_group == self.own_shards[0] else tf.zeros_like(words)

        values = self.strategy.experimental_distribute_values_from_function(contribution)
        return self.strategy.reduce("SUM", values, None)


def _chosen_gpus(count: int | None) -> list[Any]:
    """The GPUs to use. Unless TensorFlow has started, the others are hidden so that it takes no memory there."""
    gpus = tf.config.get_visible_devices("GPU")
    if gpus and count and count > len(gpus):
        raise too_few_devices(count, len(gpus), "GPU")
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices(gpus[:count], "GPU")
    return gpus[:count]


def _strategy(gpus: list[Any], count: int | None, cluster: Cluster) -> Any:
    if cluster.size > 1:
        if not gpus and count not in (None, 1):
            raise UsageError("train.devices: a worker without a GPU has one device. Start more workers instead.")
        return join(cluster, nccl=bool(gpus))
    with console.silenced():
        if gpus:
            return tf.distribute.MirroredStrategy([f"GPU:{index}" for index in range(len(gpus))])
        if count and count > 1:
            _split_cpu(count)
        names = [f"CPU:{index}" for index in range(count or 1)]
        return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice())


def _split_cpu(count: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    except RuntimeError as error:
        if len(tf.config.list_logical_devices("CPU")) < count:
            raise too_late_to_split(count, "TensorFlow") from error


@functools.cache
def join(cluster: Cluster, nccl: bool) -> Any:
    """The strategy, once every worker has joined. A process can join only once, so later jobs reuse it."""
    _require_free(cluster.addresses[cluster.index])
    console.say(f"Worker {cluster.index} of {cluster.size}: waiting for the others.")
    strategy: Future[Any] = Future()
    # Left to itself, TensorFlow sends a GPU's gradients through the host.
    options = tf.distribute.experimental.CommunicationOptions(implementation="NCCL" if nccl else "AUTO")

    def wait() -> None:
        try:
            strategy.set_result(tf.distribute.MultiWorkerMirroredStrategy(communication_options=options))
        except Exception as error:
            strategy.set_exception(error)

    threading.Thread(target=wait, daemon=True).start()  # TensorFlow's own wait ignores Ctrl-C.
    try:
        return strategy.result(60 * JOIN_TIMEOUT_MINUTES)
    except RuntimeError as error:
        raise UsageError("TF_CONFIG: TensorFlow has already started in this process. Build the job first.") from error
    except (TimeoutError, tf.errors.OpError) as error:
        raise KasrError(
            f"The workers at {', '.join(cluster.addresses)} did not all meet. Start each with its own index in "
            "TF_CONFIG, let them reach each other's ports, and read the logs of any that have stopped."
        ) from error


def _require_free(address: str) -> None:
    """TensorFlow would share a port with a worker that is left over from an earlier start."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_server((host, int(port))).close()
    except OverflowError as error:
        raise UsageError(f"TF_CONFIG: {address} has no valid port.") from error
    except OSError as error:
        if error.errno == errno.EADDRINUSE:  # The name itself may be a service's, which cannot be bound.
            raise KasrError(
                f"{address} is in use. Stop what is left of an earlier start, or choose another port."
            ) from error

"""Which devices a run uses."""

import contextlib
import os
import shutil
import subprocess
from typing import Any

import tensorflow as tf

from kasr import console
from kasr.cluster import Cluster
from kasr.errors import UsageError
from kasr.training.joining import join


def make_strategy(devices: int | str, cluster: Cluster) -> Any:
    """All GPUs, or the first `devices`. Without one, the CPU, split into that many logical devices.

    In a cluster, they are this worker's part of it.
    """
    count = None if devices == "auto" else int(devices)
    if gpus := tf.config.list_physical_devices("GPU"):
        if count and count > len(gpus):
            raise UsageError(f"train.devices: {count} were asked for, and there are {len(gpus)} GPUs.")
        names = [f"GPU:{index}" for index in range(count or len(gpus))]
    if cluster.size > 1:
        if not gpus and count not in (None, 1):
            raise UsageError("train.devices: a worker without a GPU has one device. Start more workers instead.")
        return join(cluster, tuple(gpus[:count]))
    if not gpus:
        _split_cpu(count or 1)
        names = [f"CPU:{index}" for index in range(count or 1)]
    with console.silenced():
        return tf.distribute.MirroredStrategy(names, None if gpus else tf.distribute.ReductionToOneDevice())


def limit_op_threads(count: int | None) -> None:
    """Only speed depends on this, so it is no error if TensorFlow has started and it is too late."""
    if count:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(count)


def describe_devices(strategy: Any) -> str:
    own = strategy.extended.worker_devices
    workers = strategy.num_replicas_in_sync // len(own)
    return ", ".join(device.rpartition("device:")[2] for device in own) + f" of each of {workers} workers" * (
        workers > 1
    )


def unused_gpu_warning() -> str | None:
    """What to tell somebody whose NVIDIA GPU TensorFlow does not see."""
    hidden_on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    program = shutil.which("nvidia-smi")
    if tf.config.list_physical_devices("GPU") or hidden_on_purpose or not program:
        return None
    try:
        listing = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not listing.startswith("GPU "):
        return None
    name = listing.splitlines()[0].partition(": ")[2].partition(" (UUID")[0]
    return (
        f"This machine has a GPU ({name}) that TensorFlow cannot use, so training runs on the CPU. "
        "Install the CUDA libraries with `pip install 'tensorflow[and-cuda]'`; --verbose shows what failed to load."
    )


def _split_cpu(count: int) -> None:
    if count == 1:
        return
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    except RuntimeError as error:
        if len(tf.config.list_logical_devices("CPU")) < count:
            raise UsageError(
                f"train.devices: TensorFlow has already started in this process, and the CPU can no longer "
                f"be split in {count}. Build this job first, in a new process."
            ) from error

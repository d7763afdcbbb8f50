"""Forms the group of workers."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from kasr import console
from kasr.cluster import Cluster


def join(cluster: Cluster, gpus: Sequence[Any]) -> Any:
    console.say(f"Worker {cluster.index} of {cluster.size}: waiting for the others.")
    return tf.distribute.MultiWorkerMirroredStrategy()

"""Forms the group of workers."""

import errno
import functools
import socket
import threading
from concurrent.futures import Future
from typing import Any

import tensorflow as tf

from kasr.errors import KasrError, UsageError
from kasr.io import console
from kasr.recipe.cluster import Cluster

#: Long enough for the slowest worker's first check of a large corpus.
PATIENCE_MINUTES = 120


@functools.cache
def join(cluster: Cluster, nccl: bool) -> Any:
    """The strategy, once every worker has come. A process can join only once, so its later jobs get the same."""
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

    threading.Thread(target=wait, daemon=True).start()  # TensorFlow's own wait is deaf to Ctrl-C.
    try:
        return strategy.result(60 * PATIENCE_MINUTES)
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

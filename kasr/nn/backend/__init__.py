"""The little that `keras.ops` cannot do, or does slowly, with the same names for TensorFlow and for JAX.

Import this package before Keras: it loads the back end without its start-up noise.
"""

import gc
import logging
import os
from typing import TYPE_CHECKING

from kasr.errors import KasrError, UsageError
from kasr.io import console
from kasr.io.process import garbage_collection_paused
from kasr.recipe import backends

NAME = os.environ["KERAS_BACKEND"] = backends.chosen_backend()
_REMEDIES = {
    "tensorflow": "Install the full kasr (`pip install .` in its repository), or use an export, which runs without it.",
    "jax": "Install kasr's extra `jax`, or unset KERAS_BACKEND.",
}


# Keeps freed tensors for the next step. The system's allocator would fault every large one in again, page by page.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
# Either back end would otherwise take most of every card's memory at once, also on cards that it does not use.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if not console.verbose():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

try:
    with console.silenced(), garbage_collection_paused():
        import keras

        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            tf.config.list_physical_devices()  # CUDA reports here, whatever the log level.
        gc.freeze()  # These million objects live as long as the process, and each collection would visit them.
except ModuleNotFoundError as error:
    raise KasrError(f"This needs {error.name}, which is not installed. {_REMEDIES[NAME]}") from error

if keras.backend.backend() != NAME:
    raise UsageError(
        f"Keras is already running on {keras.backend.backend()}. Set KERAS_BACKEND to tensorflow or jax before "
        "importing it."
    )
if not console.verbose():
    for library in (NAME, "absl"):
        logging.getLogger(library).setLevel(logging.ERROR)

if TYPE_CHECKING or NAME == "tensorflow":
    from kasr.nn.backend.tensorflow import *  # noqa: F403
else:
    from kasr.nn.backend.jax import *  # noqa: F403

"""Imports TensorFlow and Keras without their start-up noise. Import this module before either."""

import logging
import os

from kasr import console
from kasr.errors import KasrError
from kasr.nn import collector

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
# Keeps freed tensors for the next step. The system's allocator would fault every large one in again, page by page.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
if not console.verbose():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

try:
    with console.silenced(), collector.paused():
        import keras
        import tensorflow as tf

        tf.config.list_physical_devices()  # CUDA reports here, whatever the log level.
except ModuleNotFoundError as error:
    raise KasrError(
        f"This needs {error.name}, which is not installed. Install kasr with its dependencies, "
        "or use an export folder, which runs without TensorFlow."
    ) from error

if keras.backend.backend() != "tensorflow":
    raise KasrError(f"Keras runs on {keras.backend.backend()} here. Set KERAS_BACKEND=tensorflow for kasr.")
if not console.verbose():
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)

"""The little that `keras.ops` cannot do, or does slowly, with the same names for TensorFlow and for JAX.

Import this package before Keras: it loads the back end without its start-up noise.
"""

from typing import TYPE_CHECKING

from kasr.nn.backend.loading import NAME

if TYPE_CHECKING or NAME == "tensorflow":
    from kasr.nn.backend.tensorflow import *  # noqa: F403
else:
    from kasr.nn.backend.jax import *  # noqa: F403

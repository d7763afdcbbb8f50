"""A front end's features, one clip at a time."""

import functools
from collections.abc import Callable

import numpy as np

import kasr.nn  # noqa: F401  # isort: skip
import tensorflow as tf

from kasr.contracts import Features, Tensor
from kasr.nn import FrontEnd


@functools.cache
def extractor(options: Features) -> Callable[[np.ndarray], np.ndarray]:
    """A function from samples [N] to features [T, F], before they are normalised."""
    front_end = FrontEnd(options)

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.float32)], autograph=False)
    def extract(samples: Tensor) -> Tensor:
        return front_end(samples[None], tf.shape(samples), stop="features")[0][0]

    return lambda samples: extract(samples).numpy()

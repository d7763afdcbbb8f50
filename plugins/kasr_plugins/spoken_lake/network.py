"""The audio Q-network, and the feature extractor of its environment.

The network's front end and GRU have the same layer names as `gru_ctc`'s, so `init.from` works in both directions.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import kasr.nn  # noqa: F401  # isort: skip
import keras
import tensorflow as tf
from keras import layers, ops

from kasr.contracts import Features, Tensor
from kasr.nn import FrontEnd
from kasr.recipe import choose
from kasr_plugins.spoken_lake.agent import ACTIONS
from kasr_plugins.spoken_lake.recipe import Aqn


class _Values(keras.Model):
    def __init__(self, options: Aqn, inputs: int) -> None:
        super().__init__(name="model")
        self.gru = choose("models", {"name": "gru_ctc", "width": options.width}, "agent").build(inputs, 1).gru
        self.hidden = layers.Dense(options.hidden, options.activation, name="hidden")
        # The weights start small: nearly every early target is zero, and the quickest way down from large values is to
        # kill the ReLUs.
        self.values = layers.Dense(len(ACTIONS), kernel_initializer="random_uniform", name="values")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.action_values(self.summarise(x, lengths))

    def summarise(self, x: Tensor, lengths: Tensor) -> Tensor:
        return ops.take_along_axis(self.gru(x), lengths[:, None, None] - 1, axis=1)[:, 0]

    def action_values(self, summary: Tensor) -> Tensor:
        return self.values(self.hidden(summary))


class QNetwork(keras.Model):
    """Features [B, T, F], not yet normalised, and lengths [B] to the actions' values [B, 4]."""

    def __init__(self, options: Aqn, features: Features) -> None:
        super().__init__(name="network")
        self.front_end = FrontEnd(features, name="front_end")
        self.model = _Values(options, features.size)
        self(ops.zeros((1, 1, features.size)), ops.ones(1, "int32"))

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.model(*self.front_end(x, lengths, start="features"))

    def summarise(self, x: Tensor, lengths: Tensor) -> Tensor:
        """The GRU's state [B, width] after each clip's last frame, which is the input of `model.action_values`."""
        return self.model.summarise(*self.front_end(x, lengths, start="features"))


@functools.cache
def extractor(options: Features) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from samples [N] to features [T, F], which are not normalised."""
    front_end = FrontEnd(options)

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.float32)], autograph=False)
    def extract(samples: Tensor) -> Tensor:
        return front_end(samples[None], tf.shape(samples), stop="features")[0][0]

    return lambda samples: extract(samples).numpy()

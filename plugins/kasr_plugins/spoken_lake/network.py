"""The audio Q-network. Its front end and its GRU have the names of `gru_ctc`'s, so `init.from` works both ways."""

from typing import Any

import kasr.nn  # noqa: F401  # isort: skip
import keras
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
        # Nearly every early target is zero, and the quickest way down from large values is to kill the ReLUs.
        self.values = layers.Dense(len(ACTIONS), kernel_initializer="random_uniform", name="values")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.rate(self.summarise(x, lengths))

    def summarise(self, x: Tensor, lengths: Tensor) -> Tensor:
        return ops.take_along_axis(self.gru(x), lengths[:, None, None] - 1, axis=1)[:, 0]

    def rate(self, summary: Tensor) -> Tensor:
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
        """The GRU's state [B, width] after each clip's last frame, which `model.rate` turns into values."""
        return self.model.summarise(*self.front_end(x, lengths, start="features"))

"""PCEN without a loop over the frames."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Carry, magnitude, only_valid
from kasr_plugins.pcen import Pcen

EPSILON = 1e-6
SCALE = 32768.0
NEGLIGIBLE = 1e-16  # Even the loudest frame, with this weight, is far below EPSILON.


class EnergyNorm(keras.layers.Layer):
    """Power [B, T, bins] to features of the same shape."""

    def __init__(self, options: Pcen, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.options = options
        self.decay = math.exp(-1000 * options.hop / (options.smoothing_ms * options.sample_rate))

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        energy = SCALE * magnitude(x)
        return self._compressed(energy, self._smoothed(energy)), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        energy = SCALE * magnitude(only_valid(x, valid))
        fading = (self.decay ** np.arange(1, x.shape[1] + 1)).astype(np.float32)[:, None]
        average = self._smoothed(energy) + fading * carry.get("pcen", (x.shape[0], 1, x.shape[2]))
        carry.set("pcen", average[:, -1:])
        return self._compressed(energy, average), valid

    def _smoothed(self, energy: Tensor) -> Tensor:
        """M[t] = decay M[t - 1] + (1 - decay) E[t], starting from zero. Each pass doubles how far back it reaches."""
        average, reach = (1 - self.decay) * energy, 1
        while self.decay**reach > NEGLIGIBLE and reach < (energy.shape[1] or math.inf):
            average += self.decay**reach * ops.pad(average, [[0, 0], [reach, 0], [0, 0]])[:, :-reach]
            reach *= 2
        return average

    def _compressed(self, energy: Tensor, average: Tensor) -> Tensor:
        gain, bias, power = self.options.gain, self.options.bias, self.options.power
        return ops.power(energy * ops.power(EPSILON + average, -gain) + bias, power) - bias**power

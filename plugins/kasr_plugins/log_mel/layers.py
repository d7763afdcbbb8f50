"""The mel filter bank."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Carry, keep_float

FLOOR = 1e-6


class LogFilterBank(keras.layers.Layer):
    """Power [B, T, bins] to log energies [B, T, bands]."""

    def __init__(self, filters: np.ndarray, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.filters = filters

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # Flattened here, since TensorFlow would flatten the frames with sizes that it fetches from the GPU.
        energies = ops.matmul(ops.reshape(x, (-1, len(self.filters))), keep_float(self.filters, x))
        return ops.reshape(ops.log(energies + FLOOR), (*ops.shape(x)[:2], self.filters.shape[1])), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.call(x, valid)

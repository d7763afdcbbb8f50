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
        return ops.log(ops.matmul(x, keep_float(self.filters, x)) + FLOOR), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.call(x, valid)

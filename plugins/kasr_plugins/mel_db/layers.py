"""The mel filter bank, and the conversion to decibels."""

import math
from typing import Any

import keras
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import keep_float, magnitude, slaney_filters
from kasr_plugins.mel_db import MelDecibels

REFERENCE, RANGE_DB, FLOOR = 20.0, 100.0, 1e-5


class Decibels(keras.layers.Layer):
    """Power [B, T, bins], with zeros in its padding, to [B, T, bands]."""

    def __init__(self, options: MelDecibels, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.filters = slaney_filters(options, options.window)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = ops.maximum(ops.matmul(magnitude(x), keep_float(self.filters, x)), FLOOR)
        decibels = 20 / math.log(10) * ops.log(x / REFERENCE)
        decibels = ops.maximum(decibels, ops.max(decibels, (1, 2), keepdims=True) - RANGE_DB)
        return ops.clip(decibels / RANGE_DB + 1, 0.0, 1.0), lengths

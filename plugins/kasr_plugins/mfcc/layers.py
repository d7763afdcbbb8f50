"""The MFCC layer: mel filters over the magnitude, a logarithm, and a cosine transform."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Carry, keep_float, magnitude, mel_filters
from kasr_plugins.mfcc import Mfcc

FLOOR = 1e-12


class Cepstrum(keras.layers.Layer):
    """Power [B, T, bins] to [B, T, coefficients]."""

    def __init__(self, options: Mfcc, size: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        bands, sample_rate = options.bands, options.sample_rate
        self.filters = mel_filters(bands, size, sample_rate, options.min_hz, options.top_hz)
        self.filters[: int(1.5 + options.min_hz * size / sample_rate)] = 0  # where TensorFlow's filters begin
        angles = np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(options.coefficients))
        self.cosines = (np.sqrt(2 / bands) * np.cos(angles)).astype(np.float32)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = ops.log(ops.maximum(ops.matmul(magnitude(x), keep_float(self.filters, x)), FLOOR))
        return ops.matmul(x, keep_float(self.cosines, x)), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.call(x, valid)

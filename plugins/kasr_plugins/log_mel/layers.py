"""The mel filter bank."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Carry, keep_float

FLOOR = 1e-6


def mel_filters(bands: int, fft_size: int, rate: int, min_hz: float, max_hz: float) -> np.ndarray:
    """[bins, bands] triangles of height one."""

    def mel(hertz: Any) -> Any:
        return 1127 * np.log1p(hertz / 700)

    edges = np.linspace(mel(min_hz), mel(max_hz), bands + 2)
    bins = mel(np.fft.rfftfreq(fft_size, 1 / rate))[:, None]
    return np.maximum(0, 1 - np.abs(bins - edges[1:-1]) / (edges[1] - edges[0])).astype(np.float32)


class LogFilterBank(keras.layers.Layer):
    """Power [B, T, bins] to log energies [B, T, bands]."""

    def __init__(self, filters: np.ndarray, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.filters = filters

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return ops.log(ops.matmul(x, keep_float(self.filters, x)) + FLOOR), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.call(x, valid)

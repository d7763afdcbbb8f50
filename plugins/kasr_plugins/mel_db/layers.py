"""Slaney's mel filters, and the conversion to decibels."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import keep_float, magnitude
from kasr_plugins.mel_db import MelDecibels

REFERENCE, RANGE_DB, FLOOR = 20.0, 100.0, 1e-5
_LOG_STEP = math.log(6.4) / 27  # The scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.


def slaney_filters(options: MelDecibels) -> np.ndarray:
    """Triangular filters [bins, bands], each with an area of one."""
    ends = (
        hz * 0.015 if hz < 1000 else 15 + math.log(hz / 1000) / _LOG_STEP for hz in (options.min_hz, options.top_hz)
    )
    mels = np.linspace(next(ends), next(ends), options.bands + 2)
    edges = np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * _LOG_STEP))
    bins = np.fft.rfftfreq(options.window, 1 / options.sample_rate)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    filters = [np.interp(bins, each, (0, 2 / (each[2] - each[0]), 0)) for each in corners]
    return np.stack(filters, 1).astype(np.float32)


class Decibels(keras.layers.Layer):
    """Power [B, T, bins], with zeros in its padding, to [B, T, bands]."""

    def __init__(self, options: MelDecibels, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.filters = slaney_filters(options)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = ops.maximum(ops.matmul(magnitude(x), keep_float(self.filters, x)), FLOOR)
        decibels = 20 / math.log(10) * ops.log(x / REFERENCE)
        decibels = ops.maximum(decibels, ops.max(decibels, (1, 2), keepdims=True) - RANGE_DB)
        return ops.clip(decibels / RANGE_DB + 1, 0.0, 1.0), lengths

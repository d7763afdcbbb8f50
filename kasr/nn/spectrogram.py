"""The short-time power spectrum, in operations that TFLite has built in."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kasr.contracts import Tensor


def fft_size(window: int) -> int:
    """The least power of two that holds the window. TFLite's FFT takes no other size."""
    return 1 << (window - 1).bit_length()


class Spectrogram(keras.layers.Layer):
    """Samples [B, N] to power [B, ceil(N / hop), bins]. Each Hann window is centred on its hop."""

    def __init__(self, window: int, hop: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.window, self.hop = window, hop
        hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window) / window)
        self.taper = np.pad(hann, (0, fft_size(window) - window)).astype(np.float32)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        size, hop = len(self.taper), self.hop
        batch, samples = ops.shape(x)
        count, pieces = (samples + hop - 1) // hop, -(-size // hop)
        left = (self.window - hop) // 2
        x = ops.pad(x, [[0, 0], [left, (count + pieces) * hop - samples - left]])
        x = ops.reshape(x, (batch, count + pieces, hop))
        frames = ops.concatenate([x[:, index : index + count] for index in range(pieces)], -1)[..., :size]
        spectrum = tf.signal.rfft(tf.ensure_shape(frames, (None, None, size)) * self.taper)
        power = ops.square(tf.math.real(spectrum)) + ops.square(tf.math.imag(spectrum))
        return power, (lengths + hop - 1) // hop

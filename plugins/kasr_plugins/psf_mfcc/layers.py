"""Pre-emphasis and rectangular windows, then mel filters over the power, a logarithm and a cosine transform."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Carry, Spectrogram, fft_size, keep_float, mask_padding
from kasr_plugins.psf_mfcc import PsfMfcc

SMALLEST_FFT = 512
FLOOR = 1e-6  # This is under the rounding noise of 16-bit audio, so only digital silence reaches it.


class EmphasisedSpectrogram(Spectrogram):
    """Samples [B, N] to power [B, T, bins], from rectangular windows that start at each hop."""

    def __init__(self, options: PsfMfcc, **kwargs: Any) -> None:
        size = max(SMALLEST_FFT, fft_size(options.window))
        super().__init__(options.window, options.hop, size=size, lead=0, pedestal=1.0, **kwargs)
        self.pre_emphasis = options.pre_emphasis

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return super().call(mask_padding(self._emphasise(ops.pad(x, [[0, 0], [1, 0]])), lengths), lengths)

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return super().stream(self._emphasise(carry.history("last_sample", x, 1)), valid, carry)

    def _emphasise(self, x: Tensor) -> Tensor:
        return x[:, 1:] - self.pre_emphasis * x[:, :-1]


def _filters(options: PsfMfcc, size: int) -> np.ndarray:
    """Triangular filters [bins, bands], with their corners rounded down to whole bins."""
    mels = np.linspace(np.log10(1 + options.min_hz / 700), np.log10(1 + options.top_hz / 700), options.bands + 2)
    corners = np.floor((size + 1) * 700 * (10**mels - 1) / options.sample_rate)
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(size // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    return np.maximum(np.where(bins < peak, rising, falling), 0)


class LifteredCepstrum(keras.layers.Layer):
    """Power [B, T, bins] to [B, T, coefficients]. The frame's energy is computed as one more band."""

    def __init__(self, options: PsfMfcc, size: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        bands, orders = options.bands, np.arange(options.coefficients)
        filters = np.pad(_filters(options, size), [(0, 0), (0, 1)], constant_values=1)
        self.filters = (filters * 32768**2 / size).astype(np.float32)
        cosines = np.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, orders))
        if options.lifter:
            cosines *= 1 + options.lifter / 2 * np.sin(np.pi * orders / options.lifter)
        self.cosines = np.vstack([cosines * (orders > 0), orders == 0]).astype(np.float32)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        energies = ops.maximum(ops.matmul(x, keep_float(self.filters, x)), FLOOR)
        return ops.matmul(ops.log(energies), keep_float(self.cosines, energies)), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.call(x, valid)

"""Whisper's front end: the logarithm of a mel spectrogram, scaled to lie roughly between -1 and 1."""

import math
from typing import Any

import keras
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Carry, Spectrogram, as_clips, as_rows, keep_float, slaney_filters
from kasr_plugins.whisper import WhisperMel

#: Whisper's floors: an absolute one, and one relative to the clip's peak.
LOWEST_ENERGY, PEAK_FRACTION = 1e-10, 1e-8
#: About where Whisper's floor lies for speech at a usual level. Lower, an empty band would show rounding errors.
FIXED_FLOOR = 1e-8


def build_layers(options: WhisperMel) -> tuple[Any, Any]:
    window, fixed = options.window, options.floor == "fixed"
    spectrogram = (Spectrogram if fixed else MirroredSpectrogram)(
        window, options.hop, size=window, lead=window // 2, name="spectrogram"
    )
    return spectrogram, (FixedFloorMel if fixed else PeakFloorMel)(options, name="whisper_mel")


class MirroredSpectrogram(Spectrogram):
    """Its first frames see the mirror image of the clip's start, in place of zeros."""

    def with_lead(self, x: Tensor) -> Tensor:
        start = ops.pad(x[:, : self.lead + 1], [[0, 0], [0, self.lead]])
        return ops.concatenate([ops.flip(start[:, 1 : self.lead + 1], 1), x], 1)


class PeakFloorMel(keras.layers.Layer):
    """Power [B, T, bins], with zeros in its padding, to [B, T, bands]."""

    def __init__(self, options: WhisperMel, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.filters = slaney_filters(options, options.window)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        energies = as_clips(ops.matmul(as_rows(x), keep_float(self.filters, x)), x)
        return ops.log(self.floored(energies)) / (4 * math.log(10)) + 1, lengths

    def floored(self, energies: Tensor) -> Tensor:
        floor = ops.maximum(ops.max(energies, (1, 2), keepdims=True) * PEAK_FRACTION, LOWEST_ENERGY)
        return ops.maximum(energies, floor)


class FixedFloorMel(PeakFloorMel):
    """Each frame depends on its own window alone, so it can stream."""

    def floored(self, energies: Tensor) -> Tensor:
        return ops.relu(energies) + FIXED_FLOOR

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.call(x, valid)

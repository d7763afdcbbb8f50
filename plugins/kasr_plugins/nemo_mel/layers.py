"""NeMo's spectrogram and filter bank."""

from typing import Any

import keras
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Spectrogram, as_clips, as_rows, at_least, fft_size, keep_float, mask_padding, slaney_filters
from kasr_plugins.nemo_mel import NemoMel

FLOOR = 2.0**-24


class EmphasisedSpectrogram(Spectrogram):
    """NeMo's Hann window is symmetric, which makes it the periodic one that is a sample shorter."""

    def __init__(self, options: NemoMel, **kwargs: Any) -> None:
        window = options.window
        super().__init__(window - 1, options.hop, size=fft_size(window), lead=window // 2, **kwargs)
        self.pre_emphasis = options.pre_emphasis

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        previous = ops.pad(x, [[0, 0], [1, 0]])[:, :-1]
        return super().call(mask_padding(x - self.pre_emphasis * previous, lengths), lengths)

    def frame_count(self, samples: Tensor) -> Tensor:
        return at_least(samples - self.hop, 0) // self.hop + 1 - at_least(1 - samples, 0)


class LogSlaneyMel(keras.layers.Layer):
    """Power [B, T, bins] to log energies [B, T, bands]. Without a `stream` here, the front end does not stream."""

    def __init__(self, options: NemoMel, size: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.filters = slaney_filters(options, size)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return as_clips(ops.log(ops.matmul(as_rows(x), keep_float(self.filters, x)) + FLOOR), x), lengths

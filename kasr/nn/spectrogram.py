"""The short-time power spectrum, in operations that TFLite has built in, and mel filters for it."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import BandedFeatures, Tensor
from kasr.nn import backend
from kasr.nn.layers import at_least
from kasr.nn.streaming import Carry


def fft_size(window: int) -> int:
    """The least power of two that holds the window."""
    return 1 << (window - 1).bit_length()


def mel_filters(bands: int, fft_size: int, sample_rate: int, min_hz: float, max_hz: float) -> np.ndarray:
    """[bins, bands] triangles of height one."""

    def mel(hertz: Any) -> Any:
        return 1127 * np.log1p(hertz / 700)

    edges = np.linspace(mel(min_hz), mel(max_hz), bands + 2)
    bins = mel(np.fft.rfftfreq(fft_size, 1 / sample_rate))[:, None]
    return np.maximum(0, 1 - np.abs(bins - edges[1:-1]) / (edges[1] - edges[0])).astype(np.float32)


def slaney_filters(options: BandedFeatures, fft_size: int) -> np.ndarray:
    """[bins, bands] triangles of area one. Slaney's scale is linear up to 1 kHz, or 15 mels, and logarithmic above."""
    step = math.log(6.4) / 27
    ends = (hz * 0.015 if hz < 1000 else 15 + math.log(hz / 1000) / step for hz in (options.min_hz, options.top_hz))
    mels = np.linspace(next(ends), next(ends), options.bands + 2)
    edges = np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(fft_size, 1 / options.sample_rate)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    filters = [np.interp(bins, each, (0, 2 / (each[2] - each[0]), 0)) for each in corners]
    return np.stack(filters, 1).astype(np.float32)


def magnitude(power: Tensor) -> Tensor:
    """The square root of a power spectrum, which an augmentation may have made negative."""
    return ops.sqrt(ops.relu(power))


class Spectrogram(keras.layers.Layer):
    """Samples [B, N] to power [B, ceil(N / hop), size / 2 + 1], under a periodic window.

    Frame t starts `lead` samples before t * hop; by default that centres it on its hop. With `whole`,
    frames start at 0 and only those inside the clip count, though there is always one. `pedestal` is
    the window's height at its ends: 0 for Hann, 0.08 for Hamming.

    `pcm16` is for features that take a logarithm with almost no floor. An empty band, as in upsampled
    speech, would show them nothing but rounding errors, different in each runtime. So it rounds the samples
    to 16 bits, as a microphone's are, and transforms them in float64.
    """

    def __init__(
        self,
        window: int,
        hop: int,
        *,
        size: int | None = None,
        lead: int | None = None,
        whole: bool = False,
        pedestal: float = 0.0,
        pcm16: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.window, self.hop, self.whole, self.size = window, hop, whole, size or fft_size(window)
        self.lead = 0 if whole else (window - hop) // 2 if lead is None else lead
        self.pcm16 = pcm16
        hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window) / window)
        self.taper = np.pad(pedestal + (1 - pedestal) * hann, (0, self.size - window))

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        count = self.frame_count(ops.shape(x)[1])
        return self._power(self.with_lead(x), count), self.frame_count(lengths)

    def with_lead(self, x: Tensor) -> Tensor:
        """x with the `lead` samples that its first frame sees before the clip's start."""
        return ops.pad(x, [[0, 0], [self.lead, 0]])

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        hop, samples = self.hop, x.shape[1]
        ahead = max(0, -(-(self.window - self.lead) // hop) - 1) * hop
        x, begun = carry.window("samples", x, valid, self.lead, ahead)
        frames = begun[:, ::hop]
        if self.whole:
            seen = carry.history("samples_seen", valid, ahead + 1)
            frames *= ops.maximum(seen[:, self.window :][:, :samples:hop], 1 - seen[:, :samples:hop])
        return self._power(x, samples // hop), frames

    def frame_count(self, samples: Tensor) -> Tensor:
        if self.whole:
            return at_least(samples - self.window, 0) // self.hop + 1 - at_least(1 - samples, 0)
        return (samples + self.hop - 1) // self.hop

    def _power(self, x: Tensor, count: Tensor) -> Tensor:
        """The spectra of the first `count` frames of x, the first of which starts at its first sample."""
        size, hop = self.size, self.hop
        batch, samples = ops.shape(x)
        hops = -(-size // hop)
        x = ops.round(x * 32768) / 32768 if self.pcm16 else x
        x = ops.pad(x, [[0, 0], [0, (count + hops + 1) * hop - samples]])
        x = ops.reshape(x, (batch, count + hops + 1, hop))
        frames = ops.concatenate([x[:, index : index + count] for index in range(hops)], -1)[..., :size]
        real, imaginary = backend.spectrum(frames, self.taper, precise=self.pcm16)
        return ops.square(real) + ops.square(imaginary)

"""Synthetic non-speech sounds, which are mixed into a clip or replace it with an empty transcript."""

from typing import ClassVar

import numpy as np

from kasr.contracts import Span, WaveformAugmentation
from kasr_plugins.augment.acoustics import gain, peak, with_peak
from kasr_plugins.augment.options import Decibels


class Background(WaveformAugmentation):
    """Adds a synthetic sound whose peak is `snr` dB under the clip's. A `steady` one is noise, as of a fan or a tap."""

    snr: Decibels = Span(25, 25, 15)
    steady: bool = False

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        level = peak(samples) * gain(-self.snr.draw(rng, progress))
        added = (coloured_noise if self.steady else sound)(len(samples), rate, rng)
        return with_peak(samples + with_peak(added, level), peak(samples))


class NonSpeech(WaveformAugmentation):
    """Replaces the clip with synthetic sounds of the same length and peak, and empties its transcript."""

    keeps_text: ClassVar[bool] = False

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        layers = [sound(len(samples), rate, rng) * gain(-20 * layer * rng.uniform(0, 2)) for layer in range(2)]
        return with_peak(np.sum(layers, 0), peak(samples))


def sound(count: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Noise or a gliding harmonic tone, through a random filter; steady, wavering or in bursts. Its peak is 1."""
    size = 1 << max(8, (count - 1).bit_length())
    source = rng.standard_normal(size, np.float32)
    if rng.uniform() < 0.5:
        pitch = _log_uniform(rng, 40, 1500) * 2 ** (
            _curve(size, sample_rate / _log_uniform(rng, 1, 15), rng) * rng.uniform(0, 0.4)
        )
        sawtooth = (np.cumsum(pitch / sample_rate) % 1 - 0.5).astype(np.float32)
        source = np.diff(sawtooth, prepend=sawtooth[0]) + source * gain(rng.uniform(-60, -20))
    filtered = _coloured(source, sample_rate, rng, rng.uniform(-9, 2), ripple=9)[:count]
    return with_peak(filtered * _envelope(count, sample_rate, rng), 1.0)


def coloured_noise(count: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """From white to nearly brown, so that it covers all the frequencies of speech."""
    source = rng.standard_normal(1 << max(8, (count - 1).bit_length()), np.float32)
    return _coloured(source, sample_rate, rng, rng.uniform(-5, 0), ripple=4)[:count]


def _coloured(source: np.ndarray, sample_rate: int, rng: np.random.Generator, tilt: float, ripple: float) -> np.ndarray:
    """Filters by `tilt` dB an octave, and by random bumps of about `ripple` dB."""
    octaves = np.log2(np.maximum(np.fft.rfftfreq(len(source), 1 / sample_rate), 30) / 1000)
    decibels = tilt * octaves + np.interp(octaves, np.sort(rng.uniform(-4, 3, 12)), rng.normal(0, ripple, 12))
    return np.fft.irfft(np.fft.rfft(source) * (10 ** (decibels / 20)).astype(np.float32))


def _envelope(count: int, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    if rng.uniform() < 0.35:
        return 10 ** (_curve(count, sample_rate / _log_uniform(rng, 0.5, 30), rng) * rng.uniform(0, 0.5))
    envelope, typical, start = (
        np.zeros(count),
        _log_uniform(rng, 0.01, 1.2) * sample_rate,
        int(rng.uniform(0, 0.3) * count),
    )
    while start < count:
        time = np.linspace(0, 1, 2 + int(typical * rng.uniform(0.5, 1.5)))
        burst = np.minimum(time / _log_uniform(rng, 0.01, 0.5), 1) * (1 - time) ** _log_uniform(rng, 0.3, 4)
        envelope[start : start + len(time)] = burst[: count - start] * gain(rng.uniform(-12, 0))
        start += len(time) + int(_log_uniform(rng, 0.03, 1) * sample_rate)
    return envelope


def _curve(count: int, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Interpolates linearly between Gaussian random values that lie `spacing` samples apart."""
    values = rng.standard_normal(int(count / spacing) + 2)
    return np.interp(np.arange(count) / spacing, np.arange(len(values)), values)


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.uniform()

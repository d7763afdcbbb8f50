"""Augmentations of volume, tone and reverberation."""

from typing import Annotated

import numpy as np

from kasr.contracts import Range, Span, WaveformAugmentation
from kasr_plugins.augment.options import Decibels, centred_in, fixed

#: The level of a peak of 1, on Coqui's scale, where a full-scale sine has 0 dB by its RMS.
FULL_SCALE_DBFS = 3.0103
#: The ratios of the comb filters' delays. They are primes, so that the echoes seldom coincide.
COMB_RATIOS = (17, 19, 23, 29, 31)
MIN_DELAY_SAMPLES = 16


def gain(decibels: float) -> float:
    return 10 ** (decibels / 20)


def peak(samples: np.ndarray) -> float:
    return float(np.abs(samples).max(initial=0))


def with_peak(samples: np.ndarray, level: float) -> np.ndarray:
    """Scales the samples so that their peak is `level`. Silence stays silent."""
    return (samples.astype(np.float64) * (level / (peak(samples) or 1.0))).astype(np.float32)


class Volume(WaveformAugmentation):
    """Scales the peak to `dbfs`, and clips what then lies outside +-1."""

    dbfs: Decibels = fixed(FULL_SCALE_DBFS)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        return with_peak(samples, gain(self.dbfs.draw(rng, progress) - FULL_SCALE_DBFS)).clip(-1, 1)


class Reverb(WaveformAugmentation):
    """Adds five feedback comb filters. The first echoes every `delay` ms, each time `decay` dB weaker."""

    delay: Annotated[Range, centred_in(0, 10_000)] = fixed(20)
    decay: Annotated[Range, centred_in(0, 200)] = fixed(10)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        delay = self.delay.draw(rng, progress) * rate / 1000
        feedback = gain(-max(0.0, self.decay.draw(rng, progress)))
        delays = (max(MIN_DELAY_SAMPLES, int(delay * ratio / COMB_RATIOS[0])) for ratio in COMB_RATIOS)
        return with_peak(samples + sum(_comb(samples, each, feedback) for each in delays), peak(samples))


class Room(WaveformAugmentation):
    """Convolves with a made-up room's response: the direct sound, `direct` dB above noise that dies in `seconds`."""

    seconds: Annotated[Range, centred_in(0.01, 10)] = Span(0.4, 0.4, 0.3)
    direct: Decibels = Span(6, 6, 8)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        time = np.linspace(0, 1, max(2, round(self.seconds.draw(rng, progress) * rate)))
        response = rng.standard_normal(len(time)) * 1e-3**time
        response *= gain(-self.direct.draw(rng, progress)) / np.linalg.norm(response)
        response[0] = 1.0
        size = 1 << (len(samples) + len(response)).bit_length()
        return _filtered(samples, np.fft.rfft(response.astype(np.float32), size))


class Equalizer(WaveformAugmentation):
    """Colours the sound as a microphone does: by `tilt` dB an octave, and by random bumps of about `ripple` dB."""

    tilt: Decibels = Span(0, 0, 3)
    ripple: Decibels = fixed(4)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        size = 1 << (len(samples) + rate // 20).bit_length()
        octaves = np.log2(np.maximum(np.fft.rfftfreq(size, 1 / rate), 50) / 1000)
        bumps = np.interp(octaves, np.linspace(-4, 3, 12), rng.standard_normal(12) * self.ripple.draw(rng, progress))
        return _filtered(samples, (10 ** ((self.tilt.draw(rng, progress) * octaves + bumps) / 20)).astype(np.float32))


def _filtered(samples: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    """The length and the peak stay as they are."""
    filtered = np.fft.irfft(np.fft.rfft(samples, 2 * len(spectrum) - 2) * spectrum)
    return with_peak(filtered[: len(samples)], peak(samples))


def _comb(samples: np.ndarray, delay: int, feedback: float) -> np.ndarray:
    """y[n] = x[n] + feedback * y[n - delay]. Each pass doubles the number of echoes."""
    echoed = samples.astype(np.float64)
    while delay < len(echoed):
        echoed[delay:] += feedback * echoed[:-delay]
        delay, feedback = 2 * delay, feedback**2
    return echoed

"""Volume and reverberation augmentations."""

from typing import Annotated

import numpy as np

from kasr.contracts import Range, WaveformAugmentation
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


def _comb(samples: np.ndarray, delay: int, feedback: float) -> np.ndarray:
    """y[n] = x[n] + feedback * y[n - delay]. Each pass doubles the number of echoes."""
    echoed = samples.astype(np.float64)
    while delay < len(echoed):
        echoed[delay:] += feedback * echoed[:-delay]
        delay, feedback = 2 * delay, feedback**2
    return echoed

"""Speed perturbation (Ko et al. 2015)."""

import numpy as np
import soxr

from kasr.contracts import Span, WaveformAugmentation
from kasr_plugins.augment.options import Factor


class Speed(WaveformAugmentation):
    """Plays the clip `factor` times as fast, which changes tempo and pitch together."""

    factor: Factor = Span(1.0, 1.0, 0.1)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        # Whole percents make simple ratios, whose filters soxr designs much faster.
        percent = round(100 * self.factor.draw(rng, progress))
        return samples if percent == 100 else soxr.resample(samples, percent, 100, quality="MQ")

    def stretch(self, rng: np.random.Generator) -> float:
        return 1 / self.factor.draw(rng, 0.0)

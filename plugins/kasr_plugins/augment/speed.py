"""Speed perturbation (Ko et al. 2015)."""

import numpy as np
import soxr
from pydantic import field_validator

from kasr.contracts import Range, Span, WaveformAugmentation


class Speed(WaveformAugmentation):
    """Plays the clip `factor` times as fast, which changes tempo and pitch together."""

    factor: Range = Span(1.0, 1.0, 0.1)

    @field_validator("factor")
    @classmethod
    def _check_factor(cls, factor: Span) -> Span:
        if factor.lowest < 0.1 or factor.highest > 10:
            raise ValueError("expected factors between 0.1 and 10")
        return factor

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        # Whole percents make simple ratios, whose filters soxr designs much faster.
        percent = round(100 * self.factor.draw(rng, progress))
        return samples if percent == 100 else soxr.resample(samples, percent, 100, quality="MQ")

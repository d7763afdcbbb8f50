"""Pads a clip with near-silence before and after the speech."""

from typing import Annotated

import numpy as np

from kasr.contracts import Range, Span, WaveformAugmentation
from kasr_plugins.augment.options import centred_in, fixed

Milliseconds = Annotated[Range, centred_in(0, 10_000)]


class Pad(WaveformAugmentation):
    """Adds faint white noise at the ends, `snr` dB under the clip's peak.

    On tightly trimmed clips, a streaming model otherwise learns to emit tokens from its first frame.
    """

    before_ms: Milliseconds = Span(150, 150, 150)
    after_ms: Milliseconds = fixed(0)
    snr: Annotated[Range, centred_in(0, 200)] = Span(55, 55, 15)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        before, after = (
            max(0, round(each.draw(rng, progress) * rate / 1000)) for each in (self.before_ms, self.after_ms)
        )
        level = np.abs(samples).max(initial=0) * 10 ** (-self.snr.draw(rng, progress) / 20)
        noise = rng.normal(0, level, before + after).astype(np.float32)
        return np.concatenate([noise[:before], samples, noise[before:]])

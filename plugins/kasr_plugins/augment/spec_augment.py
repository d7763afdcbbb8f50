"""SpecAugment's frequency and time masks (Park et al. 2019, 2020)."""

import numpy as np
from pydantic import NonNegativeInt

from kasr.contracts import Fraction, Stage, Tensor, TensorAugmentation, Timeline


class SpecAugment(TensorAugmentation):
    """Zeroes bands and spans of the normalised features. The maximum mask widths are fractions of their axis."""

    frequency_masks: NonNegativeInt = 2
    frequency_share: Fraction = 0.33
    time_masks: NonNegativeInt = 10
    time_share: Fraction = 0.05

    @property
    def stage(self) -> Stage:
        return "normalized"

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        """The starts of all masks, then their ends, as fractions of their axis."""
        widest = [self.frequency_share] * self.frequency_masks + [self.time_share] * self.time_masks
        widths = rng.uniform(size=len(widest)) * widest
        starts = rng.uniform(size=len(widest)) * (1 - widths)
        return np.concatenate([starts, starts + widths])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        starts, ends = ops.split(draws[:, :, None], 2, axis=1)

        def masked(masks: slice, size: Tensor, extent: Tensor) -> Tensor:
            centres = ops.cast(ops.arange(size, dtype="int32"), "float32") + 0.5
            return ops.any((centres >= starts[:, masks] * extent) & (centres < ends[:, masks] * extent), 1)

        # A waveform has a single band, and masking that would silence the clip.
        bands = masked(slice(self.frequency_masks if x.shape[2] > 1 else 0), x.shape[2], float(x.shape[2]))
        extent = ops.cast(lengths, "float32")[:, None, None]
        frames = masked(slice(self.frequency_masks, None), ops.shape(x)[1], extent)
        return ops.where(bands[:, None, :] | frames[:, :, None], 0.0, x), lengths

"""Coqui's masks, which unlike SpecAugment's have sizes in bins and milliseconds."""

from typing import Annotated

import numpy as np

from kasr.contracts import Range, Span, Tensor, Timeline
from kasr_plugins.augment.options import Count, DomainAugmentation, SpectrogramAugmentation, centred_in, fixed

Size = Annotated[Range, centred_in(0, 60_000)]


class FrequencyMask(SpectrogramAugmentation):
    """Zeroes `n` bands of `size` FFT bins."""

    n: Count = fixed(3)
    size: Size = fixed(2)

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        positions, sizes = _draw_masks(self.n, self.size, rng, progress)
        return np.concatenate([positions, sizes.round()])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        bins = ops.shape(x)[2]
        return ops.where(_masked(draws, ops.full_like(lengths, bins), bins)[:, None, :], 0.0, x), lengths


class TimeMask(DomainAugmentation):
    """Zeroes `n` spans of `size` ms, in whole frames or samples and at least one."""

    n: Count = fixed(3)
    size: Size = fixed(10)

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        positions, milliseconds = _draw_masks(self.n, self.size, rng, progress)
        steps = np.maximum(1, np.floor(milliseconds * timeline.rate / 1000 + 1e-6))
        return np.concatenate([positions, steps * (milliseconds > 0)])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        masked = _masked(draws, lengths, ops.shape(x)[1])
        return ops.where(masked if self.domain == "signal" else masked[:, :, None], 0.0, x), lengths


def _draw_masks(n: Span, size: Span, rng: np.random.Generator, progress: float) -> tuple[np.ndarray, np.ndarray]:
    """The position, as a fraction, and the size of each of the maximum number of masks. Unused masks have size 0."""
    max_count, count = max(1, round(n.highest)), n.draw_integer(rng, progress)
    sizes = np.array([max(0.0, size.draw(rng, progress)) for _ in range(max_count)])
    return rng.uniform(size=max_count), sizes * (np.arange(max_count) < count)


def _masked(draws: Tensor, extents: Tensor, width: Tensor) -> Tensor:
    """A boolean [B, width] that is true under a mask.

    Each mask lies inside its row's extent [B], and never covers all of it.
    """
    from keras import ops

    positions, sizes = ops.split(draws[:, :, None], 2, axis=1)
    extents = extents[:, None, None]
    sizes = ops.minimum(ops.cast(sizes, "int32"), extents - 1)
    room = extents - sizes
    starts = ops.minimum(ops.cast(positions * ops.cast(room + 1, "float32"), "int32"), room)
    steps = ops.arange(width, dtype="int32")
    return ops.any((steps >= starts) & (steps < starts + sizes), 1)

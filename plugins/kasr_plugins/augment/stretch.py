"""Stretching the spectrogram along frequency, along time, or unevenly along both."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import model_validator

from kasr.contracts import Range, Span, Tensor, Timeline
from kasr_plugins.augment.options import Count, Factor, SpectrogramAugmentation, centred_in, fixed

#: Keeps 110 / 1.1 from rounding down to 99.
SLACK = 1e-3
#: A batch's length is rounded up to a multiple of one of these, which gives eight lengths an octave, as in the loader.
STEPS = 2 ** np.arange(16, dtype=np.int32)
#: Maps the keys of `warp` in Coqui's later releases to the documented ones.
WARP_SPELLINGS = {"num_t": "nt", "num_f": "nf", "warp_t": "wt", "warp_f": "wf"}


class Pitch(SpectrogramAugmentation):
    """Stretches the frequency axis by `pitch`, then crops it or pads it with zeros."""

    pitch: Factor = Span(1.075, 1.075, 0.125)

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        return np.array([self.pitch.draw(rng, progress)])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        bins = x.shape[2]
        old = ops.full_like(draws[:, 0], bins)
        new = ops.where(draws[:, 0] > 0, ops.floor(old * draws[:, 0] + SLACK), old)
        stretched = _resized(ops.transpose(x, (0, 2, 1)), old, new, bins)
        return ops.transpose(stretched, (0, 2, 1)), lengths


class Tempo(SpectrogramAugmentation):
    """Makes the clip `factor` times as fast, and at max_points `max_time` ms long, unless its text needs more."""

    factor: Factor = fixed(1.1)
    max_time: float = -1.0

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        """The speed factor, the minimum number of frames, and the maximum number or 0 for no limit."""
        longest = max(1, min(1e7, self.max_time * timeline.rate / 1000)) if self.max_time > 0 else 0
        return np.array([self.factor.draw(rng, progress), timeline.shortest, int(longest + SLACK)])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        from kasr.nn import backend

        factor, shortest, longest = ops.unstack(draws, 3, axis=1)
        old = ops.cast(lengths, "float32")
        new = ops.floor(old / ops.where(factor > 0, factor, 1.0) + SLACK)
        new = ops.maximum(ops.where(longest > 0, ops.minimum(new, longest), new), shortest)
        lengths = ops.cast(new, "int32")
        if backend.STATIC_SHAPES:  # The batch makes room for the slowest factor.
            width = math.ceil(x.shape[1] / min(1.0, self.factor.lowest))
            return _resized(x, old, new, width), lengths
        # Each new shape costs the model's kernels set-up time, so the batch grows only if it must, and in steps.
        width, needed = ops.shape(x)[1], ops.max(lengths)
        step = ops.max(ops.where(needed >= 8 * STEPS, STEPS, 1))
        width = ops.where(needed > width, -(-needed // step) * step, width)
        return _resized(x, old, new, width), lengths


class Warp(SpectrogramAugmentation):
    """Shifts the `nt` by `nf` inner points of a grid at random, and the spectrogram smoothly with them."""

    nt: Count = fixed(1)
    nf: Count = fixed(1)
    wt: Annotated[Range, centred_in(0, 100)] = fixed(0.1)
    wf: Annotated[Range, centred_in(0, 100)] = fixed(0)

    @model_validator(mode="before")
    @classmethod
    def _accept_both_spellings(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        for other, key in WARP_SPELLINGS.items():
            if other in values and key in values:
                raise ValueError(f"{other} is another name for {key}. Give only one of them")
        return {WARP_SPELLINGS.get(key, key): value for key, value in values.items()}

    @property
    def grid(self) -> tuple[int, int]:
        """The maximum number of inner grid points, along time and along frequency."""
        return max(1, round(self.nt.highest)), max(1, round(self.nf.highest))

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        """The two point counts, then the shifts [2, *grid] along each axis, as fractions of that axis's size."""
        counts = [max(0, each.draw_integer(rng, progress)) for each in (self.nt, self.nf)]
        spreads = np.array([each.draw(rng, progress) for each in (self.wt, self.wf)]) / (2 * (np.array(counts) + 1))
        shifts = rng.normal(size=(2, *self.grid)) * spreads[:, None, None]
        shifts[:, counts[0] :] = shifts[:, :, counts[1] :] = 0
        return np.concatenate([counts, shifts.ravel()])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        batch, time, bins = ops.shape(x)
        frames, height = ops.cast(lengths, "float32")[:, None, None], float(bins)
        t, f = ops.arange(time, dtype="float32")[:, None], ops.arange(bins, dtype="float32")
        along_time = _cubic_weights(t / ops.maximum(frames - 1, 1), draws[:, 0], self.grid[0])
        along_bins = _cubic_weights(f[:, None] / (height - 1), draws[:, 1], self.grid[1])
        shift_t, shift_f = (
            along_time @ shifts @ ops.swapaxes(along_bins, 1, 2)
            for shifts in ops.unstack(ops.reshape(draws[:, 2:], (batch, 2, *self.grid)), axis=1)
        )
        earlier, later, time_weight = _neighbours(t - shift_t * frames, frames)
        lower, upper, frequency_weight = _neighbours(f - shift_f * height, height)
        flat = ops.reshape(x, (batch, time * bins))

        def in_frames(rows: Tensor) -> Tensor:
            positions = (ops.reshape(rows * bins + columns, (batch, -1)) for columns in (lower, upper))
            low, high = (ops.reshape(ops.take_along_axis(flat, each, 1), (batch, time, bins)) for each in positions)
            return _mix(low, high, frequency_weight)

        return _mix(in_frames(earlier), in_frames(later), time_weight), lengths


def _cubic_weights(fractions: Tensor, counts: Tensor, max_points: int) -> Tensor:
    """The Catmull-Rom weights [B, N, max_points] of the inner grid points, at `fractions` [..., N, 1] of the axis."""
    from keras import ops

    gap = ops.abs(fractions * (counts[:, None, None] + 1) - np.arange(1, max_points + 1, dtype=np.float32))
    near, far = (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (gap - 1) * (gap - 2) ** 2
    return ops.where(gap < 1, near, ops.where(gap < 2, far, 0.0))


def _neighbours(positions: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The indices on either side of each position, kept under `sizes`, and the interpolation weight of the second."""
    from keras import ops

    last = ops.maximum(sizes - 1, 0.0)
    positions = ops.minimum(ops.maximum(positions, 0.0), last)
    before = ops.floor(positions)
    return ops.cast(before, "int32"), ops.cast(ops.minimum(before + 1, last), "int32"), positions - before


def _mix(first: Tensor, second: Tensor, weight: Tensor) -> Tensor:
    return first * (1 - weight) + second * weight


def _resized(x: Tensor, old: Tensor, new: Tensor, width: Tensor) -> Tensor:
    """Resizes x [B, N, C] to [B, width, C].

    Each row's first `old` [B] steps are stretched over `new` [B] steps, and zeros follow them.
    """
    from keras import ops

    steps, old, new = ops.arange(width, dtype="float32"), old[:, None], new[:, None]
    before, after, weight = _neighbours(steps * (old / ops.maximum(new, 1.0)), old)
    (batch, size, channels) = ops.shape(x)
    rows, starts = ops.reshape(x, (-1, channels)), ops.arange(batch, dtype="int32")[:, None] * size
    mixed = _mix(ops.take(rows, starts + before, 0), ops.take(rows, starts + after, 0), weight[:, :, None])
    return ops.where((steps < new)[:, :, None], mixed, 0.0)

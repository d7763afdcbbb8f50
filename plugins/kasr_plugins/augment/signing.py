"""Augmentations of sign features."""

import numpy as np
from pydantic import Field

from kasr.contracts import Range, Span
from kasr.data.signs.contracts import FeatureAugmentation
from kasr.errors import UsageError
from kasr_plugins.augment.options import Factor, fixed


class SignTempo(FeatureAugmentation):
    """Plays the signing `factor` times as fast. It is cut into `pieces` segments, each with its own speed."""

    factor: Factor = Span(1.0, 1.0, 0.2)
    pieces: int = Field(1, ge=1, le=100)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        durations = [len(frames) / self.pieces / self.factor.draw(rng, progress) for _ in range(self.pieces)]
        knots = np.cumsum([0, *durations])
        times = np.linspace(0, knots[-1], max(1, round(knots[-1])))
        positions = np.interp(times, knots, np.linspace(0, len(frames) - 1, self.pieces + 1))
        before = positions.astype(int)
        weight = (positions - before)[:, None]
        return frames[before] * (1 - weight) + frames[np.minimum(before + 1, len(frames) - 1)] * weight


class SignAffine(FeatureAugmentation):
    """Scales, rotates and shifts a whole sentence. Its channels must be 2D points: x, y, x, y and so on."""

    scale: Factor = Span(1.0, 1.0, 0.1)
    degrees: Range = Span(0.0, 0.0, 10.0)
    shift: Range = fixed(0)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        if frames.shape[1] % 2:
            raise UsageError(f"sign_affine takes pairs of x and y, and a frame has {frames.shape[1]} values.")
        angle = np.radians(self.degrees.draw(rng, progress))
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        scale, shift = ([span.draw(rng, progress) for _ in "xy"] for span in (self.scale, self.shift))
        return (frames.reshape(len(frames), -1, 2) * scale @ rotation + shift).reshape(frames.shape)


class SignNoise(FeatureAugmentation):
    """Adds Gaussian noise, in the features' own unit.

    `stddev` is the deviation of the noise on each value, and `offset` that of a constant added to each channel.
    """

    stddev: Range = fixed(0.01)
    offset: Range = fixed(0)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        noise = rng.normal(size=frames.shape) * self.stddev.draw(rng, progress)
        return frames + noise + rng.normal(size=frames.shape[1]) * self.offset.draw(rng, progress)

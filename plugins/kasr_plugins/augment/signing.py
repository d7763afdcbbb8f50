"""Augmentations of sign features."""

import numpy as np
from pydantic import Field

from kasr.contracts import Range, Span
from kasr.data.signs.contracts import FeatureAugmentation
from kasr.errors import UsageError
from kasr_plugins.augment.options import Factor, fixed


class SignTempo(FeatureAugmentation):
    """Plays the signing `factor` times as fast. With `pieces`, each stretch of it gets a speed of its own."""

    factor: Factor = Span(1.0, 1.0, 0.2)
    pieces: int = Field(1, ge=1, le=100)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        durations = [len(frames) / self.pieces / self.factor.draw(rng, progress) for _ in range(self.pieces)]
        knots = np.cumsum([0, *durations])
        times = np.linspace(0, knots[-1], max(1, round(knots[-1])))
        places = np.interp(times, knots, np.linspace(0, len(frames) - 1, self.pieces + 1))
        before = places.astype(int)
        share = (places - before)[:, None]
        return frames[before] * (1 - share) + frames[np.minimum(before + 1, len(frames) - 1)] * share


class SignAffine(FeatureAugmentation):
    """Scales, turns and moves a whole sentence, whose channels are points: x, y, x, y and so on."""

    scale: Factor = Span(1.0, 1.0, 0.1)
    degrees: Range = Span(0.0, 0.0, 10.0)
    shift: Range = fixed(0)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        if frames.shape[1] % 2:
            raise UsageError(f"sign_affine takes pairs of x and y, and a frame has {frames.shape[1]} values.")
        angle = np.radians(self.degrees.draw(rng, progress))
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        scale, shift = ([span.draw(rng, progress) for _ in "xy"] for span in (self.scale, self.shift))
        return (frames.reshape(len(frames), -1, 2) * scale @ turn + shift).reshape(frames.shape)


class SignNoise(FeatureAugmentation):
    """Adds normal noise in the features' own unit: `stddev` to each value, and `offset` to each whole channel."""

    stddev: Range = fixed(0.01)
    offset: Range = fixed(0)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        noise = rng.normal(size=frames.shape) * self.stddev.draw(rng, progress)
        return frames + noise + rng.normal(size=frames.shape[1]) * self.offset.draw(rng, progress)

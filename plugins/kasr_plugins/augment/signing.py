"""Augmentations of sign features."""

import numpy as np
from pydantic import Field

from kasr.contracts import Fraction, Range, Span
from kasr.data.signs.contracts import FeatureAugmentation, LandmarkAugmentation, Landmarks
from kasr.errors import UsageError
from kasr_plugins.augment.options import Factor, fixed


class SignTempo(FeatureAugmentation):
    """Plays the signing `factor` times as fast. It is cut into `pieces` segments, each with its own speed."""

    factor: Factor = Span(1.0, 1.0, 0.2)
    pieces: int = Field(1, ge=1, le=100)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        positions = self._positions(len(frames), rng, progress)
        before = positions.astype(int)
        weight = (positions - before)[:, None]
        return frames[before] * (1 - weight) + frames[np.minimum(before + 1, len(frames) - 1)] * weight

    def apply_to_landmarks(
        self, points: np.ndarray, options: Landmarks, rng: np.random.Generator, progress: float
    ) -> np.ndarray:
        """It takes the nearest frames, since neighbours may lack different points or list the hands the other way."""
        return points[self._positions(len(points), rng, progress).round().astype(int)]

    def _positions(self, frames: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        durations = [frames / self.pieces / self.factor.draw(rng, progress) for _ in range(self.pieces)]
        knots = np.cumsum([0, *durations])
        times = np.linspace(0, knots[-1], max(1, round(knots[-1])))
        return np.interp(times, knots, np.linspace(0, frames - 1, self.pieces + 1))


class SignAffine(FeatureAugmentation):
    """Scales, rotates and shifts a whole sentence. It takes landmarks, or channels that are x, y, x, y and so on."""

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

    def apply_to_landmarks(
        self, points: np.ndarray, options: Landmarks, rng: np.random.Generator, progress: float
    ) -> np.ndarray:
        return np.concatenate([super().apply_to_landmarks(points[..., :2], options, rng, progress), points[..., 2:]], 2)


class SignMirror(LandmarkAugmentation):
    """Makes a right-handed signer left-handed, and the other way round."""

    p: Fraction = 0.5

    def apply_to_landmarks(
        self, points: np.ndarray, options: Landmarks, rng: np.random.Generator, progress: float
    ) -> np.ndarray:
        order = np.arange(points.shape[1])
        for left, right in (*options.pairs, *np.reshape(options.hand_points, (2, -1)).T):
            order[[left, right]] = right, left
        return points[:, order] * [-1, 1, 1][: points.shape[2]]


class SignDrop(LandmarkAugmentation):
    """Hides a fraction of the single `points`, and of the `frames` of each hand, as an estimator loses them."""

    points: Fraction = 0.0
    frames: Fraction = 0.1

    def apply_to_landmarks(
        self, points: np.ndarray, options: Landmarks, rng: np.random.Generator, progress: float
    ) -> np.ndarray:
        lost = rng.random(points.shape[:2]) < self.points
        for part in np.reshape(options.hand_points, (2, -1)) if options.hands else [slice(None)]:
            lost[:, part] |= rng.random((len(points), 1)) < self.frames
        return np.where(lost[..., None], np.nan, points)


class SignCrop(FeatureAugmentation):
    """Cuts up to the fraction `most` from each end of the frames that have anything in them."""

    most: float = Field(0.15, ge=0, lt=0.5)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        filled = np.flatnonzero(np.isfinite(frames).any(1))
        first, last = (rng.uniform(0, self.most, 2) * len(filled)).astype(int)
        return frames[filled[first] : filled[-1 - last] + 1] if len(filled) else frames


class SignNoise(FeatureAugmentation):
    """Adds Gaussian noise, in the features' own unit.

    `stddev` is the deviation of the noise on each value, and `offset` that of a constant added to each channel.
    """

    stddev: Range = fixed(0.01)
    offset: Range = fixed(0)

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        noise = rng.normal(size=frames.shape) * self.stddev.draw(rng, progress)
        return frames + noise + rng.normal(size=frames.shape[1]) * self.offset.draw(rng, progress)

"""Dropout and Gaussian noise on samples, spectrograms or features."""

from typing import Annotated, ClassVar

import numpy as np

from kasr.contracts import Range, Tensor, Timeline
from kasr_plugins.augment.options import Domain, DomainAugmentation, centred_in, fixed

SEEDS = 2**24  # Draws are passed as float32, which holds integers exactly up to this.


class Dropout(DomainAugmentation):
    """Zeroes the fraction `rate` of the values, and does not rescale the others."""

    rate: Annotated[Range, centred_in(0, 1)] = fixed(0.05)

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        return np.array([self.rate.draw(rng, progress), *rng.integers(SEEDS, size=2)])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        uniform = _random_like(x, draws, normal=False)
        return ops.where(uniform < _amounts(draws, x), 0.0, x), lengths


class _Gaussian(DomainAugmentation):
    relative: ClassVar[bool]

    domain: Domain = "features"
    stddev: Annotated[Range, centred_in(0, 1e6)] = fixed(5)

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        return np.array([self.stddev.draw(rng, progress), *rng.integers(SEEDS, size=2)])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        from keras import ops

        noise = _random_like(x, draws, normal=True) * _amounts(draws, x)
        x = x * (1 + noise) if self.relative else x + noise
        # Negative power has no logarithm or root.
        return ops.maximum(x, 0.0) if self.domain == "spectrogram" else x, lengths


class Add(_Gaussian):
    """Adds N(0, `stddev`) to each value."""

    relative = False


class Multiply(_Gaussian):
    """Multiplies each value by N(1, `stddev`)."""

    relative = True


def _amounts(draws: Tensor, x: Tensor) -> Tensor:
    """Each row's first draw, shaped to broadcast over x."""
    return draws[:, :1] if len(x.shape) == 2 else draws[:, :1, None]


def _random_like(x: Tensor, draws: Tensor, normal: bool) -> Tensor:
    """Random numbers with the shape of x. Each row depends only on its own seed."""
    from keras import ops

    from kasr.nn import backend

    values = ops.map(lambda seed: backend.random(ops.shape(x)[1:], seed, normal), ops.cast(draws[:, 1:], "int32"))
    return ops.reshape(values, ops.shape(x))

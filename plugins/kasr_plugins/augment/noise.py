"""Noise on every value."""

from collections.abc import Callable
from typing import Annotated, ClassVar

import numpy as np

from kasr.contracts import Range, Tensor, Timeline
from kasr_plugins.augment.options import Domain, DomainAugmentation, centred_in, fixed

SEEDS = 2**24  # Draws travel as float32, which holds whole numbers up to this.


class Dropout(DomainAugmentation):
    """Zeroes the share `rate` of the values, and leaves the others as they are."""

    rate: Annotated[Range, centred_in(0, 1)] = fixed(0.05)

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        return np.array([self.rate.draw(rng, progress), *rng.integers(SEEDS, size=2)])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        import tensorflow as tf

        chances = _random_like(tf.random.stateless_uniform, x, lengths, draws)
        return tf.where(chances < _amounts(draws, x), 0.0, x), lengths


class _Gaussian(DomainAugmentation):
    relative: ClassVar[bool]

    domain: Domain = "features"
    stddev: Annotated[Range, centred_in(0, 1e6)] = fixed(5)

    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        return np.array([self.stddev.draw(rng, progress), *rng.integers(SEEDS, size=2)])

    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        import tensorflow as tf

        noise = _random_like(tf.random.stateless_normal, x, lengths, draws) * _amounts(draws, x)
        x = x * (1 + noise) if self.relative else x + noise
        # Negative power has no logarithm or root.
        return tf.maximum(x, 0.0) if self.domain == "spectrogram" else x, lengths


class Add(_Gaussian):
    """Adds N(0, `stddev`) to each value."""

    relative = False


class Multiply(_Gaussian):
    """Multiplies each value by N(1, `stddev`)."""

    relative = True


def _amounts(draws: Tensor, x: Tensor) -> Tensor:
    """Each row's first draw, shaped to broadcast over x."""
    return draws[:, :1] if len(x.shape) == 2 else draws[:, :1, None]


def _random_like(generate: Callable[..., Tensor], x: Tensor, lengths: Tensor, draws: Tensor) -> Tensor:
    """Random numbers shaped like x. Each row's come from its own seed and length, and from nothing else."""
    import tensorflow as tf

    shape = tf.shape(x)

    def row(arguments: tuple[Tensor, Tensor]) -> Tensor:
        length, seed = arguments
        values = generate(tf.concat([[length], shape[2:]], 0), seed)
        return tf.pad(values, [[0, shape[1] - length]] + [[0, 0]] * (len(x.shape) - 2))

    needed, seeds = tf.where(draws[:, 0] != 0, lengths, 0), tf.cast(draws[:, 1:], tf.int32)
    return tf.ensure_shape(tf.map_fn(row, (needed, seeds), fn_output_signature=tf.float32), x.shape)

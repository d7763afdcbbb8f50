"""Samples to normalised features. The same layers train and are exported, so the two cannot drift."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import STAGES, Features, Stage, Tensor
from kasr.nn import backend
from kasr.nn.layers import mask_padding, sum_over_time
from kasr.nn.streaming import Carry

Hook = Callable[[Stage, Tensor, Tensor], tuple[Tensor, Tensor]]

#: How much training audio the global statistics are measured on.
STATISTICS_SECONDS = 3600
# An empty band, as in upsampled telephone speech, barely varies; scaling it up would only magnify rounding.
MIN_VARIANCE = 0.25
MIN_POOLED_VARIANCE = 1e-4  # All bands together vary this little only in silence.


class Normalizer(keras.layers.Layer):
    """Gives each band zero mean and unit variance, over the training data or the clip; or all bands together."""

    def __init__(
        self, mode: str, size: int, epsilon: float | None = None, unbiased: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.mode, self.size, self.epsilon, self.unbiased = mode, size, epsilon, unbiased

    def build(self, x_shape: Any) -> None:
        if self.mode == "global":
            self.mean = self.add_weight((self.size,), "zeros", trainable=False, name="mean")
            self.variance = self.add_weight((self.size,), "ones", trainable=False, name="variance")

    def adapt(self, clips: Iterable[np.ndarray]) -> None:
        """Sets the global statistics from features, each [T, size]."""
        count, total, squares = 0, np.zeros(self.size), np.zeros(self.size)
        for clip in clips:
            count += len(clip)
            total += clip.sum(0, dtype=np.float64)
            squares += np.square(clip, dtype=np.float64).sum(0)
        self.mean.assign(total / count)
        self.variance.assign(squares / count - (total / count) ** 2)

    def extend(self, x: Tensor, lengths: Tensor, seen: Tensor) -> Tensor:
        """Adds a batch, over all replicas, to global statistics of `seen` frames. Returns the new number of frames."""
        centred = mask_padding(x - self.mean, lengths)
        sums = [ops.sum(centred, (0, 1)), ops.sum(ops.square(centred), (0, 1))]
        sums.append(ops.sum(ops.cast(lengths, "float32")) * ops.ones(self.size))
        total, squares, added = ops.unstack(backend.sum_over_replicas(ops.stack(sums)))
        count = ops.maximum(seen + added, 1.0)
        self.variance.assign((self.variance * seen + squares) / count - ops.square(total / count))
        self.mean.assign(self.mean + total / count)
        return seen + added[0]

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.mode == "none":
            return x, lengths
        if self.mode == "global":
            x, variance = x - self.mean, self.variance
        else:
            count = ops.cast(ops.maximum(lengths, 1), x.dtype)[:, None, None]
            axes, count = ((1, 2), count * self.size) if self.mode == "utterance_pooled" else (1, count)
            x = mask_padding(x - ops.sum(x, axes, keepdims=True) / count, lengths)
            count = ops.maximum(count - 1, 1.0) if self.unbiased else count
            variance = ops.sum(sum_over_time(ops.square(x)), axes, keepdims=True) / count
        if self.epsilon is not None:
            return x * ops.rsqrt(variance + self.epsilon), lengths
        floor = MIN_POOLED_VARIANCE if self.mode == "utterance_pooled" else MIN_VARIANCE
        return x * ops.rsqrt(ops.maximum(variance, floor)), lengths


class FrontEnd(keras.layers.Layer):
    """Runs the stages from `start` to `stop`, with zeros in the padding after each, and `hook` if given."""

    def __init__(self, options: Features, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.spectrogram, self.features = options.build()
        variance = options.variance_epsilon, options.unbiased_variance
        self.normalizer = Normalizer(options.normalize, options.size, *variance, name="normalizer", dtype="float32")

    def build(self, x_shape: Any) -> None:
        """The stages build themselves when first called."""

    def call(
        self,
        x: Tensor,
        lengths: Tensor,
        *,
        start: Stage = "samples",
        stop: Stage = "normalized",
        hook: Hook | None = None,
    ) -> tuple[Tensor, Tensor]:
        layers = {"spectrogram": self.spectrogram, "features": self.features, "normalized": self.normalizer}
        for stage in STAGES[STAGES.index(start) : STAGES.index(stop) + 1]:
            if stage != start:
                x, lengths = layers[stage](x, lengths)
            if hook:
                x, lengths = hook(stage, x, lengths)
            x = mask_padding(x, lengths)
        return x, lengths

    @property
    def streams(self) -> bool:
        stages = (self.spectrogram, self.features)
        return self.normalizer.mode in ("global", "none") and all(hasattr(stage, "stream") for stage in stages)

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        for stage in (self.spectrogram, self.features):
            x, valid = stage.stream(x, valid, carry)
        return self.normalizer.call(x, None)[0], valid

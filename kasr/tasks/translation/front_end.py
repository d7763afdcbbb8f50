"""From sign features or raw landmarks to a model's input. It is part of the network, and so of its exports."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.data.signs.contracts import Landmarks, SignFeatures
from kasr.nn import mask_padding
from kasr.nn.front_end import Normalizer
from kasr.tasks.translation import landmarks

VARIANCE_EPSILON = 1e-6


class SignFrontEnd(keras.layers.Layer):
    """Adds deltas, normalises, and stacks neighbouring frames, repeating a sentence's own first and last."""

    def __init__(self, options: SignFeatures, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.options, self.channels = options, (options.size or 0) * (1 + options.deltas)
        if isinstance(options, Landmarks):
            self.channels = landmarks.feature_size(options)
        self.normalizer = Normalizer(
            options.normalize, self.channels, VARIANCE_EPSILON, name="normalizer", dtype="float32"
        )

    def build(self, x_shape: Any) -> None:
        """The normaliser builds itself when first called."""

    def adapt(self, sentences: Iterable[np.ndarray]) -> None:
        self.normalizer.adapt(self._with_deltas(each[None], np)[0] for each in sentences)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.options, Landmarks):
            x, lengths = landmarks.features(x, lengths, self.options)
        else:
            x = self._with_deltas(x)
        x, _ = self.normalizer(mask_padding(x, lengths), lengths)
        stack, stride = self.options.stack, self.options.stride
        if stack > 1:
            rows, frames, _ = ops.shape(x)
            around = np.arange(stack, dtype=np.int32) - (stack - stride) // 2
            windows = ops.arange(0, frames, stride, "int32")[:, None] + around
            places = ops.maximum(ops.minimum(ops.reshape(windows, (1, -1)), lengths[:, None] - 1), 0)
            x = ops.take(
                ops.reshape(x, (-1, self.channels)), places + ops.arange(rows, dtype="int32")[:, None] * frames, 0
            )
            x, lengths = ops.reshape(x, (rows, -1, stack * self.channels)), (lengths + stride - 1) // stride
        return mask_padding(x, lengths), lengths

    def _with_deltas(self, x: Tensor, library: Any = ops) -> Tensor:
        join = library.concatenate
        return join([x, x - join([x[:, :1], x], 1)[:, :-1]], 2) if self.options.deltas else x

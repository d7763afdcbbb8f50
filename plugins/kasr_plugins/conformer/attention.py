"""Self-attention with relative positions, as in Transformer-XL (Dai et al. 2019)."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor

MASKED = -1e4  # Its exponential is zero, and it fits in float16.


def branch_end(width: int, name: str) -> Any:
    """The last layer of a residual branch.

    It starts small, so that at first each frame's own sound reaches the head. At the usual scale the
    branches drown it, and CTC takes many more epochs to find its alignment.
    """
    start = keras.initializers.VarianceScaling(0.01, "fan_in", "uniform")
    return keras.layers.Dense(width, kernel_initializer=start, name=name)


def relative_positions(time: Tensor, width: int) -> Tensor:
    """[2 time, width] sinusoids of the distances time - 1, time - 2, ..., -time from key to query."""
    rates = (1e4 ** (-np.arange(0, width, 2) / width)).astype(np.float32)
    distances = ops.cast(time - 1 - ops.arange(2 * time, dtype="int32"), "float32")
    angles = distances[:, None] * rates
    return ops.concatenate([ops.sin(angles), ops.cos(angles)], -1)


def _columns(x: Tensor, row_length: Tensor, start: Tensor, count: Tensor) -> Tensor:
    """Reads x as rows and cuts columns out. On a CPU this has a much faster gradient than indexing."""
    rows = ops.reshape(x, (-1, row_length))
    return ops.slice(rows, (0, start), (ops.shape(rows)[0], count))


class RelativeAttention(keras.layers.Layer):
    """Takes x [B * T, D], positions [2T, D] and bias [B, 1, T], which is `MASKED` on padding."""

    def __init__(self, width: int, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.heads, self.depth = width, heads, width // heads
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5, name="norm")
        self.qkv = keras.layers.Dense(3 * width, name="qkv")
        self.position = keras.layers.Dense(width, use_bias=False, name="position")
        self.out = branch_end(width, "out")

    def build(self, x_shape: Any) -> None:
        self.content_bias = self.add_weight((self.width,), "zeros", name="content_bias")
        self.position_bias = self.add_weight((self.width,), "zeros", name="position_bias")

    def call(self, x: Tensor, positions: Tensor, bias: Tensor) -> Tensor:
        heads, depth = self.heads, self.depth
        batch, _, time = ops.shape(bias)

        def by_head(x: Tensor) -> Tensor:
            return ops.transpose(ops.reshape(x, (-1, heads, depth)), (1, 0, 2))

        def by_clip(x: Tensor) -> Tensor:
            return ops.reshape(by_head(x), (heads, batch, time, depth))

        query, key, value = ops.split(self.qkv(self.norm(x)), 3, axis=-1)
        scale = depth**-0.5
        scores = ops.matmul(by_clip((query + self.content_bias) * scale), ops.swapaxes(by_clip(key), 2, 3))

        # Every query meets every distance; reading rows of 2T as rows of 2T - 1 then slides each row
        # by one, which lines the distances up with the keys.
        distances = ops.swapaxes(by_head(self.position(positions)), 1, 2)
        offsets = ops.matmul(by_head((query + self.position_bias) * scale), distances)
        offsets = _columns(offsets, 2 * time * time, time - 1, time * (2 * time - 1))
        offsets = ops.reshape(_columns(offsets, 2 * time - 1, 0, time), (heads, batch, time, time))

        context = ops.matmul(ops.softmax(scores + offsets + bias), by_clip(value))
        context = ops.transpose(ops.reshape(context, (heads, -1, depth)), (1, 0, 2))
        return self.out(ops.reshape(context, (-1, self.width)))

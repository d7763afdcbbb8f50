"""Transformer layers. Tokens pass between them as rows, [B * T, D], for which matrix products are fastest.

They compute the same values as keras-hub's layers, and the tests check that. Those cannot be used here, since they have
one dropout rate where SLTUNet has three, and their random state would prevent an exact resume.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Dropout
from kasr_plugins.sltunet import SltUnet

MASKED = -1e9


def dense(options: SltUnet, size: int, name: str, parts: int = 1) -> Any:
    """A dense layer that fuses `parts` projections from the model's width, each initialised as it would be alone."""
    variance = options.initial_variance
    if parts > 1:
        variance *= (options.width + parts * size) / (options.width + size)
    start = keras.initializers.VarianceScaling(variance, "fan_avg", "uniform")
    return layers.Dense(size * parts, kernel_initializer=start, name=name)


def layer_norm(name: str) -> Any:
    return layers.LayerNormalization(epsilon=1e-8, name=name)


def positions(places: Tensor, width: int) -> Tensor:
    """Position encodings [T, width]: sines, then cosines, with timescales from 1 to 10,000."""
    frequencies = ops.exp(ops.arange(width // 2, dtype="float32") * (-math.log(1e4) / (width // 2 - 1)))
    angles = ops.cast(places, "float32")[:, None] * frequencies
    return ops.concatenate([ops.sin(angles), ops.cos(angles)], 1)


def bias_for(allowed: Tensor) -> Tensor:
    return ops.cast(ops.logical_not(allowed), "float32") * MASKED


class Sublayer(layers.Layer):
    """A residual branch, with its layer norm before it or after the sum."""

    def __init__(self, options: SltUnet, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.options = options
        self.norm, self.out = layer_norm("norm"), dense(options, options.width, "out")
        self.residual_dropout = Dropout(options.residual_dropout)

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.options.norm == "pre" else x

    def leave(self, x: Tensor, branch: Tensor, training: bool) -> Tensor:
        x += self.residual_dropout(self.out(branch), training=training)
        return self.norm(x) if self.options.norm == "post" else x


class FeedForward(Sublayer):
    def __init__(self, options: SltUnet, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.hidden, self.dropout = dense(options, options.feed_forward, "hidden"), Dropout(options.relu_dropout)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.leave(x, self.dropout(ops.relu(self.hidden(self.enter(x))), training=training), training)


class Attention(Sublayer):
    def __init__(self, options: SltUnet, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.query = dense(options, options.width, "query")
        self.key_value = dense(options, options.width, "key_value", parts=2)
        self.dropout = Dropout(options.attention_dropout)

    def call(
        self, x: Tensor, bias: Tensor, *, keys: Callable[[Any, Tensor], Tensor], training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Returns the output rows, and the attention weights [B, heads, T, S].

        `keys(key_value, own rows)` gives keys and values [B, S, 2 * D], and `bias` is [B or 1, 1, T or 1, S].
        """
        width, heads = self.options.width, self.options.heads
        own = self.enter(x)
        both = keys(self.key_value, own)

        def by_head(rows: Tensor) -> Tensor:
            return ops.transpose(ops.reshape(rows, (ops.shape(both)[0], -1, heads, width // heads)), (0, 2, 1, 3))

        query, (key, value) = by_head(self.query(own) * (width // heads) ** -0.5), map(by_head, ops.split(both, 2, 2))
        weights = ops.softmax(ops.cast(ops.matmul(query, ops.swapaxes(key, 2, 3)), "float32") + bias)
        mixed = ops.matmul(self.dropout(ops.cast(weights, value.dtype), training=training), value)
        return self.leave(x, ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), (-1, width)), training), weights


def keys_of(rows: Tensor | None, batch: Tensor) -> Callable[[Any, Tensor], Tensor]:
    """The `keys` argument of `Attention` for `batch` sentences: from `rows`, or for self-attention if that is None."""
    return lambda project, own: ops.reshape(project(own if rows is None else rows), (batch, -1, project.units))


class EncoderLayer(layers.Layer):
    def __init__(self, options: SltUnet, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.attention = Attention(options, name="attention")
        self.feed_forward = FeedForward(options, name="feed_forward")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, bias: Tensor, training: bool = False) -> Tensor:
        x, _ = self.attention(x, bias, keys=keys_of(None, ops.shape(bias)[0]), training=training)
        return self.feed_forward(x, training=training)


class DecoderLayer(EncoderLayer):
    def __init__(self, options: SltUnet, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.cross_attention = Attention(options, name="cross_attention")

    def call(  # type: ignore[override]
        self, x: Tensor, bias: Tensor, memory_bias: Tensor, *, keys: Any, memory_keys: Any, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        x, _ = self.attention(x, bias, keys=keys, training=training)
        x, weights = self.cross_attention(x, memory_bias, keys=memory_keys, training=training)
        return self.feed_forward(x, training=training), weights

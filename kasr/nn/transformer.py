"""The Transformer's encoder block, on whole clips or in chunks.

Its modules take frames flattened to rows, [B * T, D], for which matrix products are fastest.
"""

from dataclasses import dataclass
from typing import Any

from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn.layers import Dropout, LayerNorm
from kasr.nn.signatures import expose
from kasr.nn.streaming import Carry, Chunks, attention_bias


@dataclass(frozen=True)
class TransformerShape:
    """With `centre_keys`, each clip's mean is taken from its keys, which rules out streaming."""

    width: int
    heads: int
    feed_forward: int
    dropout: float
    pre_norm: bool = True
    epsilon: float = 1e-5
    centre_keys: bool = False
    chunks: Chunks | None = None


def gelu(x: Tensor) -> Tensor:
    """The exact GELU. TensorFlow's own uses erfc, which ONNX lacks. TFLite fuses either form into one operation."""
    return 0.5 * x * (1.0 + ops.erf(x * 0.5**0.5))


def as_rows(x: Tensor) -> Tensor:
    """[B, T, D] to [B * T, D]."""
    return ops.reshape(x, (-1, x.shape[-1]))


def as_clips(rows: Tensor, like: Tensor) -> Tensor:
    """[B * T, D] to [B, T, D], with the first two sizes of `like`."""
    return ops.reshape(rows, (*ops.shape(like)[:2], rows.shape[-1]))


class TransformerModule(layers.Layer):
    """A layer with the norms and the dropout of a Transformer of this shape."""

    def __init__(self, shape: TransformerShape, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape, self.dropout = shape, Dropout(shape.dropout)

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def make_norm(self, name: str = "norm") -> Any:
        return LayerNorm(self.shape.epsilon, name=name)

    def drop(self, x: Tensor, batch: Tensor, training: bool) -> Tensor:
        """Dropout whose mask is drawn with time first, and so is the same however far the batch is padded.

        Cached frames are padded by a different amount than samples, and both must train identically.
        """
        if not training or not self.dropout.rate:
            return x
        by_time = ops.swapaxes(ops.reshape(x, (batch, -1, self.shape.width)), 0, 1)
        return ops.reshape(ops.swapaxes(self.dropout(by_time, training=True), 0, 1), ops.shape(x))


def _centred(rows: Tensor, bias: Tensor) -> Tensor:
    """Subtracts the mean of each clip's valid rows from its rows.

    The softmax cancels whatever all keys share. Removing it first makes the scores, and their rounding errors, smaller.
    """
    batch, _, time = ops.shape(bias)
    x = ops.reshape(rows, (batch, time, rows.shape[-1]))
    return as_rows(x - ops.matmul(ops.softmax(bias), x))


class Attention(TransformerModule):
    """Takes x [B * T, D] and an `attention_bias` [B, 1 or T, S]. A stream caches keys and values as `cache`."""

    def __init__(self, shape: TransformerShape, cache: str, **kwargs: Any) -> None:
        super().__init__(shape, **kwargs)
        self.cache, self.norm = cache, self.make_norm()
        self.query, self.value, self.out = (layers.Dense(shape.width, name=name) for name in ("query", "value", "out"))
        # The softmax cancels a bias on the keys. In wav2vec2's published weights it has drifted so far that scores
        # pass 10,000, and keeping it would make float32's error in the logits ten times as large.
        self.key = layers.Dense(shape.width, use_bias=False, name="key")

    def call(self, x: Tensor, bias: Tensor, *, carry: Carry | None = None, training: bool = False) -> Tensor:
        shape, (batch, _, keys) = self.shape, ops.shape(bias)
        time, depth = x.shape[0] // batch if carry else keys, shape.width // shape.heads

        def by_head(x: Tensor, *axes: int, cached: str = "") -> Tensor:
            x = ops.reshape(x, (batch, time, shape.heads, depth))
            if carry and cached:
                x = carry.history(f"{self.cache}_{cached}", x, keys - time)
            return ops.transpose(x, axes)

        y = self.norm(x) if shape.pre_norm else x
        query = by_head(self.query(y) * depth**-0.5, 0, 2, 1, 3)
        key = by_head(self.key(_centred(y, bias) if shape.centre_keys else y), 0, 2, 3, 1, cached="keys")
        value = by_head(self.value(y), 0, 2, 1, 3, cached="values")
        context = ops.matmul(ops.softmax(ops.matmul(query, key) + ops.expand_dims(bias, 1)), value)
        context = ops.reshape(ops.transpose(context, (0, 2, 1, 3)), (-1, shape.width))
        x += self.drop(self.out(context), batch, training)
        return x if shape.pre_norm else self.norm(x)


class FeedForward(TransformerModule):
    """Takes the same tensors as `Attention`."""

    def __init__(self, shape: TransformerShape, **kwargs: Any) -> None:
        super().__init__(shape, **kwargs)
        self.norm = self.make_norm()
        self.up = layers.Dense(shape.feed_forward, name="up")
        self.down = layers.Dense(shape.width, name="down")

    def call(self, x: Tensor, bias: Tensor, training: bool = False) -> Tensor:
        y = self.down(gelu(self.up(self.norm(x) if self.shape.pre_norm else x)))
        x += self.drop(y, ops.shape(bias)[0], training)
        return x if self.shape.pre_norm else self.norm(x)


class TransformerBlock(TransformerModule):
    """A stage of a `Stack`: self-attention, then a feed-forward module. It exposes its output under its name."""

    def __init__(self, shape: TransformerShape, **kwargs: Any) -> None:
        super().__init__(shape, **kwargs)
        self.attention = Attention(shape, self.name, name="attention")
        self.feed_forward = FeedForward(shape, name="feed_forward")

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        bias = attention_bias(lengths, ops.shape(x)[1], x.dtype, self.shape.chunks)
        return self._encode(x, bias, None, training), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        history = self.shape.chunks.history if self.shape.chunks else 0
        return self._encode(x, carry.attention_bias(f"{self.name}_valid", valid, history), carry, False), valid

    def _encode(self, x: Tensor, bias: Tensor, carry: Carry | None, training: bool) -> Tensor:
        rows = self.attention(as_rows(x), bias, carry=carry, training=training)
        return as_clips(expose(self.name, self.feed_forward(rows, bias, training=training)), x)

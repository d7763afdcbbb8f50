"""wav2vec 2.0's stages. Each maps (x [B, T, D], lengths), and flattens frames to [B * T, D] for matrix products."""

from typing import Any

from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Dropout, LayerNorm, Stack, expose, mask_padding, valid_frames
from kasr_plugins.wav2vec2 import Wav2Vec2
from kasr_plugins.wav2vec2.convolutions import FeatureEncoder, Positions, gelu

MASKED = -1e4  # Its exponential is zero, and it fits in float16.


class _Module(layers.Layer):
    def __init__(self, options: Wav2Vec2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.pre_norm, self.epsilon = options.width, options.pre_norm, options.norm_epsilon
        self.dropout = Dropout(options.dropout)

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def make_norm(self, name: str = "norm") -> Any:
        return LayerNorm(self.epsilon, name=name)

    def drop(self, x: Tensor, batch: Tensor, training: bool) -> Tensor:
        """Dropout whose mask is drawn with time first, and so is the same however far the batch is padded.

        Cached frames are padded by a different amount than samples, and both must train identically.
        """
        if not training or not self.dropout.rate:
            return x
        by_time = ops.swapaxes(ops.reshape(x, (batch, -1, self.width)), 0, 1)
        return ops.reshape(ops.swapaxes(self.dropout(by_time, training=True), 0, 1), ops.shape(x))


def _rows(x: Tensor) -> Tensor:
    return ops.reshape(x, (-1, x.shape[-1]))


def _clips(rows: Tensor, like: Tensor) -> Tensor:
    return ops.reshape(rows, (*ops.shape(like)[:2], rows.shape[-1]))


def _centred(rows: Tensor, bias: Tensor) -> Tensor:
    """Subtracts the mean of each clip's valid rows from its rows.

    The softmax cancels whatever all keys share. Removing it first makes the scores, and their rounding errors, smaller.
    """
    batch, _, _, time = ops.shape(bias)
    x, weights = ops.reshape(rows, (batch, time, rows.shape[-1])), ops.softmax(ops.reshape(bias, (batch, 1, time)))
    return _rows(x - ops.matmul(weights, x))


class Embedding(_Module):
    """Projects the feature encoder's frames to the blocks' width, and adds their positions."""

    def __init__(self, options: Wav2Vec2, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.input_norm = self.make_norm("input_norm")
        self.projection = layers.Dense(self.width, name="projection")
        self.positions = Positions(options, name="positions")
        self.norm = None if self.pre_norm else self.make_norm()

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x = mask_padding(_clips(self.projection(self.input_norm(_rows(x))), x), lengths)
        x += self.positions(x)
        return self.drop(x if self.norm is None else self.norm(x), ops.shape(x)[0], training), lengths


class Attention(_Module):
    """Takes x [B * T, D] and bias [B, 1, 1, T], which is `MASKED` on padding."""

    def __init__(self, options: Wav2Vec2, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.heads, self.depth = options.heads, options.width // options.heads
        self.norm = self.make_norm()
        self.query, self.value, self.out = (layers.Dense(self.width, name=name) for name in ("query", "value", "out"))
        # The softmax cancels a bias on the keys. In the published weights it has drifted so far that scores
        # pass 10,000, and keeping it would make float32's error in the logits ten times as large.
        self.key = layers.Dense(self.width, use_bias=False, name="key")

    def call(self, x: Tensor, bias: Tensor, training: bool = False) -> Tensor:
        batch, _, _, time = ops.shape(bias)

        def by_head(x: Tensor, *axes: int) -> Tensor:
            return ops.transpose(ops.reshape(x, (batch, time, self.heads, self.depth)), axes)

        y = self.norm(x) if self.pre_norm else x
        query = by_head(self.query(y) * self.depth**-0.5, 0, 2, 1, 3)
        weights = ops.softmax(ops.matmul(query, by_head(self.key(_centred(y, bias)), 0, 2, 3, 1)) + bias)
        context = ops.transpose(ops.matmul(weights, by_head(self.value(y), 0, 2, 1, 3)), (0, 2, 1, 3))
        x += self.drop(self.out(ops.reshape(context, (-1, self.width))), batch, training)
        return x if self.pre_norm else self.norm(x)


class FeedForward(_Module):
    """Takes the same arguments as `Attention`."""

    def __init__(self, options: Wav2Vec2, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.norm = self.make_norm()
        self.up = layers.Dense(options.feed_forward, name="up")
        self.down = layers.Dense(self.width, name="down")

    def call(self, x: Tensor, bias: Tensor, training: bool = False) -> Tensor:
        y = self.down(gelu(self.up(self.norm(x) if self.pre_norm else x)))
        x += self.drop(y, ops.shape(bias)[0], training)
        return x if self.pre_norm else self.norm(x)


class Block(_Module):
    def __init__(self, options: Wav2Vec2, **kwargs: Any) -> None:
        super().__init__(options, **kwargs)
        self.attention = Attention(options, name="attention")
        self.feed_forward = FeedForward(options, name="feed_forward")

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        bias = ((1 - valid_frames(lengths, ops.shape(x)[1], x.dtype)) * MASKED)[:, None, None, :]
        rows = self.feed_forward(self.attention(_rows(x), bias, training=training), bias, training=training)
        return _clips(expose(self.name, rows), x), lengths


class Head(_Module):
    """Projects to logits, in float32. With pre-norm blocks, it applies the final layer norm first."""

    def __init__(self, options: Wav2Vec2, classes: int, **kwargs: Any) -> None:
        super().__init__(options, dtype="float32", **kwargs)
        self.classes = classes
        self.norm = self.make_norm() if self.pre_norm else None

    def build(self, x_shape: Any) -> None:
        self.kernel = self.add_weight((self.width, self.classes), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.classes,), "zeros", name="bias")

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        rows = self.drop(_rows(x) if self.norm is None else self.norm(_rows(x)), ops.shape(x)[0], training)
        return _clips(ops.matmul(ops.cast(rows, "float32"), self.kernel) + self.bias, x), lengths


class Wav2Vec2Network(Stack):
    """Samples [B, N, 1] and lengths [B] to logits [B, T, classes] and their lengths."""

    def __init__(self, options: Wav2Vec2, classes: int) -> None:
        super().__init__(
            [
                FeatureEncoder(options, name="feature_encoder"),
                Embedding(options, name="embedding"),
                *(Block(options, name=f"block_{index}") for index in range(options.blocks)),
                Head(options, classes, name="head"),
            ]
        )

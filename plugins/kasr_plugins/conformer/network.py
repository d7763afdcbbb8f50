"""The Conformer's layers. Frames travel between them as rows, [B * T, D], which multiply fastest."""

from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Dropout, MaskedBatchNorm, mask_padding, valid_frames
from kasr_plugins.conformer import Conformer
from kasr_plugins.conformer.attention import MASKED, RelativeAttention, branch_end, relative_positions


class _Module(layers.Layer):
    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called. Without this, Keras would trace `call` to do it."""


class Subsampling(_Module):
    """Features [B, T, F] to [B, ceil(T / factor), F' * channels], by strided 3 x 3 convolutions."""

    def __init__(self, options: Conformer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        channels = options.subsampling_channels or options.width
        self.convolutions = [
            layers.Conv2D(
                channels, 3, (stride, 2), activation="relu", kernel_initializer="he_uniform", name=f"conv_{index}"
            )
            for index, stride in enumerate(options.strides)
        ]

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = ops.expand_dims(mask_padding(x, lengths), -1)
        for index, convolution in enumerate(self.convolutions):
            if index:
                x = x * valid_frames(lengths, ops.shape(x)[1], x.dtype)[:, :, None, None]
            # "same" would pad by the batch's length, and so shift a clip's frames with its company.
            x = convolution(ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]))
            lengths = (lengths + convolution.strides[0] - 1) // convolution.strides[0]
        return ops.reshape(x, (*ops.shape(x)[:2], x.shape[2] * x.shape[3])), lengths


class FeedForward(_Module):
    def __init__(self, options: Conformer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm = layers.LayerNormalization(epsilon=1e-5, name="norm")
        self.up = layers.Dense(options.width * options.feed_forward_factor, activation="swish", name="up")
        self.dropout = Dropout(options.dropout)
        self.down = branch_end(options.width, "down")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.down(self.dropout(self.up(self.norm(x)), training=training))


class Convolution(_Module):
    """Takes x [B * T, D] and valid [B, T, 1]."""

    def __init__(self, options: Conformer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width = options.width
        self.norm = layers.LayerNormalization(epsilon=1e-5, name="norm")
        self.up = layers.Dense(2 * options.width, name="up")
        self.depthwise = layers.DepthwiseConv1D(options.kernel, padding="same", use_bias=False, name="depthwise")
        self.batch_norm = MaskedBatchNorm(name="batch_norm")
        self.down = branch_end(options.width, "down")

    def call(self, x: Tensor, valid: Tensor, training: bool = False) -> Tensor:
        signal, gate = ops.split(self.up(self.norm(x)), 2, axis=-1)
        x = ops.reshape(signal * ops.sigmoid(gate), (*ops.shape(valid)[:2], self.width)) * valid
        x = self.batch_norm(self.depthwise(x), valid, training=training)
        return self.down(ops.swish(ops.reshape(x, (-1, self.width))))


class Block(_Module):
    """Half a feed-forward, attention, convolution, the other half, and a norm."""

    def __init__(self, options: Conformer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first_half = FeedForward(options, name="feed_forward_1")
        self.attention = RelativeAttention(options.width, options.heads, name="attention")
        self.convolution = Convolution(options, name="convolution") if options.convolution else None
        self.second_half = FeedForward(options, name="feed_forward_2")
        self.norm = layers.LayerNormalization(epsilon=1e-5, name="norm")
        self.dropout = Dropout(options.dropout)

    def call(self, x: Tensor, positions: Tensor, bias: Tensor, valid: Tensor, training: bool = False) -> Tensor:
        x += 0.5 * self.dropout(self.first_half(x, training=training), training=training)
        x += self.dropout(self.attention(x, positions, bias), training=training)
        if self.convolution is not None:
            x += self.dropout(self.convolution(x, valid, training=training), training=training)
        x += 0.5 * self.dropout(self.second_half(x, training=training), training=training)
        return self.norm(x)


class ConformerNetwork(keras.Model):
    """Features [B, T, F] and lengths [B] to logits [B, T', classes] and their lengths."""

    def __init__(self, options: Conformer, classes: int) -> None:
        super().__init__()
        self.width, self.classes = options.width, classes
        self.subsampling = Subsampling(options, name="subsampling")
        self.projection = layers.Dense(options.width, name="projection")
        self.dropout = Dropout(options.dropout)
        self.blocks = [Block(options, name=f"block_{index}") for index in range(options.blocks)]
        self.head = layers.Dense(classes, name="head", dtype="float32")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x, lengths = self.subsampling(x, lengths)
        batch, time, size = ops.shape(x)
        x = self.dropout(self.projection(ops.reshape(x, (-1, size))), training=training)
        valid = valid_frames(lengths, time, x.dtype)
        positions = ops.cast(relative_positions(time, self.width), x.dtype)
        bias, valid = ((1 - valid) * MASKED)[:, None, :], valid[:, :, None]
        for block in self.blocks:
            x = block(x, positions, bias, valid, training=training)
        return ops.reshape(self.head(x), (batch, time, self.classes)), lengths

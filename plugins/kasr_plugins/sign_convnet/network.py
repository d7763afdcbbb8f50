"""The layers of `sign_convnet`."""

from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import DepthwiseConv1D, Dropout, MaskedBatchNorm, as_clips, as_rows, valid_frames
from kasr_plugins.sign_convnet import SignConvNet


def _by_frame(layer: Any, x: Tensor) -> Tensor:
    return as_clips(layer(as_rows(x)), x)


class Block(keras.layers.Layer):
    def __init__(self, options: SignConvNet, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.expansion = layers.Dense(2 * options.width, "swish", name="expansion")
        self.depthwise = DepthwiseConv1D(options.kernel, padding="same", use_bias=False, name="depthwise")
        self.norm, self.dropout = MaskedBatchNorm(name="norm"), Dropout(options.dropout)
        self.projection = layers.Dense(options.width, name="projection")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, valid: Tensor, training: bool = False) -> Tensor:
        y = self.norm(self.depthwise(_by_frame(self.expansion, x) * valid), valid, training=training)
        return x + self.dropout(_by_frame(self.projection, ops.swish(y)), training=training)


class SignConvNetwork(keras.Model):
    def __init__(self, options: SignConvNet, classes: int) -> None:
        super().__init__()
        self.embedding = layers.Dense(options.width, use_bias=False, name="embedding")
        self.norm, self.dropout = MaskedBatchNorm(name="norm"), Dropout(options.head_dropout)
        self.blocks = [Block(options, name=f"block_{place}") for place in range(options.blocks)]
        self.head = layers.Dense(classes, name="head")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> Tensor:
        valid = ops.expand_dims(valid_frames(lengths, ops.shape(x)[1], x.dtype), 2)
        x = self.norm(_by_frame(self.embedding, x), valid, training=training)
        for block in self.blocks:
            x = block(x, valid, training=training)
        mean = ops.sum(x * valid, 1) / ops.maximum(ops.sum(valid, 1), 1.0)
        peak = ops.max(ops.relu(x) * valid, 1)
        return self.head(self.dropout(ops.concatenate([mean, peak], 1), training=training))

"""Wav2Letter's layers."""

from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Dropout, MaskedBatchNorm, expose, mask_padding, valid_frames
from kasr_plugins.wav2letter import Shape, Wav2Letter

CLIP = 20.0


class Block(layers.Layer):
    """Convolution, batch norm, clipped ReLU and dropout. It pads with zeros, which unlike reflection fit any length."""

    def __init__(self, shape: Shape, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape = shape
        self.convolution = layers.Conv1D(
            shape.channels, shape.kernel, shape.stride, kernel_initializer="lecun_uniform", name="conv"
        )
        self.batch_norm = MaskedBatchNorm(momentum=0.9, name="batch_norm")
        self.dropout = Dropout(shape.dropout)

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, valid: Tensor, training: bool = False) -> Tensor:
        """The padding of x must be zero, and so is that of the result, whose valid frames `valid` [B, T', 1] marks."""
        batch, time, size = ops.shape(x)
        channels, kernel, _, _, dilation = self.shape
        reach = kernel // 2 * dilation
        x = ops.pad(x, [[0, 0], [reach, reach + dilation - 1], [0, 0]])
        if dilation == 1:
            x = self.convolution(x)
        else:
            # A dilated convolution is a plain one over every Nth frame. Keras's own dilation would lose the dynamic
            # length in TFLite.
            x = x[:, : ops.shape(x)[1] // dilation * dilation]
            x = ops.swapaxes(ops.reshape(x, (batch, -1, dilation, size)), 1, 2)
            x = self.convolution(ops.reshape(x, (batch * dilation, -1, size)))
            x = ops.swapaxes(ops.reshape(x, (batch, dilation, -1, channels)), 1, 2)
            x = ops.reshape(x, (batch, -1, channels))[:, :time]
        x = ops.minimum(ops.relu(self.batch_norm(x, valid, training=training)), CLIP)
        return expose(self.name, self.dropout(x, training=training) * valid)


class Wav2LetterNetwork(keras.Model):
    """Features [B, T, F] and lengths [B] to logits [B, ceil(T / 2), classes] and their lengths."""

    def __init__(self, options: Wav2Letter, classes: int) -> None:
        super().__init__()
        self.options = options
        self.blocks = [Block(shape, name=f"layer_{index}") for index, shape in enumerate(options.shapes)]
        self.head = layers.Dense(classes, kernel_initializer="lecun_uniform", name="head", dtype="float32")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x, lengths = mask_padding(x, lengths), self.options.output_length(lengths)
        valid = valid_frames(lengths, self.options.output_length(ops.shape(x)[1]), x.dtype)[:, :, None]
        for block in self.blocks:
            x = block(x, valid, training=training)
        return self.head(x), lengths

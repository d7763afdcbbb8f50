"""The Conformer's first stage, which makes fewer and wider frames of the features."""

from typing import Any

from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Carry, Conv2D, mask_padding, valid_frames
from kasr_plugins.conformer import Conformer
from kasr_plugins.conformer.parts import Module


def _bordered(x: Tensor, lengths: Tensor = None) -> Tensor:
    """x [B, T, F, C] with zeros after `lengths`, and one all round.

    "same" would pad by the batch's length, and so shift a clip's frames with its company.
    """
    if lengths is not None:
        x = x * valid_frames(lengths, ops.shape(x)[1], x.dtype)[:, :, None, None]
    return ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])


def _bordered_product(convolution: Any, x: Tensor, lengths: Tensor) -> Tensor:
    """`_bordered(convolution(x), lengths)` for one input channel, which spares two copies of the largest tensor.

    It borders each window's nine values and a one for the bias, and only then multiplies them by the kernel.
    """
    windows = ops.conv(x, ops.reshape(ops.eye(9, 10, dtype=x.dtype), (3, 3, 1, 10)), convolution.strides)
    windows = _bordered(windows + ops.one_hot(9, 10, dtype=x.dtype), lengths)
    kernel = ops.concatenate([ops.reshape(convolution.kernel, (9, -1)), ops.expand_dims(convolution.bias, 0)])
    rows = ops.relu(ops.matmul(ops.reshape(windows, (-1, 10)), ops.cast(kernel, x.dtype)))
    return ops.reshape(rows, (*ops.shape(windows)[:3], convolution.filters))


class Subsampling(Module):
    """Features [B, T, F] to [B, ceil(T / factor), F' * channels], by strided 3 x 3 convolutions."""

    def __init__(self, options: Conformer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        channels = options.subsampling_channels or options.width
        self.convolutions = [
            Conv2D(channels, 3, (stride, 2), activation="relu", kernel_initializer="he_uniform", name=f"conv_{index}")
            for index, stride in enumerate(options.strides)
        ]

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x = mask_padding(x, lengths)
        if not self.convolutions:
            return x, lengths
        x = _bordered(ops.expand_dims(x, -1))
        for index, convolution in enumerate(self.convolutions):
            lengths = (lengths + convolution.strides[0] - 1) // convolution.strides[0]
            if convolution is self.convolutions[-1]:
                x = convolution(x)
            elif training and not index and convolution.built:
                x = _bordered_product(convolution, x, lengths)
            else:
                x = _bordered(convolution(x), lengths)
        return ops.reshape(x, (*ops.shape(x)[:2], x.shape[2] * x.shape[3])), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        x = ops.expand_dims(x, -1)
        for convolution in self.convolutions:
            # The frame to the right of a stride's first lies inside that stride, so nothing is awaited.
            x, valid = carry.window(convolution.name, x, valid, 1, 0)
            x, valid = convolution(ops.pad(x, [[0, 0], [0, 0], [1, 1], [0, 0]])), valid[:, :: convolution.strides[0]]
        return ops.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3])), valid


class WideSubsampling(Module):
    """Graphcore's: one linear convolution over 31 frames that keeps the number of bands."""

    def __init__(self, options: Conformer, inputs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.convolution = layers.Conv1D(options.subsampling_channels or inputs, 31, options.subsampling, name="conv")

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        (stride,) = self.convolution.strides
        x = self.convolution(ops.pad(mask_padding(x, lengths), [[0, 0], [15, 15], [0, 0]]))
        return x, (lengths + stride - 1) // stride

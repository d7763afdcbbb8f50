"""The Conformer's norms and subsampling layers.

Frames pass between modules flattened to rows, [B * T, D], for which matrix products are fastest.
"""

import functools
from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Carry, Conv2D, LayerNorm, backend, mask_padding, shared, valid_frames
from kasr_plugins.conformer import Conformer


class Module(layers.Layer):
    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called. Without this, Keras would trace `call` to do it."""


class FrameNorm(LayerNorm):
    def call(self, x: Tensor, valid: Tensor) -> Tensor:  # type: ignore[override]
        return super().call(x)


class ClipNorm(Module):
    """A group norm with one group and no weights, over all channels and valid frames of a clip."""

    def call(self, x: Tensor, valid: Tensor) -> Tensor:
        width, valid = x.shape[1], ops.cast(valid, "float32")
        x = ops.reshape(ops.cast(x, "float32"), (*ops.shape(valid)[:2], width))
        weights = valid / (ops.maximum(ops.sum(valid, 1, keepdims=True), 1.0) * width)
        x -= ops.sum(x * weights, (1, 2), keepdims=True)
        x *= valid * ops.rsqrt(ops.sum(ops.square(x) * weights, (1, 2), keepdims=True) + 1e-3)
        return ops.cast(ops.reshape(x, (-1, width)), self.compute_dtype)


def norm(options: Conformer) -> Any:
    """Builds the norm that the options choose, which takes x [B * T, D] and valid [B, T, 1]."""
    return FrameNorm(epsilon=1e-5, name="norm") if options.norm == "layer" else ClipNorm(name="norm")


def branch_end(width: int, name: str, use_bias: bool = True) -> Any:
    """The last layer of a residual branch.

    Its weights start small, so that at first each frame's own features reach the head. At the usual scale the branches
    swamp them, and CTC takes many more epochs to find its alignment.
    """
    start = keras.initializers.VarianceScaling(0.01, "fan_in", "uniform")
    return layers.Dense(width, use_bias=use_bias, kernel_initializer=start, name=name)


def _bordered(x: Tensor, lengths: Tensor = None) -> Tensor:
    """Zeroes x [B, T, F, C] after `lengths`, and pads time and frequency with one zero on each side.

    "same" padding depends on the batch's length, so a clip's frames would shift with the other clips in its batch.
    """
    if lengths is not None:
        x = x * valid_frames(lengths, ops.shape(x)[1], x.dtype)[:, :, None, None]
    return ops.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])


def _bordered_product(convolution: Any, x: Tensor, lengths: Tensor, groups: int) -> list[Tensor]:
    """Computes `_bordered(convolution(x), lengths)` for one input channel, with two copies of the largest tensor fewer.

    It masks and pads each window's nine values, and a one for the bias, before it multiplies them by the kernel.
    The result is in that many groups of channels.
    """
    windows = ops.conv(x, ops.reshape(ops.eye(9, 10, dtype=x.dtype), (3, 3, 1, 10)), convolution.strides)
    windows = _bordered(windows + ops.one_hot(9, 10, dtype=x.dtype), lengths)
    kernel = ops.concatenate([ops.reshape(convolution.kernel, (9, -1)), ops.expand_dims(convolution.bias, 0)])
    rows, shape = ops.reshape(windows, (-1, 10)), (*ops.shape(windows)[:3], convolution.filters // groups)
    return [ops.reshape(ops.relu(ops.matmul(rows, each)), shape) for each in _grouped(kernel, groups, 1, x.dtype)]


def _grouped(kernel: Tensor, groups: int, axis: int, dtype: Any) -> list[Tensor]:
    kernel = ops.cast(kernel, dtype)
    return ops.split(kernel, groups, axis) if groups > 1 else [kernel]


def _over_groups(convolution: Any, groups: list[Tensor]) -> Tensor:
    """The convolution of the groups' channels together."""
    if len(groups) == 1:
        return convolution(groups[0])
    kernels, bias = _grouped(convolution.kernel, len(groups), 2, groups[0].dtype), convolution.bias
    return ops.relu(sum(map(convolution.convolution_op, groups, kernels), ops.cast(bias, groups[0].dtype)))


class Subsampling(Module):
    """Features [B, T, F] to [B, ceil(T / factor), F' * channels], by strided 3 x 3 convolutions."""

    def __init__(self, options: Conformer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        channels = options.subsampling_channels or options.width
        self.convolutions, self.factor = [], options.subsampling
        for index, stride in enumerate(options.strides):
            common = {"strides": (stride, 2), "activation": "relu", "name": f"conv_{index}"}
            if index and options.subsampling_kind == "separable":
                self.convolutions.append(layers.SeparableConv2D(channels, 3, **common))
            else:
                self.convolutions.append(Conv2D(channels, 3, kernel_initializer="he_uniform", **common))

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x = mask_padding(x, lengths)
        if not self.convolutions:
            return x, lengths
        # The first convolution's output is a step's largest tensor. Only its halves fit the gaps that the blocks'
        # gradients leave in TensorFlow's pool of memory.
        last = self.convolutions[-1]
        halved = training and backend.has_cpu_kernels() and isinstance(last, Conv2D) and not last.filters % 2
        convolved = functools.partial(self._convolved, 2 if halved and last.built else 1)
        (x,) = shared((self, halved), convolved, self.convolutions, lengths, x, by_clip=2)
        return x, (lengths + self.factor - 1) // self.factor

    def _convolved(self, count: int, lengths: Tensor, x: Tensor) -> list[Tensor]:
        groups = [_bordered(ops.expand_dims(x, -1))]
        for index, convolution in enumerate(self.convolutions):
            lengths = (lengths + convolution.strides[0] - 1) // convolution.strides[0]
            if convolution is self.convolutions[-1]:
                x = _over_groups(convolution, groups)
            elif not index and convolution.built:
                groups = _bordered_product(convolution, groups[0], lengths, count)
            else:
                groups = [_bordered(_over_groups(convolution, groups), lengths)]
        return [ops.reshape(x, (*ops.shape(x)[:2], x.shape[2] * x.shape[3]))]

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        x = ops.expand_dims(x, -1)
        for convolution in self.convolutions:
            # The frame to the right of a stride's first frame lies inside that stride, so no look-ahead is needed.
            x, valid = carry.window(convolution.name, x, valid, 1, 0)
            x, valid = convolution(ops.pad(x, [[0, 0], [0, 0], [1, 1], [0, 0]])), valid[:, :: convolution.strides[0]]
        return ops.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3])), valid


class WideSubsampling(Module):
    """Graphcore's subsampling: one linear convolution over 31 frames, which keeps the number of bands."""

    def __init__(self, options: Conformer, inputs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.convolution = layers.Conv1D(options.subsampling_channels or inputs, 31, options.subsampling, name="conv")

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        (stride,) = self.convolution.strides
        x = self.convolution(ops.pad(mask_padding(x, lengths), [[0, 0], [15, 15], [0, 0]]))
        return x, (lengths + stride - 1) // stride

"""Convolutions that a training step on TensorFlow's CPU kernels keeps away from oneDNN. Elsewhere they are Keras's."""

from typing import Any

import keras
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import backend, step


def _avoids_onednn() -> bool:
    return step.current() is not None and backend.has_cpu_kernels()


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """x [B, H, W, C] and kernel [h, w, C, C'], without padding or strides."""
    return backend.cpu_conv(x, kernel) if _avoids_onednn() else ops.conv(x, kernel)


class Conv2D(keras.layers.Conv2D):
    """Keras's, without padding, dilation or groups."""

    def __init__(self, filters: int, size: int, strides: Any, **kwargs: Any) -> None:
        super().__init__(filters, size, strides, padding="valid", dilation_rate=1, groups=1, **kwargs)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return (backend.cpu_strided_conv if _avoids_onednn() else ops.conv)(inputs, kernel, self.strides)


class DepthwiseConv1D(keras.layers.DepthwiseConv1D):
    """Keras's, without strides or dilation."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(size, strides=1, dilation_rate=1, **kwargs)

    def call(self, x: Tensor) -> Tensor:
        if step.current() is None:
            return super().call(x)
        (size,) = self.kernel_size
        padding = ((size - 1) // 2, size // 2) if self.padding == "same" else (0, 0)
        x = backend.depthwise_conv(x, ops.convert_to_tensor(self.kernel), padding)
        return self.activation(x + self.bias if self.use_bias else x)

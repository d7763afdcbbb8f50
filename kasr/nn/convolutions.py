"""Convolutions that a training step keeps away from oneDNN, whose gradient for their kernels is many times slower.

TensorFlow uses its own code where the padding is given in numbers. Outside a step, these are the stock operations.
"""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import step


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """x [B, H, W, C] and kernel [h, w, C, C'], without padding or strides."""
    if step.current() is None:
        return ops.conv(x, kernel)
    return tf.nn.conv2d(x, tf.convert_to_tensor(kernel), 1, [[0, 0]] * 4)


class Conv2D(keras.layers.Conv2D):
    """Keras's, without padding, dilation or groups. Its input's gradient stays with oneDNN, which is faster there."""

    def __init__(self, filters: int, size: int, strides: Any, **kwargs: Any) -> None:
        super().__init__(filters, size, strides, padding="valid", dilation_rate=1, groups=1, **kwargs)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if step.current() is None:
            return ops.conv(inputs, kernel, self.strides)
        strides = [1, *self.strides, 1]

        @tf.custom_gradient
        def apply(x: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
            def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
                shape = tf.shape(kernel)
                return (
                    tf.nn.conv2d_transpose(upstream, kernel, tf.shape(x), strides, "VALID"),
                    tf.compat.v1.nn.conv2d_backprop_filter(x, shape, upstream, strides, [[0, 0]] * 4),
                )

            return tf.nn.conv2d(x, kernel, strides, "VALID"), gradient

        return apply(inputs, tf.convert_to_tensor(kernel))


class DepthwiseConv1D(keras.layers.DepthwiseConv1D):
    """Keras's, without strides or dilation."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(size, strides=1, dilation_rate=1, **kwargs)

    def call(self, x: Tensor) -> Tensor:
        if step.current() is None:
            return super().call(x)
        (size,) = self.kernel_size
        time = [(size - 1) // 2, size // 2] if self.padding == "same" else [0, 0]
        x, kernel = ops.expand_dims(x, 1), ops.expand_dims(self.kernel, 0)
        x = ops.squeeze(tf.nn.depthwise_conv2d(x, kernel, [1] * 4, [[0, 0], [0, 0], time, [0, 0]]), 1)
        return self.activation(x + self.bias if self.use_bias else x)

"""oneDNN's gradient for a kernel is many times slower than TensorFlow's own, which padding given in numbers selects."""

from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor

_NO_PADDING = [[0, 0]] * 4


def cpu_conv(x: Tensor, kernel: Tensor) -> Tensor:
    return tf.nn.conv2d(x, tf.convert_to_tensor(kernel), 1, _NO_PADDING)


def cpu_strided_conv(x: Tensor, kernel: Tensor, strides: tuple[int, int]) -> Tensor:
    """The gradient of x stays with oneDNN, which is faster there."""
    steps = [1, *strides, 1]

    @tf.custom_gradient
    def apply(x: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            return (
                tf.nn.conv2d_transpose(upstream, kernel, tf.shape(x), steps, "VALID"),
                tf.compat.v1.nn.conv2d_backprop_filter(x, tf.shape(kernel), upstream, steps, _NO_PADDING),
            )

        return tf.nn.conv2d(x, kernel, steps, "VALID"), gradient

    return apply(x, tf.convert_to_tensor(kernel))


def depthwise_conv(x: Tensor, kernel: Tensor, padding: tuple[int, int]) -> Tensor:
    """x [B, T, C] and kernel [K, C, 1]."""
    x = tf.nn.depthwise_conv2d(tf.expand_dims(x, 1), kernel[None], [1] * 4, [[0, 0], [0, 0], list(padding), [0, 0]])
    return tf.squeeze(x, 1)

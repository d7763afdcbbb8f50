"""Masks, and the two stock layers that must be replaced for padding and resuming to change nothing."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import step


def valid_frames(lengths: Tensor, time: Tensor, dtype: str = "bool") -> Tensor:
    """[B, time]: true, or one, on the frames that are not padding."""
    return ops.cast(ops.arange(time, dtype="int32")[None, :] < lengths[:, None], dtype)


def mask_padding(x: Tensor, lengths: Tensor) -> Tensor:
    """x [B, T, ...] with zeros in its padding, even where that held NaN."""
    valid = valid_frames(lengths, ops.shape(x)[1])
    for _ in range(len(x.shape) - 2):
        valid = ops.expand_dims(valid, -1)
    return ops.where(valid, x, ops.zeros((), x.dtype))


def sum_over_time(x: Tensor) -> Tensor:
    """x [B, T, C] to [B, 1, C], in two rounds. TFLite adds terms one by one, which drifts over a waveform."""
    block = 256
    x = ops.pad(x, [[0, 0], [0, block - ops.shape(x)[1] % block], [0, 0]])
    return ops.sum(ops.sum(ops.reshape(x, (ops.shape(x)[0], -1, block, x.shape[2])), 2), 1, keepdims=True)


def keep_float(matrix: Tensor, x: Tensor) -> Tensor:
    """`matrix`, unchanged, in a form that int8 exports leave alone when multiplying `x` by it.

    Quantisers round both sides of any product with a constant, and 8 bits cannot hold a spectrum.
    Adding a zero that is only known at run time makes the matrix no constant.
    """
    first = x[(0,) * len(x.shape)]
    return tf.minimum(tf.abs(tf.stop_gradient(first)), 0.0) + matrix


class Dropout(keras.layers.Layer):
    """Dropout that is a function of (seed, step, replica) and so has no state to save."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate, self.supports_masking = rate, True

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return x
        kept, scale = step.chance(ops.shape(x), 1 - self.rate), 1 / (1 - self.rate)

        @tf.custom_gradient
        def drop(x: Tensor) -> tuple[Tensor, Any]:
            def gradient(upstream: Tensor) -> Tensor:
                with tf.control_dependencies([upstream]):  # so that the mask waits as booleans, not as floats
                    return upstream * (tf.cast(kept, x.dtype) * scale)

            return x * (tf.cast(kept, x.dtype) * scale), gradient

        return drop(x)


class LayerNorm(keras.layers.LayerNormalization):
    """Keras's, over the last axis. In a training step its gradient takes half the passes and keeps half as much."""

    def call(self, x: Tensor) -> Tensor:
        if step.current() is None:
            return super().call(x)
        x, gamma, beta = (tf.cast(each, tf.float32) for each in (x, self.gamma, self.beta))
        return tf.cast(tf.nn.bias_add(_standardized(x, self.epsilon) * gamma, beta), self.compute_dtype)


def _standardized(x: Tensor, epsilon: float) -> Tensor:
    def mean(x: Tensor) -> Tensor:
        return tf.reduce_mean(x, -1, keepdims=True)

    @tf.custom_gradient
    def standardize(x: Tensor) -> tuple[Tensor, Any]:
        centred = x - mean(x)
        scale = tf.math.rsqrt(mean(tf.square(centred)) + epsilon)
        y = centred * scale
        return y, lambda upstream: (upstream - mean(upstream) - y * mean(upstream * y)) * scale

    return standardize(x)


class MaskedBatchNorm(keras.layers.Layer):
    """Batch norm over the valid frames of all replicas. Takes x [..., C] and valid [..., 1] of 0 and 1."""

    def __init__(self, momentum: float = 0.99, epsilon: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.momentum, self.epsilon = momentum, epsilon

    def build(self, x_shape: tuple[int, ...]) -> None:
        def weight(name: str, initializer: str, trainable: bool) -> Any:
            return self.add_weight(x_shape[-1:], initializer, trainable=trainable, autocast=False, name=name)

        self.gamma, self.beta = weight("gamma", "ones", True), weight("beta", "zeros", True)
        self.mean = weight("moving_mean", "zeros", False)
        self.variance = weight("moving_variance", "ones", False)
        self.updates = self.add_weight((), "zeros", trainable=False, autocast=False, name="updates")

    def call(self, x: Tensor, valid: Tensor, training: bool = False) -> Tensor:
        x, valid = ops.cast(x, "float32"), ops.cast(valid, "float32")
        if training and self.trainable:
            axes = list(range(len(x.shape) - 1))
            count = ops.maximum(step.sum_over_replicas(ops.sum(valid)), 1.0)
            mean = step.sum_over_replicas(ops.sum(x * valid, axes)) / count
            centred = x - mean
            variance = step.sum_over_replicas(ops.sum(ops.square(centred) * valid, axes)) / count
            # The averages look back over about a tenth of the run so far, until they reach `momentum`.
            momentum = ops.minimum(self.updates / (self.updates + 10), self.momentum)
            for moving, value in ((self.mean, mean), (self.variance, variance)):
                step.update(moving, moving * momentum + value * (1 - momentum))
            step.update(self.updates, self.updates + 1)
        else:
            centred, variance = x - self.mean, self.variance
        scale = self.gamma * ops.rsqrt(variance + self.epsilon)
        return ops.cast(centred * scale + self.beta, self.compute_dtype)

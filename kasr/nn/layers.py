"""Masks, and the stock layers that kasr replaces: for speed, or so that padding and resuming change nothing."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import backend, step


def frame_indices(lengths: Tensor, time: Tensor) -> Tensor:
    """0 to `time` - 1, as int32.

    Where `time` is fixed, the TFLite converter would store them in the file, and every table that is computed from
    them. So they are then made from short ranges, and from a zero that the converter cannot foresee.
    """
    if backend.STATIC_SHAPES or not isinstance(time, int):
        return ops.arange(time, dtype="int32")
    step, zero = math.isqrt(time) + 1, ops.cast(ops.minimum(lengths[:1], 0), "int32")
    offsets = ops.maximum(np.arange(step, dtype=np.int32), zero)
    return ops.reshape(offsets + np.arange(step, dtype=np.int32)[:, None] * step, (-1,))[:time]


def valid_frames(lengths: Tensor, time: Tensor, dtype: str = "bool") -> Tensor:
    """[B, time]: true, or one, on the frames that are not padding."""
    return ops.cast(ops.cast(frame_indices(lengths, time), lengths.dtype)[None, :] < lengths[:, None], dtype)


def mask_padding(x: Tensor, lengths: Tensor) -> Tensor:
    """x [B, T, ...] with zeros in its padding, even where that held NaN."""
    valid = valid_frames(lengths, ops.shape(x)[1])
    for _ in range(len(x.shape) - 2):
        valid = ops.expand_dims(valid, -1)
    return ops.where(valid, x, ops.zeros((), x.dtype))


def at_least(size: Tensor, least: int) -> Tensor:
    """The larger of the two. A size that is a Python number stays one, as JAX needs it to be in a shape."""
    return max(size, least) if isinstance(size, int) else ops.maximum(size, least)


def sum_over_time(x: Tensor) -> Tensor:
    """x [B, T, C] to [B, 1, C], in two rounds. TFLite adds terms one by one, which drifts over a waveform."""
    block = 256
    x = ops.pad(x, [[0, 0], [0, block - ops.shape(x)[1] % block], [0, 0]])
    return ops.sum(ops.sum(ops.reshape(x, (ops.shape(x)[0], -1, block, x.shape[2])), 2), 1, keepdims=True)


class Dropout(keras.layers.Layer):
    """Dropout that is a function of (seed, step, replica) and so has no state to save."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate, self.supports_masking = rate, True

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return x
        if (scope := step.current()) is None:
            return keras.random.dropout(x, self.rate)
        return x if scope.seed is None else backend.dropout(x, self.rate, scope.next_seed())


class LayerNorm(keras.layers.Layer):
    """Keras's layer normalisation over the last axis, in half as many operations."""

    def __init__(self, epsilon: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.epsilon = epsilon

    def build(self, x_shape: Any) -> None:
        self.gamma = self.add_weight(x_shape[-1:], "ones", autocast=False, name="gamma")
        self.beta = self.add_weight(x_shape[-1:], "zeros", autocast=False, name="beta")

    def call(self, x: Tensor) -> Tensor:
        x = ops.cast(x, "float32")
        x -= ops.mean(x, -1, keepdims=True)
        x *= ops.rsqrt(ops.mean(ops.square(x), -1, keepdims=True) + self.epsilon)
        return ops.cast(x * self.gamma + self.beta, self.compute_dtype)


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
        if not (training and self.trainable):
            return self._scaled(ops.cast(x, "float32") - self.mean, self.variance)
        x, averages = self.normalized(x, self.total(self.sums(x, valid)))
        self.keep(averages)
        return x

    # The four parts of a training call. `sums` and `normalized` may run inside `shared`, and the others outside it.

    def sums(self, x: Tensor, valid: Tensor) -> Tensor:
        """[1, 3, C]. Centring the sums on the moving mean keeps the variance accurate."""
        centred, valid = ops.cast(x, "float32") - self.mean, ops.cast(valid, "float32")
        axes, real, shape = list(range(len(x.shape) - 1)), centred * valid, (1, 1, x.shape[-1])
        # Without `keepdims`, TensorFlow's gradient of a sum makes the host wait for a GPU.
        sums = [ops.reshape(ops.sum(each, axes, keepdims=True), shape) for each in (real, real * centred)]
        return ops.concatenate([*sums, ops.sum(valid) * ops.ones(shape)], 1)

    @staticmethod
    def total(sums: Tensor) -> Tensor:
        """Adds up the sums [N, 3, C] of all replicas, in one all-reduce."""
        return backend.sum_over_replicas(ops.sum(sums, 0, keepdims=True))

    def normalized(self, x: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """x normalised by the `total`, and the next moving averages [1, 2, C]."""
        total, squares, count = ops.unstack(ops.reshape(sums, (3, x.shape[-1])))
        count = ops.maximum(count, 1.0)
        shift = total / count
        mean, variance = self.mean + shift, ops.relu(squares / count - ops.square(shift))
        # The averages look back over about a tenth of the run so far, until they reach `momentum`.
        momentum = ops.minimum(self.updates / (self.updates + 10), self.momentum)
        pairs = (self.mean, mean), (self.variance, variance)
        averages = ops.stack([moving * momentum + value * (1 - momentum) for moving, value in pairs])
        return self._scaled(ops.cast(x, "float32") - mean, variance), ops.stop_gradient(ops.expand_dims(averages, 0))

    def keep(self, averages: Tensor) -> None:
        mean, variance = ops.unstack(ops.stop_gradient(averages)[0])
        for weight, value in ((self.mean, mean), (self.variance, variance), (self.updates, self.updates + 1)):
            step.update(weight, value)

    def _scaled(self, centred: Tensor, variance: Tensor) -> Tensor:
        return ops.cast(centred * (self.gamma * ops.rsqrt(variance + self.epsilon)) + self.beta, self.compute_dtype)


class LSTM(keras.layers.LSTM):
    """Keras's LSTM, without cuDNN on JAX, which cannot compile that in 16 bits."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **{"use_cudnn": "auto" if backend.NAME == "tensorflow" else False} | kwargs)


def _avoids_onednn() -> bool:
    return step.current() is not None and backend.has_cpu_kernels()


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """x [B, H, W, C] and kernel [h, w, C, C'], without padding or strides."""
    return backend.cpu_conv(x, kernel) if _avoids_onednn() else ops.conv(x, kernel)


class Conv2D(keras.layers.Conv2D):
    """Keras's Conv2D, without padding, dilation or groups."""

    def __init__(self, filters: int, size: int, strides: Any, **kwargs: Any) -> None:
        super().__init__(filters, size, strides, padding="valid", dilation_rate=1, groups=1, **kwargs)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return (backend.cpu_strided_conv if _avoids_onednn() else ops.conv)(inputs, kernel, self.strides)


class DepthwiseConv1D(keras.layers.DepthwiseConv1D):
    """Keras's DepthwiseConv1D, without strides or dilation."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(size, strides=1, dilation_rate=1, **kwargs)

    def call(self, x: Tensor) -> Tensor:
        if step.current() is None:
            return super().call(x)
        (size,) = self.kernel_size
        padding = ((size - 1) // 2, size // 2) if self.padding == "same" else (0, 0)
        x = backend.depthwise_conv(x, ops.convert_to_tensor(self.kernel), padding)
        return self.activation(x + self.bias if self.use_bias else x)

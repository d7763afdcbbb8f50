"""What the Conformer's modules share. Frames travel between them as rows, [B * T, D], which multiply fastest."""

from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import LayerNorm
from kasr_plugins.conformer import Conformer


class Module(layers.Layer):
    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called. Without this, Keras would trace `call` to do it."""


class FrameNorm(LayerNorm):
    def call(self, x: Tensor, valid: Tensor) -> Tensor:  # type: ignore[override]
        return super().call(x)


class ClipNorm(Module):
    """A group norm with one group: over the channels and valid frames of a clip, with nothing to learn."""

    def call(self, x: Tensor, valid: Tensor) -> Tensor:
        width, valid = x.shape[1], ops.cast(valid, "float32")
        x = ops.reshape(ops.cast(x, "float32"), (*ops.shape(valid)[:2], width))
        weights = valid / (ops.maximum(ops.sum(valid, 1, keepdims=True), 1.0) * width)
        x -= ops.sum(x * weights, (1, 2), keepdims=True)
        x *= valid * ops.rsqrt(ops.sum(ops.square(x) * weights, (1, 2), keepdims=True) + 1e-3)
        return ops.cast(ops.reshape(x, (-1, width)), self.compute_dtype)


def norm(options: Conformer) -> Any:
    """A layer that takes x [B * T, D] and valid [B, T, 1]."""
    return FrameNorm(epsilon=1e-5, name="norm") if options.norm == "layer" else ClipNorm(name="norm")


def branch_end(width: int, name: str, use_bias: bool = True) -> Any:
    """The last layer of a residual branch.

    It starts small, so that at first each frame's own sound reaches the head. At the usual scale the
    branches drown it, and CTC takes many more epochs to find its alignment.
    """
    start = keras.initializers.VarianceScaling(0.01, "fan_in", "uniform")
    return layers.Dense(width, use_bias=use_bias, kernel_initializer=start, name=name)

"""Pairs of operations whose joint gradient, in a training step, takes fewer passes over memory than their own."""

from typing import Any

import tensorflow as tf
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import step


def swish(x: Tensor, kept: Tensor = None) -> Tensor:
    """swish(x), with zeros where the booleans `kept` are false."""
    if step.current() is None:
        return ops.swish(x) if kept is None else ops.swish(x) * ops.cast(kept, x.dtype)

    @tf.custom_gradient
    def activate(x: Tensor) -> tuple[Tensor, Any]:
        gate = tf.sigmoid(x) if kept is None else tf.sigmoid(x) * tf.cast(kept, x.dtype)
        # SigmoidGrad is x * gate * (1 - gate), so a closed gate has no slope either.
        return x * gate, lambda upstream: upstream * (gate + tf.raw_ops.SigmoidGrad(y=gate, dy=x))

    return activate(x)


def attend(scores: Tensor, values: Tensor) -> Tensor:
    """softmax(scores [..., T, S]) @ values [..., S, D], whose leading axes are the same."""
    if step.current() is None:
        return ops.matmul(ops.softmax(scores), values)

    @tf.custom_gradient
    def mix(scores: Tensor, values: Tensor) -> tuple[Tensor, Any]:
        weights = tf.nn.softmax(scores)
        mixed = weights @ values

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            # Softmax's gradient subtracts each row's weighted mean, which the narrow `mixed` gives too
            # (Dao et al. 2022). One more column makes the product subtract it.
            rows = tf.concat([upstream, -tf.reduce_sum(upstream * mixed, -1, keepdims=True)], -1)
            columns = tf.pad(values, [[0, 0]] * (len(values.shape) - 1) + [[0, 1]], constant_values=1)
            centred = tf.matmul(rows, columns, transpose_b=True)
            return centred * weights, tf.matmul(weights, upstream, transpose_a=True)

        return mixed, gradient

    return mix(scores, values)

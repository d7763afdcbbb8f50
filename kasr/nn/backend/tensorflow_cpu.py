"""TensorFlow's fastest CPU kernels: the sparse CTC loss, some forty times faster than Keras's, and convolutions."""

from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor

# The kernel takes a softmax before its logarithm, which underflows below these log-probabilities.
FLOAT32_FLOOR = -80.0
FLOAT64_FLOOR = -700.0
# Its rounding errors add up along the frames; past this many they reach a thousandth of the gradient.
FLOAT32_FRAMES = 600
# oneDNN's gradient for a kernel is many times slower than TensorFlow's own, which explicit padding selects.
_NO_PADDING = [[0, 0]] * 4


def cpu_ctc_loss(logits: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor) -> Tensor:
    """The CPU form of `kasr.nn.ctc.ctc_loss`. A row whose labels cannot fit must be given the length 0."""
    valid = tf.transpose(tf.sequence_mask(lengths, tf.shape(logits)[1]))
    # The kernel refuses an empty transcript, so it gets one label and no frames. The one path is all blanks.
    empty = tf.equal(label_lengths, 0)

    @tf.custom_gradient
    def loss(logits: Tensor) -> tuple[Tensor, Any]:
        log_probs, classes = tf.nn.log_softmax(tf.transpose(logits, (1, 0, 2))), tf.shape(logits)[2]
        lowest = tf.reduce_min(tf.where(valid, tf.reduce_min(log_probs, -1), 0.0))
        losses, found = _kernel(log_probs, lowest, tf.where(empty, 0, lengths), labels, tf.maximum(label_lengths, 1))
        all_blank = tf.reduce_sum(tf.where(valid, -log_probs[:, :, -1], 0.0), 0)
        gradient = tf.cond(
            tf.reduce_any(valid & empty),
            lambda: tf.where((valid & empty)[:, :, None], tf.exp(log_probs) - tf.one_hot(classes - 1, classes), found),
            lambda: found,
        )
        # The kernel can turn NaN logits into a finite loss; the step must see them to reject the batch.
        value = tf.where(empty | ~tf.math.is_finite(all_blank), all_blank, losses)
        return value, lambda upstream: tf.transpose(gradient, (1, 0, 2)) * upstream[:, None, None]

    return loss(logits)


def _kernel(log_probs: Tensor, lowest: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor) -> list[Tensor]:
    """The loss, and its gradient with respect to the logits, from log_probs [T, B, V]. It reads no padding."""
    indices = tf.where(tf.sequence_mask(label_lengths, tf.shape(labels)[1]))

    def run(log_probs: Tensor) -> list[Tensor]:
        outputs = tf.raw_ops.CTCLoss(
            inputs=log_probs,
            labels_indices=indices,
            labels_values=tf.gather_nd(labels, indices),
            sequence_length=lengths,
            ignore_longer_outputs_than_inputs=True,
        )
        return [tf.cast(output, tf.float32) for output in outputs]

    return tf.cond(
        (lowest > FLOAT32_FLOOR) & (tf.reduce_max(lengths) <= FLOAT32_FRAMES),
        lambda: run(log_probs),
        lambda: run(tf.maximum(tf.cast(log_probs, tf.float64), FLOAT64_FLOOR)),
    )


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

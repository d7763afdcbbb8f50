"""kasr's CTC loss and its gradient, from logits, traced with dynamic shapes as in training."""

import kasr.nn.backend  # noqa: F401  # isort: skip
import tensorflow as tf
import work

from kasr.nn.ctc import ctc_loss


def measure(classes: int) -> tuple[float, tf.Tensor, tf.Tensor]:
    @tf.function(input_signature=[tf.TensorSpec((None, None, classes)), tf.TensorSpec((None, None), tf.int32)])
    def run(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths, counts = (tf.fill(tf.shape(each)[:1], tf.shape(each)[1]) for each in (logits, labels))
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = tf.reduce_sum(ctc_loss(logits, lengths, labels, counts))
        return loss, tape.gradient(loss, logits)

    logits, labels = map(tf.constant, work.ctc_batch(classes))
    loss, gradient = run(logits, labels)
    seconds = work.median_seconds(lambda: run(logits, labels), work.CTC_REPEATS)
    return seconds, loss, tf.norm(gradient)


if __name__ == "__main__":
    work.report_losses(measure)

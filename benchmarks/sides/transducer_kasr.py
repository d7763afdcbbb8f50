"""kasr's joint network, transducer loss and their gradients, traced with dynamic shapes as in training."""

import kasr.nn.backend  # noqa: F401  # isort: skip
import tensorflow as tf
import work

from kasr.nn.transducer import transducer_loss


def measure(classes: int) -> tuple[float, tf.Tensor, tf.Tensor]:
    labels, *inputs = map(tf.constant, work.transducer_batch(classes))
    sequences, weights = tf.TensorSpec((None, None, work.JOINT)), map(tf.TensorSpec.from_tensor, inputs[2:])

    @tf.function(input_signature=[tf.TensorSpec((None, None), tf.int32), [sequences, sequences, *weights]])
    def run(labels: tf.Tensor, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        encoded, predicted, *weights = inputs
        lengths, counts = (tf.fill(tf.shape(each)[:1], tf.shape(each)[1]) for each in (encoded, labels))
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = tf.reduce_sum(transducer_loss(encoded, lengths, predicted, labels, counts, weights))
        return loss, tape.gradient(loss, inputs)

    loss, gradients = run(labels, inputs)
    seconds = work.median_seconds(lambda: run(labels, inputs), work.TRANSDUCER_REPEATS)
    return seconds, loss, tf.linalg.global_norm(gradients)


if __name__ == "__main__":
    work.report_losses(measure)

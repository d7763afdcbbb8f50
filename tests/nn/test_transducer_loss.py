"""The transducer loss against a float64 sum over every alignment."""

import numpy as np
import pytest
import tensorflow as tf
from transducer_reference import DURATIONS, problem, reference_gradients, reference_losses

from kasr.nn import backend, transducer
from kasr.nn.transducer import transducer_loss


def loss_and_gradients(inputs, lengths, labels, counts, durations, traced=False):
    def run(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(floats := tensors[3:])
            losses = transducer_loss(floats[0], tensors[0], floats[1], *tensors[1:3], floats[2:], durations)
            total = tf.reduce_sum(losses * tf.range(1.0, tf.cast(tf.size(losses), "float32") + 1))
        return losses, tape.gradient(total, floats)

    tensors = [tf.constant(x) for x in (lengths, labels, counts, *(x.astype(np.float32) for x in inputs))]
    if traced:
        free = [1, 2, 1, 2, 2] + [0] * len(inputs)
        specs = [tf.TensorSpec([None] * n + x.shape[n:], x.dtype) for n, x in zip(free, tensors, strict=False)]
        run = tf.function(run, input_signature=specs, autograph=False)
    return tf.nest.map_structure(np.asarray, run(*tensors))


@pytest.mark.parametrize("durations", DURATIONS)
@pytest.mark.parametrize(("chunk", "on_cpu"), [(2**20, True), (200, True), (1, True), (200, False)])
def test_the_loss_and_its_gradient_equal_the_sum_over_alignments(monkeypatch, durations, chunk, on_cpu):
    monkeypatch.setattr(transducer, "CPU_CHUNK_VALUES", chunk)
    monkeypatch.setattr(transducer, "CHUNK_VALUES", chunk)
    monkeypatch.setattr(backend, "has_cpu_kernels", lambda: on_cpu)
    case = problem(durations)
    losses, gradients = loss_and_gradients(*case, durations, traced=True)
    np.testing.assert_allclose(losses, reference_losses(*case, durations), rtol=1e-5)
    for found, expected in zip(gradients, reference_gradients(durations), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_junk_in_the_padding_changes_nothing(seed):
    durations = DURATIONS[seed % len(DURATIONS)]
    inputs, lengths, labels, counts = problem(durations, seed)
    expected = loss_and_gradients(inputs, lengths, labels, counts, durations)
    np.testing.assert_allclose(expected[0], reference_losses(inputs, lengths, labels, counts, durations), rtol=1e-5)
    for row, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        inputs[0][row, length:], inputs[1][row, count + 1 :], labels[row, count:] = np.nan, np.nan, 10**6
    np.testing.assert_equal(loss_and_gradients(inputs, lengths, labels, counts, durations), expected)


def test_a_long_and_confident_lattice_keeps_its_precision():
    """Every path emits each label once and a blank for each frame, so the bias's gradient adds up to zero."""
    rng, frames, count, classes = np.random.default_rng(0), 400, 120, 30
    inputs = [rng.normal(0, 2, shape) for shape in ((1, frames, 8), (1, count + 1, 8), (8, classes), (classes,))]
    labels = rng.integers(0, classes - 1, (1, count), np.int32)
    (loss,), gradients = loss_and_gradients(inputs, np.int32([frames]), labels, np.int32([count]), ())
    logits = np.maximum(inputs[0][0][:, None] + inputs[1][0], 0) @ inputs[2] + inputs[3]
    log_probs, alpha = logits - np.logaddexp.reduce(logits, -1, keepdims=True), np.r_[0.0, np.full(count, -np.inf)]
    for frame in log_probs:
        for place, label in enumerate(labels[0]):
            alpha[place + 1] = np.logaddexp(alpha[place + 1], alpha[place] + frame[place, label])
        alpha = alpha + frame[:, -1]
    assert loss == pytest.approx(-alpha[-1], rel=1e-5) and abs(gradients[3].sum()) < 0.01


def test_a_value_that_is_not_finite_reaches_the_loss():
    inputs, *rest = problem(())
    inputs[2][0, 0] = np.nan
    assert np.isnan(loss_and_gradients(inputs, *rest, ())[0][0])


def test_no_tensor_holds_the_logits_of_the_whole_lattice(monkeypatch):
    sizes, matmul = [], transducer.ops.matmul
    monkeypatch.setattr(transducer.ops, "matmul", lambda *x: sizes.append(tf.size(y := matmul(*x))) or y)
    inputs = [np.zeros(shape) for shape in ((2, 64, 4), (2, 9, 4), (4, 8192), (8192,))]
    loss_and_gradients(inputs, np.int32([64, 64]), np.zeros((2, 8), np.int32), np.int32([8, 8]), ())
    assert 0 < max(sizes) <= transducer.CPU_CHUNK_VALUES < 2 * 64 * 9 * 8192 / 8

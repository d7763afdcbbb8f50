import itertools

import numpy as np
import pytest
import tensorflow as tf
from ctc_reference import log_softmax, reference
from hypothesis import given
from hypothesis import strategies as st
from search_support import greedy

from kasr.decoding.ctc.greedy import negative_log_likelihood
from kasr.decoding.words import Word
from kasr.nn.ctc import ctc_loss


@pytest.fixture(scope="module", params=["for a CPU", "for a GPU"])
def either_kernel(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kasr.nn.backend.has_cpu_kernels", lambda: request.param == "for a CPU")
        yield request.param


def collapse(path, blank):
    return [index for index, _ in itertools.groupby(path) if index != blank]


def kernel(logits, lengths, labels):
    padded = np.zeros((len(labels), max(1, *map(len, labels))), np.int32)
    for row, each in zip(padded, labels, strict=True):
        row[: len(each)] = each
    logits = tf.constant(logits, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = ctc_loss(logits, tf.constant(lengths), tf.constant(padded), tf.constant(list(map(len, labels))))
    return loss.numpy(), tape.gradient(loss, logits).numpy()


@given(st.integers(1, 5), st.lists(st.integers(0, 1), max_size=4), st.integers(0, 99))
def test_the_loss_sums_over_every_path(either_kernel, frames, labels, seed):
    logits = np.random.default_rng(seed).normal(0, 2, (frames, 3))
    log_probs = log_softmax(logits)
    paths = [path for path in itertools.product(range(3), repeat=frames) if collapse(path, 2) == labels]
    expected = -np.logaddexp.reduce([log_probs[range(frames), path].sum() for path in paths] or [-np.inf])
    assert negative_log_likelihood(log_probs, labels, 2) == pytest.approx(expected)
    assert kernel(logits[None], [frames], [labels])[0][0] == pytest.approx(expected if paths else 0, abs=1e-4)


@pytest.mark.parametrize(
    ("frames", "count", "extreme"),
    [(50, 12, True), (50, 0, True), (40, 0, False), (60, 15, False), (1500, 300, False), (1500, 300, True)],
)
def test_hard_cases_equal_a_float64_reference(either_kernel, frames, count, extreme):
    rng = np.random.default_rng(0)
    logits = (rng.choice([-100, 100], (frames, 29)) if extreme else rng.normal(0, 2, (frames, 29))).astype(np.float32)
    labels = rng.integers(0, 28, count).tolist()
    expected_loss, expected_gradient = reference(logits, labels)
    (loss,), (gradient,) = kernel(logits[None], [frames], [labels])
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-3, equal_nan=False)


def test_padding_and_rows_that_cannot_fit_give_no_gradient(either_kernel):
    logits = np.random.default_rng(0).normal(size=(3, 6, 4))
    logits[0, 4:] = np.nan
    loss, gradient = kernel(logits, [4, 2, 0], [[0, 1], [2, 2], []])
    expected_loss, expected_gradient = reference(logits[0, :4], [0, 1])
    np.testing.assert_allclose(loss, [expected_loss, 0, 0], rtol=1e-5)
    np.testing.assert_allclose(gradient[0, :4], expected_gradient, atol=1e-5)
    assert not gradient[0, 4:].any()
    assert not gradient[1:].any()


@pytest.mark.parametrize("tokens", [["▁", "l", "o", "<blank>"], ["▁lo", "l", "▁o", "<blank>"]])
@given(path=st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_greedy_text_is_the_collapsed_path(tokens, path):
    result = greedy(np.log(np.eye(4)[path] * 0.6 + 0.1), tokens, 3, 0.04, 9.0)
    assert result.text.split() == "".join(tokens[index] for index in collapse(path, 3)).replace("▁", " ").split()


def test_greedy_keeps_a_double_letter_and_the_last_symbol_with_their_times():
    probabilities = np.eye(4)[[3, 1, 3, 1, 1, 0, 2]] * 0.6 + 0.1
    probabilities[1] = [0.2, 0.4, 0.2, 0.2]
    result = greedy(np.log(probabilities), ["▁", "l", "o", "<blank>"], 3, 0.1, 0.65)
    assert result.words == (Word("ll", 0.1, 0.5, 0.4), Word("o", 0.6, 0.65, 0.7))

"""Shared traces and hand-written gradients, against TensorFlow's own differentiation."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import TINY_CONFORMER, assert_same_weights, fit, write_recipe

from kasr.nn import Dropout, LayerNorm, backend, shared
from kasr.nn.layers import Conv2D, DepthwiseConv1D
from kasr.nn.network import get_weights
from kasr.nn.step import step_scope
from kasr_plugins.conformer import Conformer

SEED = tf.constant([1, 2], tf.int32)


def test_a_conformer_with_shared_traces_has_the_gradients_of_a_plain_one():
    network = Conformer(**Conformer.tiny | {"blocks": 3, "dropout": 0}).build(12, 5)
    rng, lengths = np.random.default_rng(0), tf.constant([30, 17])
    x = tf.constant(rng.normal(size=(2, 30, 12)), tf.float32)
    network(x, lengths)
    for weight in network.trainable_weights:
        weight.assign(weight + rng.normal(0, 0.1, weight.shape).astype(np.float32))

    def gradients(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(network(x, lengths, training=True)[0]))
        return [loss, *tape.gradient(loss, [weight.value for weight in network.trainable_weights])]

    traces = {}

    @tf.function(input_signature=[tf.TensorSpec((None, None, 12))], autograph=False)
    def in_a_step(x):
        with step_scope(SEED, traces):
            return gradients(x)

    for found, expected in zip(in_a_step(x), gradients(x), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-4, rtol=1e-3)
    assert len(traces) == 2


@pytest.mark.parametrize("recompute", [False, True])
def test_each_call_draws_its_own_dropout_and_its_gradient_has_the_same_mask(recompute):
    dropout = Dropout(0.5)

    @tf.function(autograph=False)
    def run(x):
        with step_scope(SEED, recompute=recompute), tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            outputs = [shared("key", lambda x: [dropout(x, training=True)], [], x)[0] for _ in range(2)]
        return outputs, [tape.gradient(each, x) for each in outputs]

    (first, second), gradients = run(tf.ones(20001))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    np.testing.assert_array_equal(gradients, [first, second])


def test_recomputing_changes_no_update(tmp_path, tones):
    train = {"max_steps": 2, "batch_size": 4, "optimizer": "sgd", "learning_rate": 0.01, "warmup_steps": 0}
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"blocks": 2}, train=train)
    kept, recomputed = (get_weights(fit(recipe, {"train.recompute": each})[0].network) for each in (False, True))
    assert_same_weights(recomputed, kept, atol=1e-6)


@given(st.floats(0.001, 1), st.integers(0, 99))
def test_dropout_keeps_as_many_values_as_it_should(probability, seed):
    draws = backend.dropout(tf.ones((333, 301)), 1 - probability, tf.constant([seed, 0], tf.int32)).numpy() > 0
    assert draws.mean() == pytest.approx(
        probability, abs=5 * np.sqrt(probability * (1 - probability) / draws.size) + 1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_large_mask_does_not_repeat_itself(seed):
    mask = (backend.dropout(tf.ones(2000 * 576), 0.1, tf.constant([seed, 0], tf.int32)).numpy() > 0) - 0.9
    spectrum = np.fft.rfft(mask, 2 * len(mask))
    correlations = np.fft.irfft(np.abs(spectrum) ** 2)[: len(mask)]
    assert np.abs(correlations[1:]).max() < 0.01 * correlations[0]


@pytest.mark.parametrize(
    ("ours", "stock", "arguments", "options", "shape"),
    [
        (LayerNorm, keras.layers.LayerNormalization, (), {}, (5, 8)),
        (Conv2D, keras.layers.Conv2D, (2, 3, (1, 2)), {"activation": "relu"}, (2, 5, 6, 2)),
        (DepthwiseConv1D, keras.layers.DepthwiseConv1D, (4,), {"padding": "same"}, (2, 6, 3)),
        (DepthwiseConv1D, keras.layers.DepthwiseConv1D, (5,), {"padding": "same", "use_bias": False}, (2, 3, 3)),
        (DepthwiseConv1D, keras.layers.DepthwiseConv1D, (4,), {"padding": "valid"}, (2, 6, 3)),
    ],
)
def test_a_layer_in_a_step_is_keras_s(ours, stock, arguments, options, shape):
    results = []
    for layer in (ours(*arguments, **options), stock(*arguments, **options)):
        rng = np.random.default_rng(0)
        x = tf.constant(rng.normal(1, 1, shape), tf.float32)
        layer.build(x.shape)
        layer.set_weights([rng.normal(0, 0.5, weight.shape) for weight in layer.weights])
        with step_scope(SEED), tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.sin(layer(x))
        results.append([y, *tape.gradient(y, [x, *(weight.value for weight in layer.weights)])])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)

"""Shared traces and hand-written gradients, against TensorFlow's own differentiation."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import TINY_CONFORMER, assert_same_weights, fit, write_recipe

import kasr
from kasr.nn import Dropout, LayerNorm, backend, shared
from kasr.nn.layers import Conv2D, DepthwiseConv1D
from kasr.nn.network import get_weights
from kasr.nn.step import step_scope
from kasr_plugins.conformer import Conformer

SEED = tf.constant([1, 2], tf.int32)


@pytest.mark.parametrize("halves", [False, True])
def test_a_conformer_with_shared_traces_has_the_gradients_and_averages_of_a_plain_one(halves):
    network = Conformer(**Conformer.tiny | {"blocks": 3, "dropout": 0}).build(12, 5)
    rng, lengths = np.random.default_rng(0), tf.constant([30, 17, 0, 23, 9])
    x = tf.constant(rng.normal(size=(5, 30, 12)), tf.float32)
    network(x, lengths)
    for weight in network.trainable_weights:
        weight.assign(weight + rng.normal(0, 0.1, weight.shape).astype(np.float32))

    def gradients(x, lengths, *scope_arguments):
        with tf.GradientTape() as tape, step_scope(*scope_arguments) as scope:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(network(x, lengths, training=True)[0]))
        found = tape.gradient(loss, [x, *(weight.value for weight in network.trainable_weights)])
        return [loss, *found, *(value for _, value in scope.updates)]

    traces, specs = {}, [tf.TensorSpec((None, None, 12)), tf.TensorSpec((None,), tf.int32)]
    in_a_step = tf.function(lambda *batch: gradients(*batch, SEED, traces, False, halves), specs, autograph=False)
    for clips in (5, 2):
        batch = x[:clips], lengths[:clips]
        for found, expected in zip(in_a_step(*batch), gradients(*batch, None), strict=True):
            np.testing.assert_allclose(found, expected, atol=3e-4, rtol=1e-3)
    assert len(traces) == 3


def test_the_halves_of_a_batch_draw_different_dropout():
    dropout = Dropout(0.5)

    @tf.function(autograph=False)
    def run(x):
        with step_scope(SEED, halves=True):
            return shared("key", lambda x: [dropout(x, training=True)], [], x, by_clip=1)[0]

    assert abs(np.corrcoef(*run(tf.ones((2, 20001))))[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("cores", "changes", "halves"),
    [
        (2, {}, True),
        (8, {}, False),
        (8, {"train.op_threads": 1}, True),
        (2, {"train.op_threads": 2}, False),
        (2, {"model.width": 32}, False),
    ],
)
def test_a_job_halves_its_batches_where_that_is_faster(tmp_path, tones, monkeypatch, cores, changes, halves):
    monkeypatch.setattr("kasr.training.job.usable_cores", lambda: cores)
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"width": 128})
    job = kasr.build(recipe, changes, out=tmp_path / "run")
    assert job.model.updater.device_step.halves == halves
    assert job.recipe.train.op_threads == changes.get("train.op_threads")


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


@pytest.mark.parametrize(
    ("batch_size", "variant"), [(1, {}), (3, {"norm": "group", "subsampling_kind": "separable", "convolution": False})]
)
def test_halving_batches_changes_no_update(tmp_path, tones, monkeypatch, batch_size, variant):
    train = {"max_steps": 2, "batch_size": batch_size, "optimizer": "sgd", "learning_rate": 0.01, "warmup_steps": 0}
    model = TINY_CONFORMER | variant | {"dropout": 0}
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=model, train=train | {"op_threads": 1})
    whole = get_weights(fit(recipe)[0].network)
    monkeypatch.setattr(Conformer, "halves_batches", True)
    halved = fit(recipe)[0]
    assert halved.updater.device_step.halves
    assert_same_weights(get_weights(halved.network), whole, atol=1e-5)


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

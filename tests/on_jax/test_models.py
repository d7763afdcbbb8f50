"""Every model and front end on JAX."""

import jax
import numpy as np
import pytest
from ctc_reference import reference
from hypothesis import given
from hypothesis import strategies as st
from support import FROZEN, TINY_CONFORMER, fit, write_recipe
from transducer_reference import DURATIONS, problem, reference_gradients, reference_losses

import kasr.testing
from kasr import registry
from kasr.nn import Dropout, backend, transducer
from kasr.nn.ctc import ctc_loss
from kasr.nn.network import get_weights
from kasr.nn.step import step_scope

MODELS = [each.name for each in registry.entries("models") if each.installed and "jax" in each.load().backends]


@pytest.mark.parametrize("check", ["learning", "save_and_load"])
@pytest.mark.parametrize("name", MODELS)
def test_conformance(name, check, tmp_path):
    kasr.testing.run_check(check, name, tmp_path)


@pytest.mark.parametrize(
    ("name", "options"), [("conformer", {"chunk_frames": 4, "blocks": 2}), ("deepspeech", {}), ("sltunet", {})]
)
def test_streams_and_cached_steps(name, options, tmp_path):
    kasr.testing.run_check("streaming", name, tmp_path, options)


def test_models_that_tensorflow_saved_give_its_output():
    checked = []
    for folder in sorted(path.parent for path in FROZEN.glob("*/*/expected.json")):
        if (folder / "model").exists() and folder.name != "smkd":
            kasr.testing.check_frozen(folder)
            checked.append(folder.name)
    assert set(MODELS) <= set(checked)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_learns(tmp_path, tones, precision):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"blocks": 2})
    _, history = fit(recipe, {"train.precision": precision, "train.batch_size": 8, "train.max_steps": 30})
    accepted = [logs for logs in history if not logs["rejected"]]
    assert accepted[0]["gradient_norm"] < 1000  # so the loss scale was taken out again
    assert accepted[-1]["loss"] < accepted[0]["loss"] / 3


def test_a_frozen_block_among_others_keeps_its_weights_and_statistics(tmp_path, tones):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"blocks": 3})
    job = kasr.build(recipe)
    job.model.network.model.blocks[0].trainable = False
    job.model.compile("adam")
    before = get_weights(job.model.network)
    job.model.fit(**job.fit_args, verbose=0)
    after = get_weights(job.model.network)
    same = {name for name in before if "block" in name and np.array_equal(before[name], after[name])}
    assert same == {name for name in before if "block_0" in name}
    means = [after[f"model/block_{index}/convolution/batch_norm/moving_mean"] for index in (1, 2)]
    assert not np.allclose(*means)


def test_every_tensor_augmentation_trains(tmp_path, tones):
    names = ["add", "dropout", "frequency_mask", "multiply", "pitch", "spec_augment", "tempo[factor=0.8]", "time_mask"]
    _, history = fit(write_recipe(tmp_path / "r.yaml", tones, augment=[*names, "warp"]))
    assert [(logs["rejected"], np.isfinite(logs["loss"])) for logs in history] == [(0, True)] * 6


@jax.jit
def losses_and_gradient(logits, *rest):
    return ctc_loss(logits, *rest), jax.grad(lambda x: ctc_loss(x, *rest).sum())(logits)


@given(st.lists(st.tuples(st.integers(0, 12), st.lists(st.integers(0, 2), max_size=6)), min_size=3, max_size=3))
def test_ctc_equals_a_float64_reference(rows):
    logits, labels = np.random.default_rng(0).normal(0, 3, (3, 12, 4)).astype(np.float32), np.ones((3, 6), np.int32)
    for place, (length, own) in enumerate(rows):
        logits[place, length:], labels[place, : len(own)] = np.nan, own
    sizes = np.array([[length, len(own)] for length, own in rows], np.int32)
    losses, gradients = losses_and_gradient(logits, sizes[:, 0], labels, sizes[:, 1])
    for row, (length, own), loss, gradient in zip(logits, rows, losses, gradients, strict=True):
        fits = length and len(own) + sum(np.diff(own) == 0) <= length
        expected = reference(row[:length], own) if fits else (0, np.zeros((length, 4)))
        assert loss == pytest.approx(expected[0], abs=1e-4)
        np.testing.assert_allclose(gradient, np.pad(expected[1], [(0, 12 - length), (0, 0)]), atol=1e-4)


@pytest.mark.parametrize("durations", DURATIONS)
def test_the_transducer_loss_equals_the_sum_over_alignments(monkeypatch, durations):
    monkeypatch.setattr(transducer, "CHUNK_VALUES", 200)
    inputs, lengths, labels, counts = problem(durations)

    def weighted(floats, lengths, labels, counts):
        losses = transducer.transducer_loss(floats[0], lengths, floats[1], labels, counts, floats[2:], durations)
        return losses @ np.arange(1.0, 6), losses

    gradients, losses = jax.jit(jax.grad(weighted, has_aux=True))(inputs, lengths, labels, counts)
    np.testing.assert_allclose(losses, reference_losses(inputs, lengths, labels, counts, durations), rtol=1e-5)
    for found, expected in zip(gradients, reference_gradients(durations), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("task", [{}, {"predictor": "lstm", "durations": [0, 1, 2], "ctc_weight": 0.3}])
def test_a_transducer_learns(task, tmp_path):
    small = {"name": "transducer", "predictor_width": 16, "joint_width": 32}
    kasr.testing.run_check("learning", "conformer", tmp_path, task=small | task)


def test_a_depthwise_convolution_and_its_gradients_are_xlas():
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=shape).astype(np.float32) for shape in ((2, 9, 3), (4, 3, 1)))

    def stock(x, kernel):
        kernel, axes = kernel.transpose(0, 2, 1), ("NWC", "WIO", "NWC")
        return jax.lax.conv_general_dilated(x, kernel, [1], [(1, 2)], dimension_numbers=axes, feature_group_count=3)

    def results(function):
        return jax.tree.leaves(
            jax.value_and_grad(lambda *each: jax.numpy.sin(function(*each)).sum(), (0, 1))(x, kernel)
        )

    for found, expected in zip(
        results(lambda *each: backend.depthwise_conv(*each, (1, 2))), results(stock), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_dropouts_masks_are_fair_and_unrelated():
    def masks(*seed):
        with step_scope(np.array(seed, np.int32)):
            return [np.ravel(Dropout(0.1)(np.ones((500, 576), np.float32), training=True)) for _ in range(2)]

    drawn = np.array([*masks(0, 0), *masks(0, 1), *masks(1, 0)])
    assert np.unique(drawn) == pytest.approx([0, 1 / 0.9])
    assert drawn.mean(1) == pytest.approx([1] * 6, abs=0.003)
    assert np.abs(np.corrcoef(drawn) - np.eye(6)).max() < 0.01
    correlations = np.fft.irfft(np.abs(np.fft.rfft(drawn[0] - 1, 2 * drawn.shape[1])) ** 2)[: drawn.shape[1]]
    assert np.abs(correlations[1:]).max() < 0.012 * correlations[0]
    np.testing.assert_array_equal(masks(0, 0), drawn[:2])

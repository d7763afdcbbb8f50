"""One update is the same update, however it is computed."""

import math
import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import OPTIMIZERS, TINY_CONFORMER, assert_same_weights, fit, stop_at, without_decay, write_recipe

import kasr
import kasr.callbacks
from kasr.contracts import WaveformAugmentation
from kasr.errors import DataError, KasrError, UsageError
from kasr.nn.network import get_weights
from kasr.recipe import Train
from kasr.testing import write_tones
from kasr.training.step import make_schedule

SGD = {"train.optimizer": "sgd", "train.learning_rate": 0.05}


def weights_after(recipe, overrides):
    return get_weights(fit(recipe, overrides)[0].network)


def stock_keras_steps(job, optimizer, steps):
    """The same training as a plain loop, with Keras's own CTC loss and one slot per weight."""
    network, variables = job.model.network, job.model.network.trainable_weights
    for step in range(steps):
        batch = job.model.loader.load(step)
        with tf.GradientTape() as tape:
            logits, lengths = network(tf.constant(batch["inputs"]), tf.constant(batch["lengths"]), training=True)
            losses = keras.ops.ctc_loss(batch["labels"], logits, batch["label_lengths"], lengths, logits.shape[2] - 1)
            loss = tf.reduce_sum(losses) / batch["label_lengths"].sum()
            loss = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(loss, variables), variables)
    optimizer.finalize_variable_values(variables)


@pytest.mark.parametrize(
    ("overrides", "optimizer"),
    [
        ({"optimizer": "sgd", "momentum": 0.9}, lambda: keras.optimizers.SGD(0.01, 0.9, global_clipnorm=0.5)),
        ({"optimizer": "adam"}, lambda: keras.optimizers.Adam(0.01, beta_2=0.98, epsilon=1e-8, global_clipnorm=0.5)),
        (
            {"weight_decay": 0.5},
            lambda: keras.optimizers.AdamW(0.01, 0.5, beta_2=0.98, epsilon=1e-8, global_clipnorm=0.5),
        ),
    ],
)
def test_updates_equal_those_of_a_plain_keras_loop(recipe, monkeypatch, overrides, optimizer):
    overrides = {f"train.{key}": value for key, value in (overrides | {"clip_norm": 0.5, "max_steps": 3}).items()}
    model, history = fit(recipe, overrides)
    assert history[0]["gradient_norm"] > 0.5
    monkeypatch.setattr(
        "kasr.training.tensorflow.devices._strategy", lambda *_: tf.distribute.OneDeviceStrategy("CPU:0")
    )
    job = kasr.build(recipe, overrides)
    stock_keras_steps(job, without_decay(optimizer(), "bias", "gamma", "beta"), 3)
    assert_same_weights(get_weights(model.network), get_weights(job.model.network), atol=2e-5)


def test_an_optimizer_of_the_users_sees_whole_tensors(recipe):
    job = kasr.build(recipe)
    with pytest.raises(UsageError, match="schedule="):
        job.model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, 10)))
    before = get_weights(job.model.network)
    job.model.compile(keras.optimizers.Lamb(0.01))
    job.model.fit(**job.fit_args, callbacks=[stop_at(1)], verbose=0)
    after = get_weights(job.model.network)
    for name in ("model/hidden/kernel", "model/head/kernel"):  # LAMB moves each tensor by rate x its norm
        assert np.linalg.norm(after[name] - before[name]) == pytest.approx(
            0.01 * np.linalg.norm(before[name]), rel=1e-3
        )


def test_two_devices_make_the_same_update_as_one(tmp_path):
    manifest = write_tones(tmp_path, ["a", "abcab", "bc", "cabca", "ab", "c", "bac"])  # batches of 3, 3 and 1
    recipe = write_recipe(
        tmp_path / "r.yaml", manifest, model=TINY_CONFORMER | {"dropout": 0}, augment=["speed", "spec_augment"]
    )
    results = []
    for devices in (1, 2):
        evaluate = kasr.callbacks.Evaluate(every_steps=3)
        model, history = fit(recipe, SGD | {"train.devices": devices, "train.max_steps": 3}, [evaluate])
        assert sorted(logs["utterances"] for logs in history) == [1, 3, 3]
        assert sorted(each.name for each in evaluate.latest.dev.details) == sorted(map(str, tmp_path.glob("*.wav")))
        results.append((get_weights(model.network), [logs["loss"] for logs in history], evaluate.latest.dev.loss))
    assert model.distribute_strategy.num_replicas_in_sync == 2
    assert_same_weights(results[1][0], results[0][0], atol=1e-5)
    assert [*results[1][1], results[1][2]] == pytest.approx([*results[0][1], results[0][2]], rel=1e-4)
    for weight in model.network.weights:
        np.testing.assert_array_equal(*model.distribute_strategy.experimental_local_results(weight.value))


def test_accumulated_batches_make_the_same_update_as_one_large_batch(tmp_path, tones):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"dropout": 0, "convolution": False})
    whole = weights_after(recipe, SGD | {"train.batch_size": 8, "train.max_steps": 2})
    parts = weights_after(recipe, SGD | {"train.batch_size": 3, "train.accumulate": 4, "train.max_steps": 2})
    assert_same_weights(parts, whole, atol=1e-5)


@pytest.mark.parametrize("extra", [{}, {"train.devices": 2, "train.accumulate": 2, "train.batch_size": 2}])
def test_steps_per_execution_changes_no_result(recipe, extra):
    overrides = {"train.batch_size": 1, "train.max_steps": 13, "model.dropout": 0.3} | extra
    model, history = fit(recipe, overrides | {"train.steps_per_execution": 5})
    assert (model.step, len(history)) == (13, 7 if extra else 3)
    assert_same_weights(get_weights(model.network), weights_after(recipe, overrides), atol=1e-5)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_follows_float32(tmp_path, tones, precision):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"dropout": 0})
    model, history = fit(recipe, {"train.precision": precision, "train.batch_size": 8, "train.max_steps": 25})
    assert model.network.model.projection.compute_dtype == precision.removeprefix("mixed_")
    assert keras.config.dtype_policy().name == "float32"
    accepted = [logs for logs in history if not logs["rejected"]]
    plain = kasr.build(recipe).model.inference_model
    assert accepted[0]["loss"] == pytest.approx(kasr.evaluate(plain, tones).loss, rel=0.3)
    assert accepted[0]["gradient_norm"] < 1000  # so the loss scale was taken out again
    assert accepted[-1]["loss"] < accepted[0]["loss"] / 3


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("constant", lambda step: min(step / 10, 1)),
        ("noam", lambda step: 10**0.5 * min(step**-0.5, step * 10**-1.5)),
        ("cosine", lambda step: step / 10 if step <= 10 else (1 + math.cos(math.pi * (step - 10) / 91)) / 2),
    ],
)
def test_schedules(name, formula):
    schedule = make_schedule(Train(schedule=name, warmup_steps=10), total_steps=100)
    np.testing.assert_allclose(list(map(schedule, range(1, 101))), [formula(step) for step in range(1, 101)], atol=1e-6)


@kasr.register("augmentations", "poison")
class Poison(WaveformAugmentation):
    after: float

    def apply(self, samples, rate, rng, progress):
        return samples * np.nan if progress > self.after else samples


def test_a_batch_that_is_not_finite_changes_nothing_and_many_stop_the_run(recipe, capsys):
    poison = {"augment": [{"name": "poison", "after": 0.7}], "train.max_steps": 3}
    model, history = fit(recipe, poison)
    clean, _ = fit(recipe, {"train.max_steps": 2})
    assert [logs["rejected"] for logs in history] == [0, 0, 1]
    assert_same_weights(get_weights(model.network), get_weights(clean.network))
    assert_same_weights(model.updater.get_state() | {"step": 2}, clean.updater.get_state())
    assert "Step 3 was not finite and changed nothing. All its clips fail" in capsys.readouterr().err
    with pytest.raises(KasrError, match="20 steps in a row"):
        fit(recipe, {"augment": [{"name": "poison", "after": 0}], "train.max_steps": 50})


def test_audio_that_vanishes_during_training_is_named(tmp_path):
    job = kasr.build(write_recipe(tmp_path / "r.yaml", write_tones(tmp_path)))
    (tmp_path / "5.wav").unlink()
    with pytest.raises(DataError, match=r"5\.wav: no such audio file"):
        job.model.fit(**job.fit_args, verbose=0)


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for nvidia-smi is a shell script")
def test_an_unused_gpu_gets_a_warning_with_the_remedy(tmp_path, monkeypatch, recipe, capsys):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A10 (UUID: GPU-1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert kasr.build(recipe).devices.unused_gpu_warning() is None  # hidden on purpose
    capsys.readouterr()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    kasr.build(recipe)
    parameters = 16 * 12 + 2 * 12 + 12 * 5 + 5  # the toy's three layers, without their statistics
    first, second, _ = capsys.readouterr().err.splitlines()
    assert first == f"Training toy on CPU:0: {parameters} parameters, 0.0016 hours of data in 8 utterances."
    assert "NVIDIA A10" in second
    assert ".[gpu]" in second


def test_an_epochs_loss_is_the_mean_over_its_tokens(recipe):
    model, history = fit(recipe)
    tokens = [model.loader.load(step)["label_lengths"].sum() for step in range(6)]
    means = [np.average([logs["loss"] for logs in history[s : s + 3]], weights=tokens[s : s + 3]) for s in (0, 3)]
    assert model.history.history["loss"] == pytest.approx(means)
    assert model.history.history["utterances"] == [8, 8]


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_of_the_users_acts_as_in_a_plain_keras_loop(recipe, monkeypatch, name, devices):
    job = kasr.build(recipe, {"train.clip_norm": None, "train.devices": devices})
    job.model.compile(OPTIMIZERS[name]())
    job.model.fit(**job.fit_args, verbose=0)
    monkeypatch.setattr("kasr.training.tensorflow.devices._strategy", lambda *_: tf.distribute.OneDeviceStrategy("CPU"))
    plain = kasr.build(recipe)
    stock_keras_steps(plain, OPTIMIZERS[name](), 6)
    assert_same_weights(get_weights(job.model.network), get_weights(plain.model.network), atol=1e-4)


def test_fit_takes_no_other_data(recipe):
    job = kasr.build(recipe)
    with pytest.raises(UsageError, match=r"job\.fit_args"):
        job.model.fit(**job.fit_args | {"x": np.zeros((8, 1600))})

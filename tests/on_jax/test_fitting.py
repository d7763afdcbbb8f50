"""Keras's callbacks, optimisers and layers, failures, and the shapes of batches on JAX."""

from types import SimpleNamespace

import jax
import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import OPTIMIZERS, Toy, assert_same_weights, fit, write_recipe

import kasr
from kasr.contracts import WaveformAugmentation
from kasr.errors import DataError, KasrError, UsageError
from kasr.nn.network import get_weights
from kasr.testing import write_tones
from kasr.training.jax.step import MAX_MEMORY_FACTOR, Shapes


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_of_the_users_acts_as_in_a_plain_keras_loop(recipe, name):
    job, plain, optimizer = kasr.build(recipe, {"train.clip_norm": None}), kasr.build(recipe).model, OPTIMIZERS[name]()
    job.model.compile(OPTIMIZERS[name]())
    job.model.fit(**job.fit_args, verbose=0)
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # On JAX, Keras scales only inside its own step.
    network, variables = plain.network, plain.network.trainable_weights

    @jax.jit
    def gradients(values, fixed, batch):
        def loss(values):
            (logits, lengths), after = network.stateless_call(
                values, fixed, batch["inputs"], batch["lengths"], training=True
            )
            losses = keras.ops.ctc_loss(batch["labels"], logits, batch["label_lengths"], lengths, logits.shape[2] - 1)
            return losses.sum() / batch["label_lengths"].sum(), after

        return jax.grad(loss, has_aux=True)(values)

    for step in range(6):
        fixed = network.non_trainable_variables
        found, after = gradients(
            [each.value for each in variables], [each.value for each in fixed], plain.loader.load(step)
        )
        optimizer.apply([optimizer.scale_loss(each) for each in found], variables)
        for variable, value in zip(fixed, after, strict=True):
            variable.assign(value)
    optimizer.finalize_variable_values(variables)
    assert_same_weights(get_weights(job.model.network), get_weights(network), atol=1e-4)


def test_a_callback_reads_and_sets_weights_and_the_rate_inside_an_epoch(recipe):
    class Meddler(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if self.model.step == 1:
                self.model.replace_weights({name: x + 1 for name, x in get_weights(self.model.network).items()})
                self.left, self.model.optimizer.learning_rate = get_weights(self.model.network), 0.0

    model, history = fit(recipe, callbacks=[meddler := Meddler()])
    assert [logs["learning_rate"] for logs in history] == pytest.approx([0.01, 0, 0, 0, 0, 0])
    np.testing.assert_array_equal(get_weights(model.network)["model/head/kernel"], meddler.left["model/head/kernel"])


@kasr.register("models", "stock_layers")
class StockLayers(Toy):
    def build(self, inputs, classes):
        class Network(keras.Model):
            def __init__(self):
                super().__init__()
                self.norm, self.dropout = keras.layers.BatchNormalization(name="norm"), keras.layers.Dropout(0.5)
                self.head = keras.layers.Dense(classes, name="head")

            def call(self, x, lengths, training=False):
                return self.head(self.dropout(self.norm(x[:, ::4]))), (lengths + 3) // 4

        return Network()


def test_kerass_own_dropout_and_batch_norm_move_on(recipe):
    model, _ = fit(recipe, {"model": {"name": "stock_layers"}})
    assert model.network.model.dropout.seed_generator.state.numpy()[1] == 6
    assert get_weights(model.network)["model/norm/moving_mean"].any()


@kasr.register("augmentations", "poison")
class Poison(WaveformAugmentation):
    def apply(self, samples, rate, rng, progress):
        return samples * np.nan if progress > 0.7 else samples


def test_a_batch_that_is_not_finite_changes_nothing(recipe, capsys):
    model, history = fit(recipe, {"augment": ["poison"], "train.max_steps": 3})
    clean, _ = fit(recipe, {"train.max_steps": 2})
    assert [logs["rejected"] for logs in history] == [0, 0, 1]
    assert_same_weights(get_weights(model.network), get_weights(clean.network))
    assert_same_weights(model.updater.get_state() | {"step": 2}, clean.updater.get_state())
    assert "Step 3 was not finite and changed nothing. All its clips fail" in capsys.readouterr().err


def test_a_failure_in_a_step_is_a_message_and_leaves_the_weights(tmp_path):
    job = kasr.build(write_recipe(tmp_path / "r.yaml", write_tones(tmp_path)))
    before, step = get_weights(job.model.network), job.model.updater.device_step

    def exhausted(*arguments):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.")

    step.accumulate = exhausted
    with pytest.raises(KasrError, match=r"Out of memory\. Lower train\.batch_seconds"):
        job.model.fit(**job.fit_args, verbose=0)
    assert_same_weights(get_weights(job.model.network), before)
    del step.accumulate
    (tmp_path / "5.wav").unlink()
    with pytest.raises(DataError, match=r"5\.wav: no such audio file"):
        job.model.fit(**job.fit_args, verbose=0)
    assert np.isfinite(get_weights(job.model.network)["model/head/kernel"]).all()


def test_the_number_of_devices_must_divide(recipe):
    with pytest.raises(UsageError, match="2 does not divide the number of devices, which is 3"):
        kasr.build(recipe, {"train.devices": 3, "train.model_parallel": 2})


def batch(rows, length):
    return {"inputs": np.ones((rows, length), np.float32), "lengths": np.full(rows, length, np.int32)}


LOADER = SimpleNamespace(specs={"inputs": ((None, None), "float32"), "lengths": ((None,), "int32")})


@given(
    st.lists(st.integers(20, 400), min_size=1, max_size=40), st.integers(1, 4), st.integers(1, 90), st.integers(1, 900)
)
def test_shapes_are_few_and_small_and_hold_any_batch(lengths, replicas, rows, length):
    sample = [batch(4000 // each, each) for each in lengths]
    shapes = Shapes(LOADER, [(each, 1e6) for each in sample], replicas)
    assert len(shapes.planned) <= 12
    assert max(shape[0] * shape[1] for shape in shapes.planned) <= MAX_MEMORY_FACTOR * 1.02 * (4200 + 400 * replicas)
    assert all(shapes.fitting(each) in shapes.planned for each in sample)
    padded = shapes.padded(batch(rows, length), shapes.fitting(batch(rows, length)))
    assert padded["inputs"].sum() == padded["lengths"].sum() == rows * length
    assert len(padded["inputs"]) == len(padded["lengths"])
    assert len(padded["inputs"]) % replicas == 0


def test_a_short_run_compiles_fewer_shapes_than_a_long_one():
    counts = [len(Shapes(LOADER, [(batch(8, n), count) for n in range(100, 200)], 1).planned) for count in (1, 1e6)]
    assert counts == [1, 12]

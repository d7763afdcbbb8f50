"""`kasr.create_model`: a plain Keras model, trained with nothing but Keras."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ctc_reference import reference
from support import FROZEN, SPEECH_MODELS, assert_same_weights, tiny_model, tone_batch, tone_rows

import kasr
from kasr.nn import get_weights
from kasr.testing.synthetic import RATE, speak

INPUTS, LABELS = tone_batch()


def toy(**options):
    keras.utils.set_random_seed(0)
    return tiny_model("toy", **options)


@pytest.fixture(scope="module")
def learnt():
    model = toy()
    model.compile(keras.optimizers.Adam(0.03))
    model.fit(tf.data.Dataset.from_tensors((INPUTS, LABELS)).repeat(150), shuffle=False, verbose=0)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("name", SPEECH_MODELS)
def test_every_speech_model_fits_predicts_and_reloads(name):
    model = tiny_model(name)
    before = get_weights(model.network)
    model.compile(optimizer="adam")
    history = model.fit(INPUTS, LABELS, verbose=0).history
    assert np.isfinite(history["loss"][0]) and history["too_short"] == [0]
    assert not np.array_equal(before["model/head/kernel"], get_weights(model.network)["model/head/kernel"])

    outputs = model.predict(INPUTS, verbose=0)
    assert outputs["log_probs"].shape == (8, outputs["lengths"].max(), 4)
    np.testing.assert_allclose(np.exp(outputs["log_probs"]).sum(-1), 1, rtol=1e-5)
    model.save("mine.keras")
    loaded = keras.saving.load_model("mine.keras")
    assert_same_weights(get_weights(loaded.network), get_weights(model.network))
    np.testing.assert_allclose(loaded(INPUTS)["log_probs"], outputs["log_probs"], atol=1e-4)


@pytest.mark.parametrize("name", SPEECH_MODELS)
def test_the_frozen_keras_files_still_load(name):
    """Keras stores weights under the attributes that hold their layers, so renaming one would break users' files."""
    model, clip = keras.saving.load_model(FROZEN / f"format-2/keras/{name}.keras"), speak("bac", seed=99)
    expected = json.loads((FROZEN / "format-2/keras/log_probs.json").read_text())[name]
    found = model({"samples": clip[None], "lengths": np.array([len(clip)])})["log_probs"][0]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_loss_is_the_mean_of_each_clips_loss_per_label_whatever_the_batch_size(learnt):
    labels, weights = np.roll(LABELS, 1, 0), np.arange(8.0)
    labels[2] = -1
    outputs = learnt.predict(INPUTS, verbose=0)
    rows = zip(outputs["log_probs"], outputs["lengths"], labels, strict=True)
    each = np.array([reference(x[:length], own[own >= 0])[0] / max(1, sum(own >= 0)) for x, length, own in rows])
    for size in (8, 3):
        assert learnt.evaluate(INPUTS, labels, batch_size=size, verbose=0)[0] == pytest.approx(each.mean(), rel=1e-4)
    weighted = learnt.evaluate(INPUTS, labels, sample_weight=weights, verbose=0)[0]
    assert weighted == pytest.approx((each * weights).mean(), rel=1e-4)


def test_clips_that_are_too_short_for_their_labels_are_counted(learnt):
    inputs = INPUTS | {"lengths": np.where(np.arange(8) < 2, 100, INPUTS["lengths"])}
    logs = learnt.evaluate(inputs, LABELS, verbose=0, return_dict=True)
    assert logs["too_short"] == 0.25 and np.isfinite(logs["loss"])


def test_fit_measures_the_feature_statistics_and_prediction_leaves_them():
    model = toy()
    model.compile("adam")
    model.fit(INPUTS, LABELS, batch_size=3, verbose=0)
    model.predict(INPUTS | {"samples": INPUTS["samples"] / 100}, verbose=0)
    front_end = model.network.front_end
    x, lengths = front_end(INPUTS["samples"], INPUTS["lengths"].astype(np.int32), stop="features")
    frames = np.concatenate([row[:length] for row, length in zip(x.numpy(), lengths, strict=True)]).astype(float)
    np.testing.assert_allclose(front_end.normalizer.mean, frames.mean(0), rtol=1e-4)
    np.testing.assert_allclose(front_end.normalizer.variance, frames.var(0), rtol=1e-3)

    model.frames_seen.assign(3600 * 100)
    model.fit(INPUTS | {"samples": INPUTS["samples"] / 100}, LABELS, batch_size=3, verbose=0)
    np.testing.assert_allclose(front_end.normalizer.mean, frames.mean(0), rtol=1e-4)


def test_two_replicas_make_the_update_and_the_loss_of_one():
    results = []
    for strategy in (tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])):
        with strategy.scope():
            model = toy()
            model.compile(keras.optimizers.SGD(0.05))
        history = model.fit(INPUTS, LABELS, epochs=3, shuffle=False, verbose=0).history
        results.append((get_weights(model.network), history["loss"]))
    assert_same_weights(results[1][0], results[0][0], atol=1e-3)
    assert results[1][1] == pytest.approx(results[0][1], rel=1e-4)


def test_dropout_draws_anew_in_each_training_pass_and_not_in_prediction():
    model = toy(dropout=0.5)
    model.network.front_end.trainable = False
    assert not np.allclose(*(model(INPUTS, training=True)["log_probs"] for _ in range(2)), atol=0.01)
    np.testing.assert_array_equal(*(model(INPUTS)["log_probs"] for _ in range(2)))


def test_model_checkpoint_resumes_with_the_optimiser_and_summary_counts_the_weights(capsys):
    model = toy()
    model.compile("adam")
    batches = tf.data.Dataset.from_tensor_slices((INPUTS, LABELS)).batch(4)
    saving = keras.callbacks.ModelCheckpoint("last.keras")
    model.fit(batches, validation_data=(INPUTS, LABELS), epochs=2, shuffle=False, callbacks=[saving], verbose=0)
    resumed = keras.saving.load_model("last.keras")
    for each in (model, resumed):
        each.fit(batches, shuffle=False, verbose=0)
    assert_same_weights(get_weights(resumed.network), get_weights(model.network), atol=1e-6)
    model.summary()
    assert f"Trainable params: {model.network.parameters:,}" in capsys.readouterr().out


def test_a_fitted_model_is_scored_and_exported_with_its_tokens(learnt):
    assert kasr.evaluate(learnt, tone_rows(), tokens=["a", "b", "c"]).wer == 0
    folder = kasr.export(learnt, "tflite", tokens=["A", "B", "C"], data=tone_rows())
    assert folder == Path("exports/toy-tflite")
    assert kasr.load(folder).transcribe(speak("cab", 3), RATE).text == "CAB"
    assert kasr.load(folder).bundle.export["verification"]["export_wer"] == 0


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        (["one", "two", "three"], "three one two"),
        ([" one", "s", "▁two"], "two ones"),
        ([" ", "b", "c", "<blank>"], "c b"),
        ("一二三", "三一二"),
    ],
)
def test_tokens_become_words_as_their_spelling_suggests(learnt, tokens, text):
    scores = kasr.evaluate(learnt, [tone_rows()[3] | {"text": text}], tokens=tokens)
    assert scores.cer == 0


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        (None, "Pass its 3 tokens"),
        ("ab", "expected 3, one for each"),
        ("aba", "'a' is repeated"),
        ("a\nb", "line break"),
    ],
)
def test_wrong_tokens_are_refused(learnt, tokens, message):
    with pytest.raises(kasr.KasrError, match=message):
        kasr.export(learnt, tokens=tokens)
    assert not Path("exports").exists()


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (INPUTS["samples"], LABELS, "Expected the inputs as"),
        (INPUTS | {"samples": (INPUTS["samples"] * 32767).astype(np.int16)}, LABELS, "as floats from -1 to 1"),
        (INPUTS | {"lengths": INPUTS["lengths"] * 2}, LABELS, "at most the width"),
        (INPUTS, LABELS + 1, "The last class, 3, is the blank"),
        (INPUTS, LABELS[:, ::-1], "followed by -1 as padding"),
        (INPUTS, None, "Expected labels as one array"),
    ],
)
def test_wrong_arrays_are_refused_with_the_cause(inputs, labels, message):
    model = toy()
    model.compile("adam")
    with pytest.raises((kasr.KasrError, tf.errors.InvalidArgumentError), match=message):
        model.fit(inputs, labels, verbose=0)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("conformer", {"classes": 1}, "classes: expected"),
        ("conformer", {"classes": 29, "widht": 8}, "Did you mean 'width'"),
        ("confromer", {"classes": 29}, "Did you mean 'conformer'"),
        ("sltunet", {"classes": 29}, "only a speech model"),
        ("wav2vec2", {"classes": 29, "features": "log_mel"}, "waveform"),
    ],
)
def test_wrong_options_are_refused(name, options, message):
    with pytest.raises(kasr.KasrError, match=message):
        kasr.create_model(name, **options)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_a_global_mixed_precision_policy_applies_and_is_saved(policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = toy()
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile(keras.optimizers.Adam(0.03))
    losses = model.fit(
        tf.data.Dataset.from_tensors((INPUTS, LABELS)).repeat(20), epochs=2, shuffle=False, verbose=0
    ).history["loss"]
    assert losses[1] < losses[0] / 2
    model.save("mine.keras")
    assert keras.saving.load_model("mine.keras").network.model.head.dtype_policy.name == policy

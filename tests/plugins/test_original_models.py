"""Models and front ends against the sizes and formulas of the systems that they come from."""

import librosa
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from kasr.nn.front_end import FrontEnd
from kasr.nn.network import get_weights, set_weights
from kasr.nn.step import step_scope
from kasr.recipe import choose
from kasr.testing.synthetic import speak


def features(samples, **section):
    front_end = FrontEnd(choose("features", {"normalize": "none"} | section, "features"))
    return front_end(tf.constant(samples[None], tf.float32), tf.constant([len(samples)]))[0][0].numpy()


def built(section, inputs, classes):
    network = choose("models", section, "model").build(inputs, classes)
    network(tf.zeros((1, 2, inputs)), tf.constant([2]))
    return network


@pytest.mark.parametrize(
    ("section", "inputs", "classes", "published"),
    [
        ({"name": "deepspeech"}, 26, 29, 47_224_861),
        ({"name": "wav2letter"}, 161, 29, 106_779_293),
        ({"name": "conformer", "variant": "graphcore"}, 80, 30, 7_953_456),
    ],
    ids=["deepspeech", "wav2letter", "graphcore"],
)
def test_the_default_sizes_are_the_originals(section, inputs, classes, published):
    assert sum(np.prod(weight.shape) for weight in built(section, inputs, classes).trainable_weights) == published


@settings(max_examples=10)
@given(rate=st.sampled_from([8000, 16000, 22050]), count=st.integers(800, 5000), level=st.sampled_from([0, 1e-4, 0.3]))
def test_mfcc_equals_tensorflows_operation(rate, count, level):
    samples = np.random.default_rng(count).normal(0, level * 32768, count).round().astype(np.float32) / 32768
    sizes = {"window_size": round(rate * 0.032), "stride": rate // 50, "magnitude_squared": True}
    spectrogram = tf.raw_ops.AudioSpectrogram(input=samples[:, None], **sizes)
    expected = tf.raw_ops.Mfcc(
        spectrogram=spectrogram, sample_rate=rate, upper_frequency_limit=rate / 2, dct_coefficient_count=26
    )
    np.testing.assert_allclose(features(samples, name="mfcc", sample_rate=rate), expected[0], atol=5e-4)


def centred_magnitudes(samples, size, taper):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples.astype(float), size // 2), size)[::160]
    return np.abs(np.fft.rfft(frames * taper(size + 1)[:-1]))[: -(-len(samples) // 160)]


def test_pcen_equals_its_recursion_in_float64():
    samples = np.concatenate([speak("abcabcab"), np.zeros(16000), speak("ca") / 100])
    energy, average, expected = centred_magnitudes(samples * 32768, 320, np.hamming), 0, []
    for frame in energy:
        average = (1 - 0.0249987) * average + 0.0249987 * frame
        expected.append(np.sqrt(frame / (1e-6 + average) ** 0.98 + 2) - np.sqrt(2))
    np.testing.assert_allclose(features(samples, name="pcen"), expected, atol=1e-3)
    pooled = features(samples, name="pcen", normalize="utterance_pooled")
    np.testing.assert_allclose(pooled, (expected - np.mean(expected)) / np.std(expected), atol=2e-3)


@pytest.mark.parametrize("gain", [0.01, 100])
def test_mel_decibels_equal_librosas(gain):
    samples = np.concatenate([speak("abc") * gain, np.zeros(999)])
    filters = librosa.filters.mel(sr=16000, n_fft=400, n_mels=80, fmin=125, fmax=7600)
    decibels = librosa.amplitude_to_db(centred_magnitudes(samples, 400, np.hanning) @ filters.T, ref=20, top_db=100)
    np.testing.assert_allclose(features(samples, name="mel_db"), np.clip(decibels / 100 + 1, 0, 1), atol=1e-3)


def perturbed(section, inputs, classes):
    network, rng = built(section, inputs, classes), np.random.default_rng(0)
    weights = {name: each + rng.uniform(-0.2, 0.2, each.shape) for name, each in get_weights(network).items()}
    set_weights(network, weights)
    return network, weights


def convolved(x, kernel, stride=1, dilation=1):
    padded = np.pad(x, [(len(kernel) // 2 * dilation,) * 2, (0, 0)])
    return sum(padded[tap * dilation :][: len(x)] @ matrix for tap, matrix in enumerate(kernel))[::stride]


def batch_norm(weights, name, x):
    x = (x - weights[f"{name}/moving_mean"]) / np.sqrt(weights[f"{name}/moving_variance"] + 1e-3)
    return x * weights[f"{name}/gamma"] + weights[f"{name}/beta"]


@pytest.mark.parametrize("frames", [1, 6, 75])
def test_wav2letter_computes_its_table_even_on_clips_too_short_to_reflect(frames):
    network, weights = perturbed({"name": "wav2letter", "width": 4, "repeats": 1}, 5, 3)
    assert [weights[f"layer_{index}/conv/kernel"].shape[0] for index in range(8)] == [11, 11, 13, 17, 21, 25, 29, 1]
    x = np.random.default_rng(0).normal(0, 9, (frames, 5))
    found, _ = network(tf.constant(x[None], tf.float32), tf.constant([frames]))
    for index in range(8):
        x = convolved(x, weights[f"layer_{index}/conv/kernel"], 2 if index == 0 else 1, 2 if index == 6 else 1)
        x = np.clip(batch_norm(weights, f"layer_{index}/batch_norm", x + weights[f"layer_{index}/conv/bias"]), 0, 20)
    np.testing.assert_allclose(found[0], x @ weights["head/kernel"] + weights["head/bias"], atol=1e-3)


def test_graphcores_conformer_computes_its_equations():
    section = {"name": "conformer", "variant": "graphcore", "width": 8, "heads": 2, "blocks": 1, "kernel": 5}
    network, weights = perturbed(section, 6, 4)

    def dense(name, x):
        return x @ weights[f"block_0/{name}/kernel"] + weights.get(f"block_0/{name}/bias", 0)

    def norm(x):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-3)

    def swish(x):
        return x / (1 + np.exp(-x))

    x = np.random.default_rng(0).normal(size=(40, 6))
    found, _ = network(tf.constant(np.pad(x, ((0, 30), (0, 0)))[None], tf.float32), tf.constant([40]))
    x = convolved(x, weights["subsampling/conv/kernel"], 4) + weights["subsampling/conv/bias"]
    x = x @ weights["projection/kernel"]
    x += dense("feed_forward_1/down", swish(dense("feed_forward_1/up", norm(x)))) / 2
    query, key, value = (each.reshape(10, 2, 4) for each in np.split(dense("attention/qkv", norm(x)), 3, -1))
    exp_scores = np.exp(np.einsum("ihd,jhd->hij", query, key))
    context = np.einsum("hij,jhd->ihd", exp_scores / exp_scores.sum(-1, keepdims=True), value).reshape(10, 8)
    x += dense("attention/out", context / np.sqrt(1500))
    signal, gate = np.split(dense("convolution/up", norm(x)), 2, -1)
    taps = [np.diag(tap[:, 0]) for tap in weights["block_0/convolution/depthwise/kernel"]]
    mixed = convolved(signal / (1 + np.exp(-gate)), taps) + weights["block_0/convolution/depthwise/bias"]
    x += dense("convolution/down", swish(batch_norm(weights, "block_0/convolution/batch_norm", mixed)))
    x += dense("feed_forward_2/down", swish(dense("feed_forward_2/up", norm(x)))) / 2
    np.testing.assert_allclose(found[0, :10], norm(x) @ weights["head/kernel"], atol=1e-4)


@pytest.mark.parametrize("key", [None, "dropout_1", "dropout_2", "dropout_3", "dropout_lstm", "dropout_5"])
def test_each_of_deepspeechs_dropout_rates_has_an_effect(key):
    network = built({"name": "deepspeech", "width": 8, "dropout": 0} | ({key: 0.5} if key else {}), 3, 4)
    inputs = tf.random.stateless_normal((1, 9, 3), (0, 0)), tf.constant([9])
    with step_scope(tf.constant([0, 0], tf.int64)):
        assert np.allclose(network(*inputs, training=True)[0], network(*inputs)[0]) == (key is None)

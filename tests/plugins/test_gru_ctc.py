"""`gru_ctc` and its features. test_conformance.py trains, streams and exports it."""

import numpy as np
import pytest
import python_speech_features
from hypothesis import given, settings
from hypothesis import strategies as st
from support import fit, write_recipe

from kasr.nn.front_end import FrontEnd
from kasr.nn.network import get_weights
from kasr_plugins.gru_ctc import GruCtc
from kasr_plugins.psf_mfcc import PsfMfcc


@settings(max_examples=25)
@given(
    shape=st.sampled_from([(16000, 25, 10, 26), (8000, 25, 20, 26), (20000, 20, 8, 26), (8000, 32, 10, 60)]),
    samples=st.integers(1, 4000),
    loudness=st.floats(0.01, 0.3),
    lifter=st.sampled_from([0, 22]),
)
def test_the_features_are_python_speech_features(shape, samples, loudness, lifter):
    rate, window, hop, bands = shape
    options = PsfMfcc(sample_rate=rate, window_ms=window, hop_ms=hop, bands=bands, lifter=lifter, normalize="none")
    clip = np.random.default_rng(samples).normal(0, loudness, samples).astype(np.float32)
    found = FrontEnd(options)(clip[None], np.array([samples], np.int32))[0][0].numpy()
    scaled = clip.astype(float) * 32768
    expected = python_speech_features.mfcc(scaled, rate, window / 1000, hop / 1000, nfilt=bands, ceplifter=lifter)
    assert len(found) == options.output_length(samples)
    np.testing.assert_allclose(found[: len(expected)], expected[: len(found)], atol=0.02)


def test_the_network_is_tensorflow_1s_gru_in_float64():
    network, x = GruCtc().build(13, 11), np.random.default_rng(0).normal(size=(2, 30, 13))
    logits, _ = network(x.astype(np.float32), np.array([30, 30], np.int32))
    assert network.count_params() == 15691
    kernel, recurrent, bias = (weight.numpy().astype(float) for weight in network.gru.weights)
    assert bias.tolist() == [1] * 128 + [0] * 64

    matrices, biases, state = np.split(np.vstack([kernel, recurrent]), 3, 1), np.split(bias, 3), np.zeros((2, 64))
    for time in range(30):
        update, reset = (1 / (1 + np.exp(-np.hstack([x[:, time], state]) @ matrices[i] - biases[i])) for i in (0, 1))
        state = update * state + (1 - update) * np.tanh(
            np.hstack([x[:, time], reset * state]) @ matrices[2] + biases[2]
        )
        np.testing.assert_allclose(logits[:, time], state @ network.head.kernel.numpy(), atol=1e-5)


def test_l2_adds_half_the_kernels_squared_norm_on_any_number_of_devices(tmp_path, tones):
    train = {"max_steps": 1, "batch_size": 3, "optimizer": "sgd", "learning_rate": 1e-20, "tensorboard": None}
    recipe = write_recipe(tmp_path / "r.yaml", tones, model={"name": "gru_ctc", "width": 4}, train=train)
    l2 = 1e7  # So large that the CTC loss is negligible beside it.
    model, (logs,) = fit(recipe, {"model.l2": l2, "train.devices": 2})
    kernels = {name: weight for name, weight in get_weights(model.network).items() if name.endswith("kernel")}
    assert len(kernels) == 3
    assert logs["loss"] == pytest.approx(l2 * sum(np.square(each).sum() for each in kernels.values()) / 2, rel=1e-4)
    for name, gradient in model.last_gradients().items():
        np.testing.assert_allclose(gradient / l2, kernels.get(name, 0), atol=1e-4)

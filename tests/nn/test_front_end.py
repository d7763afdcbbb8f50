import numpy as np
import pytest
import tensorflow as tf

from kasr.contracts import Timeline
from kasr.nn.front_end import FrontEnd
from kasr.recipe import choose


def run(front_end, samples, **kwargs):
    return front_end(tf.constant(samples[None], tf.float32), tf.constant([len(samples)]), **kwargs)[0][0].numpy()


def front_end(**options):
    return FrontEnd(choose("features", {"name": "log_mel", **options}, "features"))


@pytest.mark.parametrize(
    ("count", "rate", "window", "size"), [(1, 16000, 400, 512), (4321, 16000, 400, 512), (999, 8000, 200, 256)]
)
def test_log_mel_equals_tensorflows_stft_and_filters_in_float64(count, rate, window, size):
    samples, hop = np.random.default_rng(0).normal(0, 0.1, count), rate // 100
    padded = np.pad(samples, ((window - hop) // 2, window))
    power = np.abs(tf.signal.stft(padded, window, hop, size).numpy()[: -(-count // hop)]) ** 2
    filters = tf.signal.linear_to_mel_weight_matrix(40, size // 2 + 1, rate, 20, rate / 2, tf.float64).numpy()
    found = run(front_end(bands=40, sample_rate=rate, normalize="none"), samples)
    np.testing.assert_allclose(found, np.log(power @ filters + 1e-6), atol=1e-3)


@pytest.mark.parametrize("mode", ["global", "utterance"])
def test_normalized_features_have_zero_mean_and_unit_variance(mode):
    samples = np.random.default_rng(0).normal(0, 0.1, 16000) * np.geomspace(0.01, 1, 16000)
    layer = front_end(bands=20, normalize=mode)
    run(layer, samples)
    if mode == "global":
        layer.normalizer.adapt(np.split(run(layer, samples, stop="features"), [30]))
    features = run(layer, samples)
    np.testing.assert_allclose([features.mean(0), features.std(0) - 1], 0, atol=1e-4)

    batch = np.stack([np.append(samples, np.full(999, np.nan)), np.ones(16999)]).astype(np.float32)
    together = layer(tf.constant(batch), tf.constant([16000, 16999]))[0][0].numpy()
    np.testing.assert_allclose(together, np.pad(features, ((0, 7), (0, 0))), atol=1e-4)


def test_speed_changes_length_and_pitch():
    speed = choose("augmentations", {"name": "speed", "factor": 1.25}, "augment")
    tone = np.sin(2 * np.pi * 400 * np.arange(20000) / 16000).astype(np.float32)
    faster = speed.apply(tone, 16000, np.random.default_rng(0), 0.0)
    assert (len(faster), np.abs(np.fft.rfft(faster)).argmax()) == (16000, 500)


def test_spec_augment_masks_whole_bands_and_spans_within_each_clips_own_length():
    masks = choose("augmentations", {"name": "spec_augment", "frequency_masks": 1, "time_masks": 1}, "augment")
    draws = tf.constant([[0.2, 0.5, 0.4, 1.0], [0, 0, 0, 0]])
    found, _ = masks.transform(tf.ones((2, 20, 10)), tf.constant([8, 20]), draws)
    expected = np.ones((2, 20, 10))
    expected[0, :, 2:4] = expected[0, 4:8] = 0
    np.testing.assert_array_equal(found, expected)

    rng = np.random.default_rng(0)
    starts, ends = np.split(np.array([masks.draw(rng, 0, Timeline(100, 1)) for _ in range(2000)]), 2, axis=1)
    assert 0 <= starts.min() < ends.max() <= 1
    np.testing.assert_allclose((ends - starts).max(0), [0.33, 0.05], rtol=0.01)

"""The augmentations that run on a batch inside the front end."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from kasr.contracts import Timeline
from kasr.nn import mask_padding
from kasr.recipe import choose
from kasr.recipe.overrides import parse_item

FRAMES = Timeline(rate=50, shortest=1)


def make(text):
    return choose("augmentations", parse_item(text, "augment"), "augment")


def draw(text, seed=0, progress=0.0, timeline=FRAMES):
    return make(text).draw(np.random.default_rng(seed), progress, timeline)


def transform(text, x, draws=None, **kwargs):
    """Applies the augmentation to a batch of one clip."""
    draws = draw(text, **kwargs) if draws is None else draws
    x, lengths = make(text).transform(
        tf.constant([x], tf.float32), tf.constant([len(x)]), tf.constant([draws], "float32")
    )
    assert x.shape[1] >= lengths[0]
    return x[0, : lengths[0]].numpy()


def resized(x, shape):
    """Resizes x with the operation that Coqui STT calls."""
    return tf.compat.v1.image.resize_bilinear(x[None, :, :, None], shape)[0, :, :, 0].numpy()


def power(*shape):
    return np.random.default_rng(1).uniform(1, 2, shape).astype(np.float32)


@pytest.mark.parametrize(("pitch", "bins"), [(1.2, 78), (0.8, 52), (1, 65)])
def test_pitch_equals_a_bilinear_resize_cropped_or_padded(pitch, bins):
    x = power(7, 65)
    expected = np.pad(resized(x, (7, bins)), ((0, 0), (0, 65)))[:, :65]
    np.testing.assert_allclose(transform(f"pitch[pitch={pitch}]", x), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "shortest", "frames"),
    [
        ("tempo", 1, 100),
        ("tempo[factor=0.7]", 1, 157),
        ("tempo[factor=2]", 80, 80),
        ("tempo[factor=0.5,max_time=3000]", 1, 150),
        ("tempo[max_time=100]", 30, 30),
    ],
)
def test_tempo_equals_a_bilinear_resize_within_its_limits(text, shortest, frames):
    x = power(110, 5)
    np.testing.assert_allclose(transform(text, x, timeline=Timeline(50, shortest)), resized(x, (frames, 5)), atol=1e-4)


def test_warp_moves_each_grid_point_by_its_shift_and_leaves_the_edges():
    t, f = np.mgrid[:41, :31].astype(np.float32)
    text = "warp[nt=4:3,nf=2,wt=0.3,wf=0.2]"
    draws = draw(text, progress=1)
    for place, shifts, size in zip((t, f), draws[2:].reshape(2, 4, 2), (41, 31), strict=True):
        moved = place - transform(text, place, draws)
        np.testing.assert_allclose(moved[::10, ::10], np.pad(shifts[:3] * size, 1), atol=1e-4)
        np.testing.assert_allclose([*moved[0], *moved[-1], *moved[:, 0], *moved[:, -1]], 0, atol=1e-4)
        assert np.abs(np.diff(moved, 2, axis=0)).max() < 0.1 * np.abs(moved).max()


def test_warp_spreads_its_shifts_as_documented_under_both_spellings():
    warp = make("warp[num_t=4,num_f=1,warp_t=0.5,warp_f=0.2]")
    assert warp == make("warp[nt=4,nf=1,wt=0.5,wf=0.2]")
    rng = np.random.default_rng(0)
    shifts = np.array([warp.draw(rng, 0, FRAMES)[2:] for _ in range(1000)]).reshape(-1, 2, 4)
    np.testing.assert_allclose(shifts.std((0, 2)), [0.5 / 10, 0.2 / 4], rtol=0.05)


def test_a_frequency_mask_zeroes_whole_bands_anywhere():
    found = np.array([transform("frequency_mask[n=1,size=2.6]", np.ones((2, 8)), seed=seed) for seed in range(40)])
    assert {tuple(np.flatnonzero(row == 0)) for row in found[:, 0]} == {(i, i + 1, i + 2) for i in range(6)}
    np.testing.assert_array_equal(found[:, 0], found[:, 1])


@pytest.mark.parametrize(
    ("options", "rate", "progress", "zeros"),
    [
        ("n=1,size=100", 50, 0, 5),
        ("n=1,size=100,domain=features", 100, 0, 10),
        ("n=1,size=10,domain=signal", 16000, 0, 160),
        ("", 50, 0, 3),
        ("n=0:4", 50, 0, 0),
        ("n=0:4", 50, 0.4, 2),
        ("size=0", 50, 0, 0),
        ("n=1,size=60000", 50, 0, 999),
    ],
)
def test_time_masks_are_measured_in_milliseconds(options, rate, progress, zeros):
    x = np.ones(1000 if "signal" in options else (1000, 1))
    found = transform(f"time_mask[{options}]", x, progress=progress, timeline=Timeline(rate, 1))
    assert np.sum(found == 0) == zeros


def test_dropout_zeroes_the_given_fraction_and_rescales_nothing():
    values, counts = np.unique(transform("dropout", np.ones((200, 100))), return_counts=True)
    assert list(values) == [0, 1]
    assert counts[0] / 20000 == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize(("text", "spread"), [("add", 5), ("multiply", 15), ("add[stddev=0.5,domain=signal]", 0.5)])
def test_gaussian_noise_has_the_given_deviation_and_changes_with_the_seed(text, spread):
    x = np.full(20000 if "signal" in text else (200, 100), 3.0)
    first, second = transform(text, x).ravel(), transform(text, x, seed=1).ravel()
    np.testing.assert_allclose([first.mean(), first.std()], [3, spread], atol=0.03 * spread)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


@pytest.mark.parametrize("name", ["add", "multiply"])
def test_noise_never_makes_power_negative(name):
    assert transform(f"{name}[domain=spectrogram]", power(20, 20)).min() == 0


@pytest.mark.parametrize(
    "text",
    [
        "pitch[pitch=1~0.5]",
        "tempo[factor=1~0.8]",
        "warp[nt=2~3,nf=2~1,wt=2,wf=2]",
        "frequency_mask[n=2~3,size=3~9]",
        "time_mask[n=2~3,size=60~90]",
        "time_mask[domain=signal,size=60]",
        "dropout[rate=0.5~0.7]",
        "add[domain=signal,stddev=0~1]",
        "multiply",
    ],
)
def test_a_clip_is_independent_of_its_batch_and_zero_draws_change_nothing(text):
    augmentation, tail = make(text), () if "signal" in text else (9,)
    specs = [
        tf.TensorSpec((None, None, *tail)),
        tf.TensorSpec((None,), tf.int32),
        tf.TensorSpec((None, len(draw(text)))),
    ]
    traced = tf.function(augmentation.transform, input_signature=specs, autograph=False)

    @settings(max_examples=10)
    @given(st.integers(1, 30), st.integers(0, 20), st.integers(0, 1000))
    def check(length, extra, seed):
        lengths = np.array([length + extra, 0, length], np.int32)
        batch = mask_padding(tf.constant(power(3, length + extra, *tail)), lengths)
        draws = np.array([0 * draw(text), 0 * draw(text), draw(text, seed)], np.float32)
        x, new_lengths = traced(batch, lengths, draws)
        alone = transform(text, batch[2, :length].numpy(), draws[2])
        assert (list(new_lengths), x.shape[2:]) == ([length + extra, 0, len(alone)], tail)
        assert np.isfinite(x).all()
        np.testing.assert_allclose(x[2, : len(alone)], alone, atol=1e-4)
        np.testing.assert_array_equal(x[0, : length + extra], batch[0])

    check()
    assert traced.get_concrete_function().structured_outputs[0].shape[2:] == tail

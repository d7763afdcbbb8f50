"""The augmentations that run on one clip's samples."""

import importlib.util
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli

from kasr.data import Audio
from kasr.data.audio import read_audio
from kasr.recipe import choose
from kasr.recipe.overrides import parse_item

RATE = 16000
needs_tfio = pytest.mark.skipif(sys.version_info >= (3, 13), reason="tensorflow-io has no wheel for this Python")


def make(text):
    return choose("augmentations", parse_item(text, "augment"), "augment")


def apply(text, samples, rate=RATE, seed=0, progress=0.0):
    return make(text).apply(np.array(samples, np.float32), rate, np.random.default_rng(seed), progress)


def tone(hertz, count=RATE, rate=RATE):
    return np.sin(2 * np.pi * hertz * np.arange(count) / rate)


def spectrum(samples):
    """The amplitude spectrum, which has a bin for each hertz if the clip lasts a second."""
    return 2 * np.abs(np.fft.rfft(samples)) / len(samples)


def snr(clean, noisy):
    return 10 * np.log10(np.sum(np.square(clean)) / np.sum(np.square(noisy - clean)))


def lag(clean, other):
    size = 2 * len(clean)
    correlation = np.fft.irfft(np.fft.rfft(other, size) * np.fft.rfft(clean, size).conj())
    return (int(correlation.argmax()) + len(clean)) % size - len(clean)


@pytest.fixture
def hum(tmp_path):
    (tmp_path / "hum/inner").mkdir(parents=True)
    soundfile.write("hum/inner/a.WAV", 0.01 * tone(1000, 2000, 8000), 8000, "FLOAT")
    (tmp_path / "hum/CREDITS.txt").write_text("not audio")
    (tmp_path / "hum/._a.wav").write_text("what macOS leaves")
    return "hum"


@pytest.mark.parametrize(("progress", "dbfs"), [(0, -10), (0.5, -25), (1, -40)])
def test_volume_gives_a_sine_the_scheduled_rms_level(progress, dbfs):
    samples = apply("volume[dbfs=-10:-40]", 0.3 * tone(100), progress=progress)
    assert 10 * np.log10(np.mean(samples**2)) + 2 * 3.0103 == pytest.approx(dbfs, abs=1e-3)


def test_volume_reaches_full_scale_by_default_and_clips_above_it():
    np.testing.assert_allclose(apply("volume", [0.1, -0.2]), [0.5, -1], rtol=1e-6)
    np.testing.assert_allclose(apply("volume[dbfs=9.0309]", [0.05, -0.2]), [0.5, -1], rtol=1e-5)


@pytest.mark.parametrize(("delay", "delays"), [(20, [320, 357, 432, 545, 583]), (0.7, [16, 16, 16, 19, 20])])
def test_reverb_equals_five_recursive_combs(delay, delays):
    samples = np.random.default_rng(0).normal(0, 0.1, 3000)
    expected = samples.copy()
    for each in delays:
        comb = samples.copy()
        for index in range(each, len(comb)):
            comb[index] += 10**-0.5 * comb[index - each]
        expected += comb
    expected *= np.abs(samples).max() / np.abs(expected).max()
    np.testing.assert_allclose(apply(f"reverb[delay={delay}]", samples), expected, atol=1e-6)


def test_resample_removes_what_lies_above_the_nyquist_frequency_and_keeps_timing():
    found = apply("resample", 0.3 * tone(1000) + 0.3 * tone(5000))
    np.testing.assert_allclose(found[500:-500], 0.3 * tone(1000)[500:-500], atol=1e-3)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 96000])
def test_codec_keeps_length_and_timing_and_loses_more_at_fewer_bits(rate):
    times = np.arange(rate - 7) / rate
    sweep = 0.3 * np.sin(2 * np.pi * (200 * times + 1200 * times**2))
    good, poor = (apply(f"codec[bitrate={bitrate}]", sweep, rate) for bitrate in (64000, 6000))
    assert (len(good), len(poor), lag(sweep, good)) == (len(sweep), len(sweep), 0)
    assert abs(lag(sweep, poor)) <= rate / 4000
    assert snr(sweep, poor) + 6 < snr(sweep, good) < 70
    assert snr(sweep, good) > 20


def test_codec_keeps_the_timing_of_real_speech_at_its_default_bitrate(real_data):
    speech = read_audio(Audio(min(real_data("LibriSpeech").glob("dev-clean/*/*/*.flac"))), RATE)
    envelopes = [np.abs(each) - np.abs(each).mean() for each in (speech, apply("codec", speech))]
    assert abs(lag(*envelopes)) <= RATE / 200


@pytest.mark.parametrize(("progress", "decibels"), [(0, 20), (1, 6)])
def test_overlay_mixes_at_the_ratio_of_peaks_and_restores_the_level(tmp_path, progress, decibels):
    soundfile.write("hum.wav", 0.01 * tone(1000, 4000), RATE, "FLOAT")
    mixed = apply("overlay[source=hum.wav,snr=20:6]", 0.5 * tone(300), progress=progress)
    assert 20 * np.log10(spectrum(mixed)[300] / spectrum(mixed)[1000]) == pytest.approx(decibels, abs=0.01)
    assert np.abs(mixed).max() == pytest.approx(0.5, rel=1e-4)


def test_overlay_plays_consecutive_clips_in_a_loop_from_anywhere(tmp_path):
    ramp = np.arange(1, 3001) / 4000
    soundfile.write("a.wav", ramp[:1000], RATE, "FLOAT")
    soundfile.write("b.wav", np.concatenate([np.ones(1600), ramp[1000:], np.ones(50)]), RATE, "FLOAT")
    (tmp_path / "m.jsonl").write_text(
        '{"audio_filepath": "a.wav"}\n{"audio_filepath": "b.wav", "offset": 0.1, "duration": 0.125}'
    )
    tape = make("overlay[source=m.jsonl]").tape
    for start in (0, 0.1, 0.5, 0.9):
        expected = np.resize(np.roll(ramp, -round(3000 * start)), 7000)
        np.testing.assert_allclose(tape.play(start, 7000, RATE), expected, atol=1e-6)


def test_overlay_layers_are_different_parts_of_the_source(tmp_path):
    clicks = np.zeros(RATE)
    clicks[0] = 0.5
    soundfile.write("clicks.wav", clicks, RATE)
    for layers, expected in (("0", 0), ("1", 1), ("2.6", 3), ("9:5", 5)):
        mixed = apply(f"overlay[source=clicks.wav,layers={layers}]", np.full(RATE, 0.1), progress=1)
        assert np.sum(mixed > 1.1 * mixed.min()) == expected


def test_overlay_takes_a_folder_a_corpus_or_a_manifest_without_transcripts(tmp_path, hum):
    (tmp_path / "coqui.csv").write_text("wav_filename,wav_filesize\nhum/inner/a.WAV,8044\n")
    for source in (hum, "coqui.csv"):
        assert make(f"overlay[source={source}]").check() == []
        assert spectrum(apply(f"overlay[source={source}]", 0.5 * tone(300)))[990:1010].max() > 0.05
    assert snr(0.5 * tone(300), apply("overlay[source=demo:dev]", 0.5 * tone(300))) < 15


@pytest.mark.parametrize(
    ("source", "message"),
    [("gone", "gone: no such manifest or folder"), ("empty", "no audio in this folder"), ("bad", "x.wav: this is not")],
)
@pytest.mark.parametrize("command", ["check", "train"])
def test_a_useless_source_is_found_before_training(tmp_path, recipe, command, source, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad/x.wav").write_text("no")
    error = cli(command, recipe, f"augment=[speed,overlay[source={source}]]", status=1).stderr
    assert "augment.1 (overlay): " in error
    assert message in error
    assert not (tmp_path / "runs").exists()


def test_one_bad_file_in_a_source_is_named_and_skipped(tmp_path, recipe, hum):
    (tmp_path / "hum/b.wav").write_text("no")
    assert "b.wav: this is not audio" in cli("check", recipe, "augment.0=overlay[source=hum]", status=1).stdout
    assert np.isfinite(apply("overlay[source=hum]", tone(300))).all()


@settings(max_examples=15)
@given(st.integers(1, 2000), st.sampled_from([0, 1e-40, 0.1, 3]), st.sampled_from([1000, 16000, 44100]), st.integers(0))
def test_any_clip_keeps_its_length_stays_finite_and_depends_only_on_the_seed(count, level, rate, seed):
    samples = np.random.default_rng(seed).normal(0, level, count)
    for text in (
        "overlay[source=demo:dev,layers=1~2,snr=0~50]",
        "reverb[delay=5~10,decay=1~5]",
        "resample[rate=4000~5000]",
        "codec[bitrate=3000~5000]",
        "volume[dbfs=0~30]",
    ):
        found = apply(text, samples, rate, seed)
        assert (found.shape, found.dtype, np.isfinite(found).all()) == ((count,), np.float32, True), text
        np.testing.assert_array_equal(found, apply(text, samples, rate, seed))


@needs_tfio
def test_trim_cuts_quiet_ends_whatever_their_sign_and_leaves_a_quiet_clip_intact():
    samples = np.array([0.001] * 40 + [-0.5, 0, 0.5, -0.2] + [0.001] * 10, np.float32)
    np.testing.assert_array_equal(apply("trim", samples), samples[40:44])
    np.testing.assert_array_equal(apply("trim[epsilon=0.3,margin_ms=1]", samples), samples[24:])
    np.testing.assert_array_equal(apply("trim[epsilon=0.6]", samples), samples)


@needs_tfio
@pytest.mark.parametrize(
    ("mode", "curve"),
    [
        ("linear", lambda x: x),
        ("logarithmic", lambda x: np.log2(1 + x)),
        ("exponential", lambda x: np.expm1(x) / 1.718282),
    ],
)
def test_fade(mode, curve):
    expected = np.concatenate([curve(np.linspace(0, 1, 16)), np.ones(52), curve(np.linspace(1, 0, 32))])
    np.testing.assert_allclose(apply(f"fade[in_ms=1,out_ms=2,mode={mode}]", np.ones(100)), expected, atol=1e-6)
    np.testing.assert_allclose(apply(f"fade[in_ms=0,mode={mode}]", np.ones(3)), curve(np.array([1, 0.5, 0])), atol=1e-6)


@pytest.mark.parametrize("name", ["trim", "fade"])
def test_without_tensorflow_io_the_error_names_it(recipe, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "tensorflow_io", None)
    assert importlib.util.find_spec("tensorflow_io") is None
    assert "pip install tensorflow-io" in cli("train", recipe, f"augment=[{name}]", status=1).stderr


def test_pad_puts_faint_noise_around_the_untouched_clip():
    pad = choose("augmentations", {"name": "pad", "before_ms": 500, "after_ms": 100, "snr": 40}, "augment")
    clip = np.linspace(-0.5, 0.5, 999, dtype=np.float32)
    before, middle, after = np.split(pad.apply(clip, 8000, np.random.default_rng(0), 0), [4000, 4999])
    assert np.array_equal(middle, clip)
    assert (len(after), before.std()) == (800, pytest.approx(0.005, rel=0.05))


@given(st.integers(0, 1000))
def test_steady_background_is_as_loud_throughout_and_covers_every_octave(seed):
    click = np.eye(1, 4 * RATE)[0]
    noise = apply("background[steady=true,snr=20]", click, seed=seed)[1:]
    assert np.abs(noise).max() == pytest.approx(0.1, rel=0.12)
    levels = 10 * np.log10([np.mean(np.square(part)) for part in np.array_split(noise, 4)])
    octaves = 10 * np.log10([np.sum(spectrum(noise)[4 * low : 8 * low] ** 2) for low in 125 * 2 ** np.arange(6)])
    assert np.ptp(levels) < 3 and np.ptp(octaves) < 30

import numpy as np
import pytest
import soundfile

from kasr.data import Audio
from kasr.data.audio import read_audio
from kasr.data.samples import from_array
from kasr.data.scanning import scan
from kasr.errors import DataError, UsageError


def audio_seconds(audio):
    return scan(audio).seconds


def sine(rate, seconds=0.5):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 8000, 1, "PCM_16"),
        ("a.wav", 44100, 2, "PCM_24"),
        ("a.wav", 48000, 6, "FLOAT"),
        ("a.flac", 22050, 2, "PCM_16"),
    ],
)
def test_any_rate_and_channel_count_becomes_the_same_sine(tmp_path, name, rate, channels, subtype):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else [1.0]
    soundfile.write(name, np.outer(sine(rate), gains), rate, subtype)
    samples = read_audio(Audio(tmp_path / name), 16000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples[400:-400], sine(16000)[400:-400], atol=1e-3)
    assert audio_seconds(Audio(tmp_path / name)) == 0.5


def test_a_segment_is_exact_and_must_lie_inside_its_file(tmp_path):
    soundfile.write("a.wav", sine(16000), 16000, "FLOAT")
    np.testing.assert_allclose(
        read_audio(Audio(tmp_path / "a.wav", 0.1, 0.2), 16000), sine(16000)[1600:4800], atol=1e-7
    )
    with pytest.raises(DataError, match="is not inside"):
        audio_seconds(Audio(tmp_path / "a.wav", 0.4, 0.3))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:5000], "ends after"),
        (lambda data: b"", "not audio"),
        (lambda data: b"hello" * 99, "not audio"),
    ],
)
def test_a_bad_file_is_named(tmp_path, damage, message):
    path = tmp_path / "a.wav"
    soundfile.write(path, sine(16000), 16000)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=f"a.wav: .*{message}"):
        audio_seconds(Audio(path))


def test_arrays():
    pcm = (sine(16000) * 32768).astype(np.int16)
    np.testing.assert_allclose(from_array(np.stack([pcm, pcm], 1), 16000, 16000), sine(16000), atol=1e-4)
    assert len(from_array(np.ones(1), 48000, 16000)) == 1
    with pytest.raises(UsageError, match="channels"):
        from_array(np.zeros((2, 8000)), 16000, 16000)


def test_sphere_reads_like_the_same_clip_as_flac(real_data):
    flac = real_data("an4/wav/an4test_clstk/fcaw/an406-fcaw-b.flac")
    sphere = real_data("formats/an406-fcaw-b.sph")
    np.testing.assert_array_equal(read_audio(Audio(sphere), 16000), read_audio(Audio(flac), 16000))


def test_a_flac_that_states_no_length_is_read(real_data):
    audio = Audio(real_data("formats/45 - no total number of samples set.flac"))
    assert 1 < audio_seconds(audio) == pytest.approx(len(read_audio(audio, 16000)) / 16000, abs=1e-3)

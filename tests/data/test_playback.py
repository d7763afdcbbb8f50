"""Audio as it comes in practice: concatenated, damaged, unfinished, with gaps or with odd channels."""

import io
import json
import os
import struct
import threading
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support import FROZEN, cli

import kasr
from kasr.cli import main
from kasr.data import Audio
from kasr.data.audio import decode, pcm_blocks, read_audio, read_blocks
from kasr.data.checking import check_data
from kasr.data.samples import from_array, mono
from kasr.errors import DataError, UsageError
from kasr.testing.synthetic import RATE, speak

EXPORT = FROZEN / "format-1/conformer/export"
CODECS = {"mp3": "mp3", "ogg": "libopus", "webm": "libopus", "mkv": "aac", "m4a": "aac", "aac": "aac", "flac": "flac"}


def tone(hertz, seconds, rate=RATE):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def encode(path, samples, rate=RATE, layout="mono", gap=(0, 0), **options):
    """From the second `gap[0]` on, the timestamps are `gap[1]` seconds later."""
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(CODECS[str(path).rpartition(".")[2]], rate, layout=layout)
        channels = np.tile(samples.astype(np.float32), (2 if layout == "stereo" else 1, 1))
        frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            if gap[1] and packet.pts * packet.time_base >= gap[0]:
                packet.pts = packet.dts = packet.pts + round(gap[1] / packet.time_base)
            file.mux(packet)
    return Path(path).read_bytes()


def pitches(path, *times):
    """What is played at each of these times, in Hz; 0 for silence."""
    samples = read_audio(Audio(Path(path)), RATE)
    windows = [samples[round(time * RATE) :][: RATE // 10] for time in times]
    return [10 * int(np.abs(np.fft.rfft(each)).argmax()) if each.std() > 0.1 else 0 for each in windows]


def decoded_seconds(path):
    rate, _, blocks = read_blocks(Audio(Path(path)), 1)
    return sum(map(len, blocks)) / rate


@pytest.mark.parametrize("second", [{"rate": 44100}, {"rate": 8000}, {"rate": RATE, "layout": "stereo"}])
def test_the_sample_rate_or_the_channels_may_change_midway(second):
    bare = {"write_xing": "0", "id3v2_version": "0"}
    parts = encode("a.mp3", tone(400, 2), **bare), encode("b.mp3", tone(900, 2, second["rate"]), **second, **bare)
    Path("both.mp3").write_bytes(b"".join(parts))
    assert pitches("both.mp3", 1, 2.6, 3.8) == [400, 900, 900]
    assert decoded_seconds("both.mp3") == pytest.approx(4.2, abs=0.2)


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "m4a", "aac", "flac", "webm", "wav", "aiff", "w64", "oga"])
def test_concatenated_files_are_read_to_the_end(suffix):
    for name, hertz in (("a", 400), ("b", 900)):
        if suffix in CODECS:
            encode(f"{name}.{suffix}", tone(hertz, 3))
        else:
            soundfile.write(f"{name}.{suffix}", tone(hertz, 3), RATE, format={"oga": "OGG"}.get(suffix))
    Path("both").write_bytes(Path(f"a.{suffix}").read_bytes() + Path(f"b.{suffix}").read_bytes())
    assert pitches("both", 1, 2.5, 3.5, 5.5) == [400, 400, 900, 900]
    whole, rate = decode(Audio(Path("both")))
    segment, _ = decode(Audio(Path("both"), 4.5, 1))
    np.testing.assert_allclose(segment, whole[round(4.5 * rate) :][:rate], atol=0.01)


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize("seconds", [0.1, 0.37, 1, 5])
def test_vorbis_is_what_its_reference_decoder_gives(rate, seconds):
    soundfile.write("clip.ogg", tone(400, seconds, rate), rate)
    np.testing.assert_allclose(decode(Audio(Path("clip.ogg")))[0].ravel(), soundfile.read("clip.ogg")[0], atol=1e-5)


@pytest.mark.parametrize("suffix", ["mkv", "webm"])
def test_a_jump_in_the_timestamps_is_silence(suffix):
    encode(f"gap.{suffix}", np.r_[tone(400, 1), tone(900, 1)], gap=(1, 5))
    assert pitches(f"gap.{suffix}", 0.5, 1.5, 5.5, 6.4) == [400, 0, 0, 900]


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "oga", "webm", "m4a", "mkv"])
def test_segments_of_a_long_file_are_exact_to_the_sample(suffix):
    time = np.arange(30 * RATE) / RATE
    sweep = 0.3 * np.sin(2 * np.pi * (300 + 40 * time) * time) * (np.sin(7 * time) > -0.8)
    if suffix in CODECS:
        encode(f"long.{suffix}", sweep)
    else:
        soundfile.write(f"long.{suffix}", sweep, RATE, format={"oga": "OGG"}.get(suffix))
    whole, rate = decode(Audio(Path(f"long.{suffix}")))
    for start in np.random.default_rng(0).integers(0, 28 * rate, 12):
        segment, _ = decode(Audio(Path(f"long.{suffix}"), start / rate, 1.5))
        # One sample's shift at 48 kHz would be 0.012 or more. AAC substitutes fresh noise.
        limit = {"wav": 0, "flac": 0, "m4a": 0.01, "mkv": 0.01}.get(suffix, 0.002)
        assert np.sqrt(np.mean((segment - whole[start : start + len(segment)]) ** 2)) <= limit
        assert len(segment) == 1.5 * rate


def test_damage_costs_only_the_sound_that_is_damaged(capsys):
    data = bytearray(encode("a.m4a", np.r_[tone(400, 2), tone(900, 2)]))
    with av.open("a.m4a") as file:
        packet = list(file.demux())[20]
    data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    Path("bad.m4a").write_bytes(data)
    assert decoded_seconds("bad.m4a") == pytest.approx(decoded_seconds("a.m4a"), abs=0.002)
    assert "bad.m4a: at 1.2" in capsys.readouterr().err
    assert pitches("bad.m4a", 1.85, 2.05) == [400, 900]

    Path("cut.aac").write_bytes(encode("a.aac", tone(400, 2))[:-200])
    assert decoded_seconds("cut.aac") == pytest.approx(2, abs=0.2)
    assert "damaged or cut short" in capsys.readouterr().err


@pytest.mark.parametrize("stated", [0, 8000])
def test_a_wav_whose_header_was_never_finished_is_read_in_full(stated, capsys):
    soundfile.write("a.wav", speak("bac"), RATE)
    data = bytearray(Path("a.wav").read_bytes())
    data[4:8], data[40:44] = struct.pack("<I", 36 + stated), struct.pack("<I", stated)
    Path("open.wav").write_bytes(data)
    result = cli("transcribe", EXPORT, "open.wav")
    assert (result.stdout, "never finished" in result.stderr) == ("bac\n", True)


@pytest.mark.parametrize("tail", [b"LIST\x44\0\0\0" + b"x" * 0x44, b"ID3" + bytes(range(200)), b"\0" * 300])
def test_what_follows_a_wavs_samples_is_not_sound(tail, capsys):
    soundfile.write("a.wav", tone(400, 1), RATE)
    Path("a.wav").write_bytes(Path("a.wav").read_bytes() + tail)
    assert (decoded_seconds("a.wav"), capsys.readouterr().err) == (1, "")


@pytest.mark.parametrize("suffix", ["webm", "mkv", "m4a"])
def test_half_a_file_is_truncated(suffix):
    data = encode(f"a.{suffix}", np.random.default_rng(0).normal(0, 0.1, 8 * RATE), movflags="faststart")
    Path(f"half.{suffix}").write_bytes(data[: len(data) // 2])
    Path("m.csv").write_text(f"wav_filename,transcript\na.{suffix},a\nhalf.{suffix},a\n")
    assert [(each.line, "truncated" in each.message) for each in check_data("m.csv").problems] == [(3, True)]
    assert "truncated" in cli("transcribe", EXPORT, f"half.{suffix}", status=1).stderr


def test_channels_that_cancel_are_still_transcribed():
    stereo = np.outer(speak("bac"), [1, -1])
    soundfile.write("a.wav", stereo, RATE)
    model = kasr.load(EXPORT)
    assert model.transcribe("a.wav").text == model.transcribe(stereo, RATE).text == "bac"


@given(st.integers(0, 999), st.integers(2, 8))
def test_other_channels_are_averaged(seed, channels):
    samples = np.random.default_rng(seed).normal(0, 0.1, (500, channels)).astype(np.float32)
    np.testing.assert_array_equal(mono(samples), samples.mean(axis=1))


def test_a_channel_can_be_picked():
    soundfile.write("call.wav", np.c_[speak("bac"), speak("cab"), speak("cab")], RATE)
    rows = [(0, "bac"), (1, "cab"), ([1, 2], "cab")]
    lines = [json.dumps({"audio_filepath": "call.wav", "text": text, "channel_selector": each}) for each, text in rows]
    Path("call.jsonl").write_text("\n".join(lines))
    assert kasr.evaluate(EXPORT, "call.jsonl").wer == 0
    assert cli("transcribe", EXPORT, "call.wav", "--channel", 1).stdout == "cab\n"
    assert "no channel 3 among 3" in cli("transcribe", EXPORT, "call.wav", "--channel", 3, status=1).stderr


def test_samples_at_the_wrong_scale_are_refused():
    soundfile.write("a.wav", 32768 * speak("bac"), RATE, "FLOAT")
    assert "far outside ±1" in cli("transcribe", EXPORT, "a.wav", status=1).stderr
    with pytest.raises(UsageError, match="far outside ±1"):
        from_array(32768 * speak("bac"), RATE, RATE)
    with pytest.raises(UsageError, match="Give them as int16"):
        from_array((32768 * speak("bac")).astype(np.int32), RATE, RATE)
    assert from_array(5 * speak("bac"), RATE, RATE).max() > 1


def test_switchboards_sphere_names_its_converter():
    fields = "channel_count -i 2\nsample_rate -i 8000\nsample_n_bytes -i 1\nsample_count -i 8000\n"
    header = f"NIST_1A\n   1024\n{fields}sample_coding -s27 ulaw,embedded-shorten-v2.00\nend_head\n"
    Path("sw.sph").write_bytes(header.encode().ljust(1024) + b"ajkg\2" + bytes(range(256)) * 20)
    with pytest.raises(DataError, match="sph2pipe"):
        decoded_seconds("sw.sph")


def test_an_absurd_sample_rate_is_refused():
    soundfile.write("a.wav", speak("bac"), 1)
    assert "a sample rate of 1 Hz" in cli("transcribe", EXPORT, "a.wav", status=1).stderr
    with pytest.raises(UsageError, match="sample rate"):
        from_array(speak("bac"), 16, RATE)


@pytest.mark.parametrize("name", ["a.mp3", "bare.mp3", "a.aac", "a.webm", "a.m4a"])
def test_a_file_is_not_taken_for_raw_samples(name):
    data = encode(name, speak("bac"), **({"write_xing": "0", "id3v2_version": "0"} if "bare" in name else {}))
    model = FROZEN / "format-1/conformer-streaming/model"
    result = CliRunner().invoke(main, ["transcribe", str(model), "-", "--stream"], input=data)
    assert (result.exit_code, "must be raw 16-bit mono PCM" in result.stderr) == (1, True)


@given(st.integers(0, 999), st.sampled_from([-1, -1025, -3585, 0]), st.sampled_from([1, 300, 3000]))
def test_raw_samples_that_begin_like_a_file_pass(seed, first, level):
    samples = np.r_[first, np.random.default_rng(seed).normal(0, level, 5000)].astype("<i2")
    np.testing.assert_array_equal(np.concatenate(list(pcm_blocks(io.BytesIO(samples.tobytes())))), samples)


def test_a_pipe_is_read():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[encode("a.m4a", speak("bac"))], daemon=True).start()
    assert cli("transcribe", EXPORT, "pipe").stdout == "bac\n"
    Path("m.csv").write_text("wav_filename,transcript\npipe,a\n")
    assert "this is a pipe" in check_data("m.csv").problems[0].message

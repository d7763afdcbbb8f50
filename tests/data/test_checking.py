"""What `kasr check` finds in the audio itself, and its cache."""

import json
import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from support import cli, write_recipe

from kasr.data import Audio, cache, faults, scanning
from kasr.data.audio import decode
from kasr.data.checking import check_data
from kasr.data.preparation import prepare
from kasr.errors import DataError
from kasr.recipe import load_recipe
from kasr.testing import write_tones

NOISE = np.random.default_rng(0).normal(0, 0.1, 48000)


@pytest.fixture
def manifest(tmp_path):
    return write_tones(tmp_path)


def add_rows(manifest, *rows):
    with manifest.open("a", encoding="utf-8") as file:
        file.writelines(f"{row}\n" for row in rows)


def findings(*arguments):
    return json.loads(cli("check", *arguments, "--json", status=1).stdout)


@pytest.mark.parametrize("kind", ["WAV", "AIFF", "AU", "NIST", "RF64", "W64", "FLAC", "OGG", "MP3"])
def test_a_truncated_file_is_found_and_an_intact_one_passes(kind):
    soundfile.write("a.wav", NOISE, 16000, format=kind)  # whatever its name says
    assert scanning.scan(Audio(Path("a.wav")))[0] == 3
    os.truncate("a.wav", os.path.getsize("a.wav") * 2 // 3)
    with pytest.raises(DataError, match=r"a\.wav: .*truncated"):
        scanning.scan(Audio(Path("a.wav")))


def test_an_mp3_that_states_no_length_is_read_to_its_end():
    with av.open("a.mp3", "w", options={"write_xing": "0"}) as file:
        stream = file.add_stream("mp3", 16000, layout="mono", options={"abr": "1", "b": "32k"})
        frame = av.AudioFrame.from_ndarray(np.r_[NOISE, np.zeros(48000)].astype("f4")[None], "fltp", "mono")
        frame.sample_rate = 16000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    assert scanning.scan(Audio(Path("a.mp3")))[0] == pytest.approx(6, abs=0.15)


def test_each_bad_row_is_named_skipped_and_counted(manifest):
    soundfile.write("silent.wav", np.zeros(36000), 10000)
    soundfile.write("said.wav", NOISE[:36000], 10000)
    soundfile.write("cut.flac", NOISE, 16000)
    os.truncate("cut.flac", 30000)
    Path("empty.wav").touch()
    shutil.copy("0.wav", "copy.wav")
    add_rows(manifest, "silent.wav,ab", "said.wav,", "cut.flac,ab", "empty.wav,ab", "gone.wav,ab", "copy.wav,cc")
    causes = ["is silent", "is empty", "truncated", "not audio", "no such", "tones.csv:2), with another transcript"]
    dev = write_tones(Path("dev"), ["cc"])
    recipe = write_recipe(Path("r.yaml"), manifest, data={"train": str(manifest), "dev": str(dev)})
    for found, usable in ((findings(manifest), 9), (findings(recipe), 10)):
        assert [each["line"] for each in found["problems"]] == list(range(10, 16))
        assert all(cause in each["message"] for each, cause in zip(found["problems"], causes, strict=True))
        assert (found["utterances"], found["dropped_utterances"]) == (usable, 5)
        assert found["dropped_hours"] == pytest.approx(0.002)
    assert "Dropped: 5, with 0.002 hours" in cli("check", manifest, status=1).stdout

    options = load_recipe(recipe)
    with pytest.raises(DataError, match=r"5 of 14 training rows .* data\.max_bad_share"):
        prepare(options).require_trainable(options.data)
    kept = prepare(load_recipe(recipe, {"data.keep_empty": True})).examples
    assert [each.labels for each in kept if each.record.id == "said.wav"] == [[]]


def test_overlap_is_found_by_audio_content_and_no_evaluation_row_is_dropped(manifest):
    soundfile.write("again.flac", soundfile.read("3.wav", dtype="int16")[0], 16000)
    soundfile.write("new.wav", NOISE, 16000)
    soundfile.write("silent.wav", np.zeros(9000), 16000)
    Path("test.csv").write_text("wav_filename,transcript\nnew.wav,ab\nagain.flac,ab\nsilent.wav,ab\n")
    recipe = write_recipe(Path("r.yaml"), manifest)
    overlap, silent = findings(recipe, "data.test=test.csv")["problems"]
    assert (overlap["line"], silent["line"]) == (3, 4)
    assert f"also in the training data, as 3.wav ({manifest}:5)" in overlap["message"]
    data = prepare(load_recipe(recipe, {"data.test": "test.csv"}))
    assert (len(data.examples), len(data.test[0].records)) == (7, 3)
    assert "Left out of training: 1 clips that are also dev or test data." in data.notes


def test_clips_past_the_limits_are_refused(manifest):
    soundfile.write("days.wav", np.zeros(25 * 3600 * 1000, np.int16), 1000, format="FLAC")
    soundfile.write("hour.wav", np.resize(NOISE, faults.MAX_TRAINING_SECONDS * 1000 + 1000), 1000)
    add_rows(manifest, "days.wav,ab", "hour.wav,ab")
    days, hour = findings(write_recipe(Path("r.yaml"), manifest))["problems"]
    assert "over 24 hours" in days["message"]
    assert "lasts 301 s" in hour["message"]


def test_the_cache_spares_decoding_notices_changes_and_survives_damage(manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    decoded, scan = [], scanning.scan
    monkeypatch.setattr(scanning, "scan", lambda audio: decoded.append(audio.name) or scan(audio))

    def check():
        decoded.clear()
        return check_data(str(manifest)), sorted(decoded)

    monkeypatch.setattr(cache, "SETTLED_SECONDS", 1000)
    first, everything = check()
    assert check() == (first, everything)  # Such recent files could change without a new version.
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 0)
    assert check() == (first, everything)
    assert check() == (first, [])

    (kept,) = tmp_path.glob("cache/kasr/checks/*")
    content = bytearray(kept.read_bytes())
    content[len(content) // 2] ^= 1
    kept.write_bytes(content)
    assert check() == (first, everything)

    before = os.stat("3.wav")
    soundfile.write("3.wav", np.zeros(soundfile.info("3.wav").frames), 16000)
    os.utime("3.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat("3.wav").st_size == before.st_size
    changed, again = check()
    assert ([each.line for each in changed.problems], again) == ([5], ["3.wav"])


def test_every_real_format_decodes_as_libsndfile_does(real_data):
    files = [path for path in real_data("formats").iterdir() if path.is_file() and path.suffix != ".mp4"]
    files += real_data("common-voice").glob("*/clips/*")
    assert len(files) == 63
    for path in files:
        if "float-be" in path.name:  # FFmpeg has no big-endian floats.
            with pytest.raises(DataError, match="Convert it to WAV or FLAC"):
                decode(Audio(path))
        elif "no total number" not in path.name:  # libsndfile cannot read that.
            (samples, rate), (expected, expected_rate) = decode(Audio(path)), soundfile.read(path, always_2d=True)
            assert len(samples) / rate == pytest.approx(len(expected) / expected_rate, abs=0.05), path
            if rate == expected_rate:  # FFmpeg gives Opus at 48 kHz, whatever was encoded.
                size = min(len(samples), len(expected))
                np.testing.assert_allclose(samples[:size], expected[:size], atol=2e-3, err_msg=str(path))


@pytest.mark.parametrize("language", ["en", "de"])
def test_real_common_voice(real_data, language):
    found = check_data(str(real_data(f"common-voice/{language}")))
    assert (found.utterances, found.problems) == (25, [])

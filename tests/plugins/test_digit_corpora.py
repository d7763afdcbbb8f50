"""TIDIGITS, and strings joined from FSDD."""

import json
from collections import Counter

import numpy as np
import platformdirs
import pytest
import soundfile
from digit_support import RATE, SAMPLES, TAKES, pitches, shortened_sphere, tone, write_fsdd
from support import cli

from kasr.data.audio import read_audio
from kasr.data.sources import read_source
from kasr_plugins.corpora.fsdd import DIGITS

ROLES = ("train", "dev", "test")
LAKE_STRINGS = {*"0123456789", *(f"0{digit}" for digit in range(10)), "10", "11", "12", "13", "14", "15"}


def records(source):
    return read_source(source, "train").records


def digits(record):
    return "".join(str(DIGITS.index(word)) for word in record.text.split())


def pcm(name):
    return (
        np.concatenate([np.tile(tone(int(digit)), 3) for digit in name.replace("z", "0").replace("o", "0")]) * 32767
    ).astype("h")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("KASR_DATA", str(tmp_path))
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")


def write_tidigits(root, case=str.lower):
    files = {name: shortened_sphere(pcm(name[:-1]), 20000) for name in ("za", "zb", "z7a", "1za", "16a", "9z3a", "4oa")}
    for part, speakers in {"train": "abcde", "test": "x"}.items():
        for folder in (f"{part}/{kind}/{speaker * 2}" for kind in ("man", "girl") for speaker in speakers):
            (root / case(folder)).mkdir(parents=True)
            for name, content in files.items():
                (root / case(f"{folder}/{name}.wav")).write_bytes(content)
    return root


def test_tidigits_reads_shortened_sphere_bit_exactly(tmp_path):
    write_tidigits(tmp_path / "tidigits")
    found = {record.id: record for record in records("tidigits:test")}
    record = found["man/xx/9z3a"]
    assert (len(found), record.text, record.speaker) == (12, "nine zero three", "man/xx")
    with pytest.raises(soundfile.LibsndfileError):
        soundfile.read(record.audio.path)
    np.testing.assert_array_equal(read_audio(record.audio, 20000) * 32768, pcm("9z3"))
    # The folder yields each recording once, and none with "oh". The only problems are the synthetic duplicates.
    report = json.loads(cli("check", "tidigits", "--json", status=1).stdout)
    assert all("is a duplicate" in each["message"] for each in report.pop("problems"))
    assert (report["utterances"], report["hours"] * 3600) == (72, pytest.approx(12 * 11 * 3 * SAMPLES / 20000))


def test_tidigits_dev_is_a_stratified_fifth_whatever_the_case_of_the_names(tmp_path):
    write_tidigits(tmp_path / "tidigits")
    assert Counter(map(digits, records("tidigits:dev-fl"))) == {"0": 4, "07": 2, "10": 2}
    assert Counter(each.speaker[:3] for each in records("tidigits:dev-non-fl")) == {"man": 2, "gir": 2}
    disc = write_tidigits(tmp_path / "disc", str.upper)
    assert [each.id for each in records(f"{disc}:dev")] == [each.id for each in records("tidigits:dev")]


def test_a_missing_tidigits_says_where_it_belongs():
    assert "cannot be downloaded" in cli("download", "tidigits", status=1).stderr
    assert "tidigits:train-fl is not in" in cli("train", "tidigits_gru_ctc", status=1).stderr


@pytest.mark.parametrize("corpus", ["tidigits", "fsdd_strings"])
def test_the_subsets_partition_each_split_and_the_splits_are_disjoint(tmp_path, corpus):
    write_tidigits(tmp_path / corpus) if corpus == "tidigits" else write_fsdd(tmp_path / "fsdd")
    paths = []
    for role in ROLES:
        fl, others, everything = (records(f"{corpus}:{role}-{subset}") for subset in ("fl", "non-fl", "all"))
        assert set(map(digits, fl)) <= LAKE_STRINGS
        assert not set(map(digits, others)) & LAKE_STRINGS
        assert sorted(fl + others, key=str) == sorted(everything, key=str)
        assert everything == records(f"{corpus}:{role}")
        paths += [record.audio.path for record in everything]
    assert len(set(paths)) == len(paths)


@pytest.mark.parametrize("role", ROLES)
def test_a_string_joins_one_speakers_recordings_from_its_own_split(tmp_path, role):
    folder = write_fsdd(tmp_path / "fsdd")
    origins = {soundfile.read(path, dtype="int16")[0].tobytes(): path.stem for path in folder.rglob("*.wav")}
    strings = records(f"fsdd_strings:{role}")
    assert {f"{number:02}" for number in range(100)} | LAKE_STRINGS < set(map(digits, strings))
    for record in strings:
        samples = soundfile.read(record.audio.path, dtype="int16")[0]
        assert pitches(samples) == digits(record)
        for part in samples.reshape(-1, SAMPLES):
            _, speaker, take = origins[part.tobytes()].split("_")
            assert (speaker, int(take) in TAKES[role]) == (record.speaker, True)


def test_joined_strings_follow_changed_and_damaged_recordings(tmp_path):
    changed = write_fsdd(tmp_path / "fsdd") / "recordings/0_ann_0.wav"
    assert not any("9" in pitches(read_audio(each.audio, RATE))[:-1] for each in records("fsdd_strings:test-fl"))
    soundfile.write(changed, tone(9), RATE)
    assert any("9" in pitches(read_audio(each.audio, RATE))[:-1] for each in records("fsdd_strings:test-fl"))
    changed.write_bytes(b"junk")
    assert "cannot be joined" in cli("check", "fsdd_strings:test-fl", status=1).stdout

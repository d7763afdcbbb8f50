"""What NeMo, Kaldi, Lhotse, Common Voice and Hugging Face write as standard."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import soundfile
from pyarrow import parquet
from sign_support import write_rows

from kasr.data.audio import decode
from kasr.data.checking import check_data
from kasr.data.sources import read_source

RATE = 8000


def clip(path, seconds=1.0, channels=1):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(list(str(path).encode())).integers(-9999, 9999, (round(seconds * RATE), channels))
    soundfile.write(path, samples.astype(np.int16), RATE, format="NIST" if str(path).endswith("sph") else None)
    return samples / 32768


def read(source, role="train"):
    dataset = read_source(source, role)
    assert dataset.problems == []
    return [(record.text, decode(record.audio)[0].tolist()) for record in dataset.records]


def test_a_duration_that_the_file_does_not_have_is_reported():
    clip("a.wav", 2.4)
    rows = [{"audio_filepath": "a.wav", "text": "a", "duration": each} for each in (2.4, 2.35, 2.0, 2, 0, 1.0, 2.1, 15)]
    problems = [
        each for each in check_data(str(write_rows(Path("m.jsonl"), rows))).problems if "lasts 2.40" in each.message
    ]
    assert [each.line for each in problems] == [6, 7, 8]


def test_nemos_paths_may_be_relative_to_the_working_folder():
    samples = clip("data/wav/a.wav")
    write_rows(Path("data/m.json"), [{"audio_filename": "data/wav/a.wav", "text": "a"}])
    assert read("data/m.json") == [("a", samples.tolist())]


@pytest.mark.parametrize(
    "source", ["set", "set/tarred_audio_manifest.json", "set/sharded_manifests/manifest_{0..1}.json"]
)
def test_nemos_tarred_sets(source):
    Path("set/sharded_manifests").mkdir(parents=True)
    rows, expected = [], []
    for shard in (0, 1):
        name = f"_data_v1.{shard}.wav"
        samples = clip(name)
        with tarfile.open(f"set/audio_{shard}.tar", "w") as tar:
            tar.add(name)
        rows.append({"audio_filepath": name, "duration": 1.0, "text": "a", "shard_id": shard})
        rows.append(rows[-1] | {"audio_filepath": name.replace(".wav", "-sub1.wav"), "offset": 0.5, "duration": 0.5})
        expected += [("a", samples.tolist()), ("a", samples[RATE // 2 :].tolist())]
        write_rows(Path(f"set/sharded_manifests/manifest_{shard}.json"), rows[-2:])
    write_rows(Path("set/tarred_audio_manifest.json"), rows)
    assert read(source) == expected


def kaldi(command):
    Path("wav.scp").write_text(f"u {command}\n")
    Path("text").write_text("u a\n")
    return "wav.scp"


@pytest.mark.parametrize(
    ("command", "part"),
    [
        ("flac -c -d -s a.flac |", np.s_[:]),
        ("/opt/kaldi/tools/sph2pipe -f wav -p -c 2 a.sph |", np.s_[:, 1:]),
        ("sph2pipe -f wav -t 0.25:0.5 a.sph | sox -t wav - -r 16000 -t wav - |", np.s_[2000:4000]),
        ("sox 'a b.wav' -t wav -b 16 -e signed - remix 1 rate 16k |", np.s_[:, :1]),
        ("ffmpeg -loglevel quiet -i a.flac -f wav -ar 16000 -ab 16 -ac 1 - 2>/dev/null|", np.s_[:]),
    ],
)
def test_a_plain_conversion_stands_for_its_file(command, part):
    name = next(name for name in ("a.flac", "a.sph", "a b.wav") if name in command)
    samples = clip(name, channels=2)
    assert read(kaldi(command)) == [("a", samples[part].tolist())]


@pytest.mark.parametrize(
    "command",
    [
        "sox a.wav -t wav - speed 0.9 |",
        "sox -m a.wav a.wav -t wav - |",
        "sox -v 0.1 a.wav -t wav - |",
        "ffmpeg -ss 0.5 -i a.wav -f wav - |",
        "cat a.wav | wav-reverberate - - |",
        "cat a.wav; touch ran |",
        "cat $(touch ran) |",
    ],
)
def test_any_other_command_is_reported_and_not_run(command):
    clip("a.wav")
    (problem,) = read_source(kaldi(command), "train").problems
    assert "never runs" in problem.message and not Path("ran").exists()


@pytest.mark.parametrize(("name", "indent"), [("cuts.jsonl", None), ("cuts.json", 2), ("cuts.json", None)])
def test_lhotses_speed_copies_are_left_out(name, indent, capsys):
    samples, cuts = clip("a.wav"), []
    for factor in (1, 0.9, 1.1):
        recording = {
            "id": "r",
            "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
            "duration": 1 / factor,
        }
        recording |= {} if factor == 1 else {"transforms": [{"name": "Speed", "kwargs": {"factor": factor}}]}
        supervision = {"id": "s", "start": 0, "duration": 1 / factor, "channel": 0, "text": "a"}
        cuts.append({"id": f"c_sp{factor}", "start": 0, "supervisions": [supervision], "recording": recording})
    Path(name).write_text("\n".join(map(json.dumps, cuts)) if name.endswith("l") else json.dumps(cuts, indent=indent))
    assert read(".") == [("a", samples.tolist())]
    assert capsys.readouterr().err.count("left out 2 copies") == 1


def test_common_voices_spontaneous_speech():
    rows = [(f"{split}.wav", split, clip(f"ss/audios/{split}.wav").tolist()) for split in ("train", "dev", "test")]
    lines = [f's\t{name}\tWhy?\t"{split}\t{split}\n' for name, split, _ in rows]
    Path("ss/ss-corpus-xx.tsv").write_text("client_id\taudio_file\tprompt\ttranscription\tsplit\n" + "".join(lines))
    for _, split, samples in rows:
        assert read("ss", split) == [(f'"{split}', samples)]


@pytest.mark.parametrize("folder", ["hub", "hub/train"])
def test_hugging_faces_audio_folder(folder):
    samples = clip(f"{folder}/data/a.wav")
    Path(folder, "metadata.csv").write_text('file_name,transcription\ndata/a.wav,"a, b"\n')
    assert read("hub") == [("a, b", samples.tolist())]


def test_hugging_faces_parquet_shards(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("hub/data").mkdir(parents=True)

    def shard(name, *texts):
        samples = [clip(f"{text}.flac").tolist() for text in texts]
        rows = [
            {"audio": {"bytes": Path(f"{text}.flac").read_bytes(), "path": None}, "sentence": text} for text in texts
        ]
        parquet.write_table(pyarrow.Table.from_pylist(rows), f"hub/data/{name}.parquet", row_group_size=1)
        return list(zip(texts, samples, strict=True))

    train = shard("train-00000-of-00002", "a", "b") + shard("train-00001-of-00002", "c")
    assert read("hub") == read("hub") == train
    for texts in (["d"], ["e", "f"]):
        assert shard("test-00000-of-00001", *texts) == read("hub", "test")

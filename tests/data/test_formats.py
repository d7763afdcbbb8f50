"""Other toolkits' listings, in the forms that people save them in. Each is written here as its own documents say."""

import csv
import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from kasr.data import Audio
from kasr.data.audio import read_audio
from kasr.data.sources import read_source
from kasr.errors import DataError, KasrError
from kasr.io import lines

RATE = 8000
WORD = st.one_of(
    st.sampled_from(["null", "nan", "NA", "007", '"so', 'said"', "1,5"]), st.text("ab,;'|üжع語", min_size=1, max_size=6)
)
TEXTS = st.lists(st.lists(WORD, min_size=1, max_size=4).map(" ".join), min_size=1, max_size=4)
SAVED = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]), st.sampled_from(["\n", "\r\n", "\r", "\n\n"])
)
PLAIN = ("utf-8", "\n")
few = settings(max_examples=25)


def encoded(rows, form):
    encoding, end = form
    bom = "\ufeff" if encoding == "utf-16-be" else ""
    return (bom + "".join(row + end for row in rows)).encode(encoding)


def save(path, rows, form=PLAIN):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(encoded(rows, form)))
    return path


def noise(path, seconds=1.0, channels=1, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).integers(-9000, 9000, (round(seconds * RATE), channels), np.int16)
    soundfile.write(path, samples, RATE)
    return samples / 32768


def pack(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def read_all(source, role="train"):
    dataset = read_source(source, role)
    assert dataset.problems == []
    return dataset.records


def places(source):
    return [(Path(each.file).name, each.line) for each in read_source(source, "train").problems]


@few
@given(TEXTS, SAVED, st.sampled_from(["raw", "quoted", ",", ";"]), st.booleans())
def test_common_voice(texts, form, style, standard_header):
    Path("cv/clips").mkdir(parents=True, exist_ok=True)
    header = (
        ["client_id", "path", "sentence", "up_votes"]
        if standard_header
        else ["Client ID", " Path ", "SENTENCE", "Up votes"]
    )
    rows = [
        header,
        *([f"s{i}", f"{i}.mp3" if standard_header else f"clips\\{i}.mp3", text, "2"] for i, text in enumerate(texts)),
    ]
    if style == "raw":
        texts = [f"{text}." for text in texts]  # so that none is wholly quoted
        written = ["\t".join([*row[:2], row[2] if row is header else f"{row[2]}.", row[3]]) for row in rows]
    else:
        csv.writer(buffer := io.StringIO(), delimiter="\t" if style == "quoted" else style).writerows(rows)
        written = buffer.getvalue().splitlines()
    records = read_all(save("cv/validated.tsv", written if standard_header else ["My recordings", "", *written], form))
    assert [(each.audio.path, each.text, each.speaker) for each in records] == [
        (Path(f"cv/clips/{i}.mp3"), text, f"s{i}") for i, text in enumerate(texts)
    ]


def test_an_opening_quote_in_common_voice_swallows_no_row():
    texts = ['"Come in, he said.', "Plain.", '"Yes," she said, "now."', '"A ""b"" c"', 'It ends"']
    save("cv/train.tsv", ["path\tsentence", *(f"{i}.mp3\t{text}" for i, text in enumerate(texts))])
    save("cv/test.tsv", ["path\tsentence", "9.mp3\tOther."])
    save("cv/validated.tsv", ["path\tsentence", "9.mp3\tOther."])
    assert [each.text for each in read_all("cv")] == [*texts[:3], 'A "b" c', texts[4]]
    assert [each.text for each in read_all("cv", "test")] == [each.text for each in read_all("cv:test")] == ["Other."]
    assert len(read_all("cv", "")) == 6
    save("sheet.tsv", ["path\tsentence\tage", 'a.mp3\t"one\ttwo"\t', 'b.mp3\t"one', 'two"\t'])
    assert read_source("sheet.tsv", "train").records[0].text == "one\ttwo"
    assert places("sheet.tsv") == [("sheet.tsv", 3)]


@few
@given(TEXTS, SAVED, st.sampled_from([" ", "\t", "  "]), st.sampled_from(".,"), st.sampled_from("/\\"))
def test_kaldi(texts, form, gap, point, slash):
    noise("egs/my audio/ü.wav")
    names = [f"utt{i}" for i in range(len(texts))]
    save("egs/data/train/wav.scp", [f"rec{gap}my audio{slash}ü.wav"], form)
    save("egs/data/train/text", [f"{name}{gap}{text} " for name, text in zip(names, texts, strict=True)], form)
    save("egs/data/train/utt2spk", [f"{name}{gap}ann" for name in names], form)
    segments = [gap.join([name, "rec", f"0{point}{i}", f"0{point}{i + 2}"]) for i, name in enumerate(names)]
    save("egs/data/train/segments", segments[::-1], form)
    assert [(each.audio, each.text, each.speaker) for each in read_all("egs/data/train")] == [
        (Audio(Path("egs/my audio/ü.wav").absolute(), i / 10, 0.2), text, "ann") for i, text in enumerate(texts)
    ]


def test_kaldi_names_every_row_that_is_lost_and_runs_no_command():
    noise("k/a.wav")
    save("k/wav.scp", ["a a.wav", "b touch ran |", "c a.wav", "a a.wav"])
    save("k/text", ["a one", "b two", "d four", "a again"])
    dataset = read_source("k/wav.scp", "train")
    assert [(each.audio, each.text) for each in dataset.records] == [(Audio(Path("k/a.wav")), "one")]
    assert sorted(places("k")) == [("text", 3), ("text", 4), ("wav.scp", 2), ("wav.scp", 3), ("wav.scp", 4)]
    assert "piped command, which kasr never runs" in dataset.problems[0].message
    assert not list(Path().rglob("ran"))
    save("k/wav.scp", ["r a.wav"])
    save("k/segments", ["a r 0.5 -1", "b r 2 1", "c lost 0 1", "d r 0"])
    save("k/text", ["a one", "b two", "c three", "d four"])
    assert read_source("k", "train").records[0].audio == Audio(Path("k/a.wav"), 0.5)
    assert places("k") == [("segments", 2), ("segments", 3), ("segments", 4)]


def recording(kind="file", **more):
    sources = [{"type": kind, "channels": [0, 1], "source": "lh/call.wav"}]
    return {"id": "r", "sources": sources, "sampling_rate": RATE, "num_samples": RATE, "duration": 1.0} | more


def supervision(text, start=0.0, channel=0):
    return {"id": "s", "recording_id": "r", "start": start, "duration": 0.25, "channel": channel, "text": text}


def cut(supervisions, **more):
    fields = {"id": "c", "start": 0.25, "duration": 0.75, "channel": 0, "type": "MonoCut"}
    return fields | {"supervisions": supervisions, "recording": recording()} | more


@few
@given(TEXTS, SAVED, st.sampled_from([".jsonl", ".jsonl.gz"]), st.sampled_from(["cuts", "supervisions", "recordings"]))
def test_lhotse(texts, form, suffix, kind):
    samples, shift = noise("lh/call.wav", channels=2), 0.0 if kind == "cuts" else 0.25
    spoken = [supervision(text, i / 8 + shift, i % 2) for i, text in enumerate(texts)]
    for name, rows in {"cuts": [cut(spoken)], "supervisions": spoken, "recordings": [recording()]}.items():
        save(f"lh/x_{name}_train{suffix}", [json.dumps(row, ensure_ascii=False) for row in rows], form)
    records = read_all(f"lh/x_{kind}_train{suffix}")
    assert [each.text for each in records] == texts
    for i, record in enumerate(records):
        np.testing.assert_array_equal(read_audio(record.audio, RATE), samples[2000 + 1000 * i :][:2000, i % 2])


def test_lhotse_refuses_what_it_would_misread():
    spoken, echoing = [supervision("a")], recording(transforms=[{"name": "ReverbWithImpulseResponse"}])
    causes = {
        "never runs": cut(spoken, recording=recording("command")),
        "transform Reverb": cut(spoken, recording=echoing),
        "MixedCut has no recording": {"id": "m", "tracks": [], "type": "MixedCut"},
        "no supervision": cut([]),
        "no transcript": cut([supervision(None)]),
        "channel 5": cut([supervision("a", channel=5)]),
    }
    problems = read_source(save("cuts.jsonl", map(json.dumps, causes.values())), "train").problems
    assert [(each.line, cause in each.message) for each, cause in zip(problems, causes, strict=True)] == [
        (line, True) for line in range(1, 7)
    ]
    with pytest.raises(DataError, match=r"Put recordings\.jsonl beside"):
        read_source(save("supervisions.jsonl", map(json.dumps, spoken)), "train")


@few
@given(TEXTS, SAVED, st.sampled_from(["wav", "flac"]), st.booleans(), st.sampled_from(["", "./", "語/" + "x" * 120]))
def test_webdataset(texts, form, suffix, as_json, prefix):
    clips = []
    for i, text in enumerate(texts):
        clips.append(noise(f"clip.{suffix}", 0.1, seed=i))
        label = ("json", json.dumps({"text": text})) if as_json else ("txt", text)
        members = {f"{prefix}{i}.{label[0]}": encoded(label[1:], form), f"._{i}.wav": b"a Mac's"}
        pack(f"shard-{i:02}.tar", members | {f"{prefix}{i}.{suffix}": Path(f"clip.{suffix}").read_bytes()})
    records = read_all(f"shard-{{00..{len(texts) - 1:02}}}.tar")
    assert [each.text for each in records] == texts
    assert records[0].problem("bad").message == f"{prefix.removeprefix('./')}0.{suffix}: bad"
    for record, clip in zip(records, clips, strict=True):
        np.testing.assert_array_equal(read_audio(record.audio, RATE), clip[:, 0])


def test_a_tar_that_is_cut_compressed_or_lacks_a_part_is_named():
    members = {"a.wav": b"x" * 600, "a.txt": b"one", "b.wav": b"x", "c.txt": b"three"}
    pack("s.tar", members)
    assert [each.message.split(".")[0] for each in read_source("s.tar", "train").problems] == [
        "b",
        "c has a transcript and no audio",
    ]
    for size in (700, 2560):  # inside a member, and between two
        Path("cut.tar").write_bytes(Path("s.tar").read_bytes()[:size])
        with pytest.raises(DataError, match="not a complete tar"):
            read_source("cut.tar", "train")
    pack("s.tar.gz", members, "w:gz")
    with pytest.raises(DataError, match="Decompress it"):
        read_source("s.tar.gz", "train")


@few
@given(TEXTS, SAVED, st.sampled_from([".txt", ".TXT", ".lab", ".WAV.txt"]))
def test_audio_with_text_beside_it(tmp_path_factory, texts, form, suffix):
    folder = tmp_path_factory.mktemp("pairs")
    save(folder / "README.txt", ["Recorded in May."])
    for i, text in enumerate(texts):
        save(folder / f"анна/take {i}.1{suffix}", text.split(), form)
        (folder / f"анна/take {i}.1.WAV").touch()
    assert [(each.audio.path.name, each.text, each.speaker) for each in read_all(folder)] == [
        (f"take {i}.1.WAV", text, "анна") for i, text in enumerate(texts)
    ]


def test_a_folders_test_part_is_kept_apart_and_half_pairs_are_named():
    for name in ("train/a.wav", "train/a.txt", "train/b.wav", "train/c.txt", "train/d.wav", "test/e.wav", "test/e.txt"):
        save(f"mine/{name}", [name])
    save("mine/train/d.txt", ["one", "café"], ("cp1252", "\n"))
    assert [each.text for each in read_source("mine", "train").records] == ["train/a.txt"]
    assert places("mine") == [("b.wav", None), ("d.txt", 2), ("c.txt", None)]
    assert [each.text for each in read_all("mine", "test")] == ["test/e.txt"]


@few
@given(TEXTS, SAVED, st.sampled_from(",;\t"))
def test_sovas_lines(texts, form, delimiter):
    texts = [f"a {text} b" for text in texts]
    records = read_all(save("m.csv", [f"x\\{i}.wav{delimiter}{text}" for i, text in enumerate(texts)], form))
    assert [(each.audio.path, each.text) for each in records] == [(Path(f"x/{i}.wav"), t) for i, t in enumerate(texts)]


@few
@given(TEXTS, SAVED, st.sampled_from(",;\t|"))
def test_sign_manifests(texts, form, delimiter):
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows([["Gloss", "Text"], *([t, t] for t in texts)])
    records = read_all(save("signs.csv", buffer.getvalue().splitlines(), form))
    assert [each.targets for each in records] == [{"gloss": text, "text": text} for text in texts]


@given(st.sampled_from(["m.csv", "m.tsv", "cuts.jsonl", "m.jsonl.gz", "s.tar", "k/segments"]), st.data())
def test_a_damaged_file_gives_rows_or_a_message(name, data):
    save("m.csv", ["wav_filename,transcript,offset", 'a.wav,"b, c",1'])
    save("m.tsv", ["path\tsentence", 'a.wav\t"b'])
    save("cuts.jsonl", [json.dumps(cut([supervision("a")]))])
    save("m.jsonl.gz", [json.dumps({"audio_filepath": "a.wav", "text": "b"})])
    pack("s.tar", {"a.json": b'{"text": "b"}', "a.wav": b"x"})
    for file, row in {"wav.scp": "r a.wav", "text": "a b", "segments": "a r 0 1"}.items():
        save(f"k/{file}", [row])
    content = Path(name).read_bytes()
    place = data.draw(st.integers(0, min(len(content), 1100)))
    Path(name).write_bytes(content[:place] + data.draw(st.binary(max_size=3)) + content[place + 1 :])
    try:
        dataset = read_source(name, "train")
    except KasrError as error:
        assert name in str(error)
    else:
        assert dataset.records or all(each.file and each.message for each in dataset.problems)


def test_an_endless_line_and_a_gzip_bomb_are_refused(monkeypatch):
    with pytest.raises(DataError, match=r"m\.csv:2: the line is over 10,000,000"):
        read_source(save("m.csv", ["wav_filename,transcript", "a" * 10_000_001]), "train")
    assert len(read_all(save("m.csv", ["wav_filename,transcript", f'a.wav,"{"a" * 500_000}"']))[0].text) == 500_000
    monkeypatch.setattr(lines, "MIN_LIMIT", 0)
    with pytest.raises(DataError, match="over 200 times its size"):
        read_source(save("m.jsonl.gz", [" " * 1000] * 1000), "train")

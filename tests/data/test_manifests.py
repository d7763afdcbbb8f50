import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kasr.data import Audio
from kasr.data.sources import read_source
from kasr.errors import KasrError

TRANSCRIPTS = st.lists(
    st.one_of(
        st.sampled_from(["null", "nan", "NA", "007", '"so", he said', ""]), st.text("ab ,;\"'|\tüж\u2028", max_size=12)
    ),
    min_size=1,
    max_size=5,
)


def read(tmp_path, content, name="m.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(content.encode(encoding))
    return read_source(tmp_path / name, "train")


@given(
    TRANSCRIPTS,
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_csv_reads_back_what_the_standard_library_wrote(tmp_path, texts, delimiter, encoding, line_end):
    buffer = io.StringIO()
    rows = [["wav_filename", "wav_filesize", "transcript"], *([f"{i}.wav", 1, text] for i, text in enumerate(texts))]
    csv.writer(buffer, delimiter=delimiter, lineterminator=line_end).writerows(rows)
    dataset = read(tmp_path, buffer.getvalue(), encoding=encoding)
    assert not dataset.problems
    assert [(each.audio.path, each.text, each.line) for each in dataset.records] == [
        (tmp_path / f"{i}.wav", text.strip(), i + 2) for i, text in enumerate(texts)
    ]


@given(TRANSCRIPTS)
def test_jsonl_reads_back(tmp_path, texts):
    lines = (json.dumps({"audio_filepath": "a.wav", "text": text}, ensure_ascii=False) for text in texts)
    assert [each.text for each in read(tmp_path, "\n".join(lines), "m.jsonl").records] == [t.strip() for t in texts]


def test_a_spreadsheets_csv(tmp_path):
    content = "My clips;;\n\nTranscript; WAV Filename ;Speaker\n;;\nhello;clips\\a.wav;ann\n"
    (record,) = read(tmp_path, content).records
    assert (record.audio.path, record.text, record.speaker, record.line) == (
        tmp_path / "clips/a.wav",
        "hello",
        "ann",
        5,
    )


@pytest.mark.parametrize("row", ["a.wav,one, two", 'a.wav,"open', 'a.wav,"so" he said', "a.wav", ",text"])
def test_a_broken_row_is_named_and_neither_cut_nor_allowed_to_swallow_others(tmp_path, row):
    dataset = read(tmp_path, f'wav_filename,transcript\n{row}\nb.wav,fine\nc.wav,also 5"\n')
    assert [problem.line for problem in dataset.problems] == [2]
    assert [record.text for record in dataset.records] == ["fine", 'also 5"']


def test_duration_cuts_only_with_an_offset(tmp_path):
    rows = [
        '{"audio_filepath": "a.wav", "duration": 1.5, "text": 7.50}',
        '{"audio_filepath": "a.wav", "offset": 0, "duration": 1.5, "text": ""}',
        "{broken",
    ]
    dataset = read(tmp_path, "\n".join(rows), "m.json")
    assert [each.audio for each in dataset.records] == [Audio(tmp_path / "a.wav"), Audio(tmp_path / "a.wav", 0, 1.5)]
    assert dataset.records[0].text == "7.50"
    assert [problem.line for problem in dataset.problems] == [3]


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("file,words\na.wav,hi", "utf-8", "m.csv:1: expected a header"),
        ("wav_filename,transcript\n", "utf-8", "no utterances"),
        ("wav_filename,transcript\na.wav,café", "cp1252", "m.csv:2: byte 0xE9 .* Save the file as UTF-8"),
    ],
)
def test_an_unusable_file_is_explained(tmp_path, content, encoding, message):
    with pytest.raises(KasrError, match=message):
        read(tmp_path, content, encoding=encoding)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_sovas_lines_keep_their_commas_and_find_paths_from_either_folder(tmp_path, delimiter):
    (tmp_path / "lists").mkdir()
    (tmp_path / "here.wav").touch()
    lines = ["a.wav,привет, мир", "", 'b, c.WAV,"say ""no"""', "here.wav,007", "lost.wav"]
    lines = [re.sub("(?i)(?<=wav),", delimiter, line) for line in lines]
    (tmp_path / "lists/m.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    dataset = read_source(tmp_path / "lists/m.csv", "train")
    assert [(record.audio.path, record.text, record.line) for record in dataset.records] == [
        (tmp_path / "lists/a.wav", "привет, мир", 1),
        (tmp_path / "lists/b, c.WAV", 'say "no"', 3),
        (tmp_path / "here.wav", "007", 4),
    ]
    assert [problem.line for problem in dataset.problems] == [5]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", b"a.wav,64044,hello\n", "Add a header"),
        ("m.csv", b"a.wav,a.txt\n", "Add a header"),
        ("train.sdb", b"SAMPLEDB\xff\x00", "data_set_tool.py train.sdb train.csv"),
    ],
)
def test_what_would_be_misread_is_refused_with_the_remedy(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(KasrError, match=message):
        read_source(name, "train")

"""Diacritics, confusions and speakers, in scores and in the report."""

import base64
import json
import re
import unicodedata
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import cli, write_recipe

import kasr
from kasr.callbacks.error_analysis import ClipPlayers, error_analysis
from kasr.data import Audio, Record, read_audio
from kasr.data.audio import wav_bytes
from kasr.scoring import Scores, compare
from kasr.scoring.summary import summarize
from kasr.tasks.speech import reference
from kasr.text import scripts

LETTERS = {"a": "a", "á": "a", "ɛ": "ɛ", "ɛ́": "ɛ", "ώ": "ω", "ọ̀": "o", "b": "b", " ": " "}
TEXTS = st.lists(st.sampled_from(list(LETTERS)), max_size=12)


@pytest.mark.parametrize(
    ("text", "bare"),
    [("mósώ ɛ̃́", "mosω ɛ"), ("Việt", "Viet"), ("한글", "한글"), ("किताब", "किताब"), ("ไม่", "ไม"), ("aʼ aː", "aʼ aː")],
)
def test_tones_and_accents_are_diacritics_and_vowel_signs_and_letters_are_not(text, bare):
    assert scripts.without_diacritics(text) == bare


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3), st.sampled_from(["NFC", "NFD"]))
def test_the_cer_without_diacritics_is_jiwers_on_bare_letters_and_the_alignment_loses_nothing(pairs, form):
    marked = [[unicodedata.normalize(form, "b" + "".join(side)) for side in pair] for pair in pairs]
    bare = [[" ".join(("b" + "".join(map(LETTERS.get, side))).split()) for side in pair] for pair in pairs]
    scores = Scores([compare("", *pair) for pair in marked])
    assert scores.cer_without_diacritics == pytest.approx(jiwer.cer(*map(list, zip(*bare, strict=True))))
    for each in scores.details:
        assert tuple(map("".join, zip(*each.character_pairs(), strict=True))) == (each.reference, each.hypothesis)


def test_confusions_are_counted_by_letter_with_its_marks_and_by_word():
    pairs = [("bɛ́bɛ́ wá", "bɛbɛ wá", "ann"), ("wá la", "wala", "bo"), ("wá", "wa", "bo"), ("wá", "wa", "bo")]
    scores = Scores([compare("", said, heard, speaker=who) for said, heard, who in pairs]).to_json()
    assert [tuple(row.values()) for row in scores["confusions"]["characters"]] == [
        ("á", "a", 3, 4),
        ("ɛ́", "ɛ", 2, 2),
        (" ", "", 1, 2),
    ]
    assert scores["confusions"]["words"][0] == {"said": "wá", "heard": "wa", "count": 2, "occurrences": 4}
    assert [scores["speakers"][who]["cer_without_diacritics"] for who in ("ann", "bo")] == [0, 1 / 9]
    text = summarize("dev", scores)
    assert "CER 33.33% (6.25% without diacritics)" in text and "á > a 3, ɛ́ > ɛ 2\n" in text
    assert "speaker ann: WER 50.00% on 2 words, CER 22.22% (0.00% without diacritics)" in text


def test_the_report_marks_letters_escapes_text_and_plays_each_segments_own_audio():
    time = np.arange(16000) / 16000
    soundfile.write("talk.wav", 0.5 * np.sin(2 * np.pi * np.concatenate([400 * time, 1500 * time])), 16000)
    segments = [Audio(Path("talk.wav"), offset, 1.0) for offset in (0.0, 1.0)]
    texts = [("bá <i>", "bax <i>"), ("<b>", "")]
    details = [
        compare("talk.wav", *pair, speaker="<u>", audio=each) for pair, each in zip(texts, segments, strict=True)
    ]
    section = error_analysis(Scores(details), 7)
    assert 'b<span class="mark">a</span><ins>x</ins> &lt;i&gt;' in section and "<del>&lt;b&gt;</del>" in section
    assert "<u>" not in section and "base64" not in section
    page, pitches = ClipPlayers(Record.speech(each, "", file="") for each in segments).fill(section), []
    for encoded in re.findall(r'src="data:audio/mpeg;base64,([^"]*)"', page):
        Path("heard.mp3").write_bytes(base64.b64decode(encoded))
        pitches.append(np.abs(np.fft.rfft(read_audio(Audio(Path("heard.mp3")), 16000), 16000)).argmax())
    assert pitches == [1500, 400]


def test_a_runs_audio_is_in_its_report_and_in_no_other_file(tmp_path, tones):
    run = kasr.train(write_recipe(tmp_path / "r.yaml", tones, export=["tflite"]), {"train.max_steps": 1})
    with_audio = [path.name for path in run.folder.rglob("*") if path.is_file() and b"audio/mpeg" in path.read_bytes()]
    assert with_audio == ["report.html"]
    files = {path.name for path in (run.folder / "exports/tflite").iterdir()}
    assert files - {reference.AUDIO, reference.OUTPUTS} == {
        *("model.tflite", "tokens.txt", "kasr.json", "README.md", "transcribe.py")
    }
    made_up = wav_bytes(kasr.load(run).probe_samples(), 16000)
    assert (run.folder / "exports/tflite" / reference.AUDIO).read_bytes() == made_up
    assert "cer_without_diacritics" in json.loads(cli("evaluate", run.folder, tones, "--json").stdout)

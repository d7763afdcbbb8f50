"""`kasr label`, matching a long text, and how drafts are trained on."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import cli

import kasr
from kasr.contracts import Normalization
from kasr.data import read_source
from kasr.decoding.matching import Clip, TextMatcher
from kasr.decoding.words import Word
from kasr.inference import labelling, listening
from kasr.inference.voice_activity import CHUNK
from kasr.recipe import load_recipe
from kasr.testing.synthetic import RATE, TEXTS, speak

SAID = ["abc", "cab", "bca"]


@pytest.fixture
def model(trained, monkeypatch):
    """Tones are not speech, so their level stands in for the voice activity detector."""

    waiting = np.zeros(0, np.float32)

    def by_level(_, block, last):
        nonlocal waiting
        waiting = np.concatenate([waiting, block.ravel()])
        while len(waiting) >= (1 if last else CHUNK):
            chunk, waiting = waiting[:CHUNK], waiting[CHUNK:]
            yield chunk, float(np.abs(chunk).max() > 0.1)

    monkeypatch.setattr(listening.VoiceActivity, "feed", by_level)
    return trained.folder / "exports/tflite"


def record(path):
    audio = np.random.default_rng(0).normal(0, 0.003, 3 * len(SAID) * RATE)
    for index, clip in enumerate(speak(text, 7) for text in SAID):
        audio[(3 * index + 1) * RATE :][: len(clip)] = clip
    Path(path).parent.mkdir(exist_ok=True)
    soundfile.write(path, audio, RATE)


def rows(path="rows.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write(found, path="rows.jsonl"):
    Path(path).write_text("\n".join(map(json.dumps, found)))
    return path


def test_a_recording_becomes_marked_drafts(model):
    record("raw/a.wav")
    cli("label", model, "raw", "--out", "data/rows.jsonl")
    found = rows("data/rows.jsonl")
    assert [(row["audio_filepath"], row["text"], row["model_labelled"]) for row in found] == [
        ("../raw/a.wav", text, "run") for text in SAID
    ]
    assert all(
        3 * index + 0.7 < row["offset"] < 3 * index + 1.1 and 0.5 < row["duration"] < 1.6
        for index, row in enumerate(found)
    )
    assert [each.draft for each in read_source("data/rows.jsonl", "train").records] == [
        ("run", row["confidence"]) for row in found
    ]


def test_it_resumes_and_keeps_corrections_and_deletions(model, monkeypatch):
    record("raw/a.wav")
    append, calls = labelling._append, iter([True])
    with monkeypatch.context() as patch:
        patch.setattr(labelling, "_append", lambda *each: append(*each) if next(calls, False) else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cli("label", model, "raw", "--out", "rows.jsonl")
    write([rows()[0] | {"text": "corrected"}])
    cli("label", model, "raw", "--out", "rows.jsonl")
    assert [row["text"] for row in rows()] == ["corrected", *SAID[1:]]
    assert [bool(each.draft) for each in read_source("rows.jsonl", "train").records] == [False, True, True]
    write(rows()[:2])
    record("raw/b.wav")
    Path("raw/c.wav").write_text("not audio")
    assert "c.wav" in cli("label", model, "raw", "--out", "rows.jsonl", status=1).stderr
    assert [row["text"] for row in rows()] == ["corrected", "cab", *SAID]


def test_another_file_is_not_appended_to(model):
    record("a.wav")
    Path("notes.jsonl").write_text("my notes")
    assert "expected a new file" in cli("label", model, "a.wav", "--out", "notes.jsonl", status=2).stderr
    assert Path("notes.jsonl").read_text() == "my notes"


def test_noise_and_silence_give_no_rows(trained):
    soundfile.write("noise.wav", np.r_[np.zeros(RATE), np.random.default_rng(0).normal(0, 0.1, 9 * RATE)], RATE)
    assert "has 0 clips" in cli("label", trained.folder / "exports/tflite", "noise.wav", "--out", "rows.jsonl").stdout


def test_a_text_beside_a_recording_is_aligned_and_is_no_draft(model):
    record("a.wav")
    Path("a.txt").write_text("ABC, cab;\n\nbca!")
    cli("label", model, "a.wav", "--out", "rows.jsonl")
    assert [(row["text"], row["aligned_by"]) for row in rows()] == [(text, "run") for text in ("ABC,", "cab;", "bca!")]
    assert not any(each.draft for each in read_source("rows.jsonl", "train").records)


def test_plain_audio_is_written_as_tiers(model):
    record("a.wav")
    for style, name in (("eaf", "a.eaf"), ("textgrid", "a.TextGrid")):
        cli("transcribe", model, "a.wav", "--format", style, "--out", ".")
        assert [(each.text, each.draft.model) for each in read_source(name, "train").records] == [
            (text, "run") for text in SAID
        ]


def as_clips(sentences):
    return [
        Clip(
            20 * number,
            20 * number + 19,
            [Word(word, 20 * number + at, 20 * number + at + 0.9, 1) for at, word in enumerate(words)],
        )
        for number, words in enumerate(sentences)
    ]


def matched(text, sentences):
    return {
        int(clip.start // 20): clip.text for clip in TextMatcher(text, as_clips(sentences), Normalization()).matches()
    }


@given(st.integers(0, 1000), st.integers(1, 17), st.integers(0, 20))
def test_a_missing_and_a_foreign_paragraph_damage_nothing_else(seed, missing, foreign):
    rng = random.Random(seed)

    def sentence():
        return ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 7))) for _ in range(rng.randint(6, 14))]

    spoken = [sentence() for _ in range(20)]
    written = [" ".join(words).capitalize() + "." for words in spoken]
    parts = ["" if number in (missing, missing + 1) else text for number, text in enumerate(written)]
    parts.insert(foreign, " ".join(word for _ in range(4) for word in sentence()))
    heard = [[word[:-1] + "x" if rng.random() < 0.1 else word for word in words] for words in spoken]
    expected = {number: text for number, text in enumerate(written) if number not in (missing, missing + 1)}
    assert matched(" ".join(parts), heard) == expected


def test_numerals_are_written_as_they_were_heard():
    heard = [text.split() for text in ("chapter thirty three roman bandits", "it was in eighteen twelve that he came")]
    found = matched("Chapter XXXIII. Roman Bandits. It was in 1812 that he—came.", heard)
    assert list(found.values()) == ["Chapter thirty three Roman Bandits.", "It was in eighteen twelve that he— came."]


def test_a_clip_with_unwritten_speech_is_divided_or_left_out():
    words = re.findall(r"\w+", "the first part is written down but then somebody interrupted with questions")
    timed = [Word(word, at + (at > 5), at + (at > 5) + 0.9, 1) for at, word in enumerate(words)]
    (clip,) = TextMatcher("The first part is written down.", [Clip(0, 14, timed)], Normalization()).matches()
    assert (clip.text, clip.end) == ("The first part is written down.", 6.45)
    assert not matched("The first part is written down.", [words])


@pytest.fixture
def mixed():
    """Four rows by a person, then drafts with confidences from 0.1 to 0.8."""
    found = []
    for number, text in enumerate([*TEXTS[:4], *TEXTS]):
        soundfile.write(f"{number}.wav", speak(text, 50 + number), RATE)
        mark = {"model_labelled": "teacher", "draft": text, "confidence": (number - 3) / 10} if number > 3 else {}
        found.append({"audio_filepath": f"{number}.wav", "text": text} | mark)
    return found


def test_drafts_are_filtered_and_weighed_and_never_held_out(recipe, mixed):
    overrides = {"data": {"train": write(mixed), "dev_share": 0.5, "min_confidence": 0.55, "corrected_weight": 3}}
    model = kasr.build(recipe, overrides).model
    assert [each.draft for each in model.dev_sets()[0].records] == [None] * 2
    confidences = [each.record.draft and each.record.draft.confidence for each in model.loader.examples]
    assert sorted(confidences, key=bool) == [None] * 6 + [0.6, 0.7, 0.8]


def test_drafts_are_scored_only_when_asked_and_the_score_says_so(recipe, mixed, trained):
    assert kasr.evaluate(trained, write(mixed)).utterances == 4
    assert "8 of these are model-labelled" in cli("evaluate", trained.folder, "rows.jsonl", "--drafts").stdout
    for data in ({"train": write(mixed[4:])}, {"train": write(mixed[:4], "own.jsonl"), "test": "rows.jsonl"}):
        with pytest.raises(kasr.KasrError, match="would only measure agreement"):
            kasr.build(recipe, {"data": data})
    cli("init", "rows.jsonl")
    assert load_recipe("rows.yaml").data.score_drafts and "only measure agreement" in Path("rows.yaml").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="It counts threads in /proc.")
def test_the_voice_activity_detector_starts_no_threads_and_leaves_the_environment_alone():
    program = """
import os, numpy as np
from kasr.inference.voice_activity import VoiceActivity
before = len(os.listdir("/proc/self/task")), dict(os.environ)
assert len(list(VoiceActivity(16000, 16000).feed(np.zeros(5120, np.float32)))) == 10
assert (len(os.listdir("/proc/self/task")), dict(os.environ)) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)

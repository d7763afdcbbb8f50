"""Which rows are trained on, which are scored, and what is reported about the rest."""

import json

import numpy as np
import pytest
import soundfile
from support import cli, fit, write_recipe

import kasr
from kasr.data.preparation import prepare
from kasr.errors import DataError
from kasr.recipe import load_recipe
from kasr.testing import write_tones

FRAME = 640  # samples in one of the toy model's output frames


@pytest.fixture
def manifest(tmp_path):
    return write_tones(tmp_path)


def add_row(manifest, name, text, samples=None):
    if samples:
        soundfile.write(manifest.with_name(name), np.random.default_rng(0).normal(0, 0.1, samples), 16000)
    with manifest.open("a", encoding="utf-8") as file:
        file.write(f"{name},{text}\n")


def test_a_repeated_letter_needs_a_third_frame_in_training_but_is_always_scored(tmp_path, manifest, capsys):
    add_row(manifest, "two.wav", "aa", 2 * FRAME)
    add_row(manifest, "three.wav", "aa", 2 * FRAME + 1)
    job = kasr.build(write_recipe(tmp_path / "r.yaml", manifest))
    first, overfitting, *rest = capsys.readouterr().err.splitlines()
    assert first.startswith("Training toy on CPU:0: ")
    assert "only an overfitting check" in overfitting
    assert "1 of 10 training rows skipped" in rest[0]
    assert "tones.csv:10: the text is too long for two.wav: it needs 3 output frames" in rest[1]
    assert [each.record.id for each in job.model.loader.examples][-2:] == ["7.wav", "three.wav"]

    scores = kasr.evaluate(job.model.inference_model, manifest)
    assert (scores.utterances, scores.words) == (10, 10)
    assert [each.loss is None for each in scores.details] == [False] * 8 + [True, False]


@pytest.mark.parametrize("batch_size", [1, 9])
def test_a_borderline_clip_that_is_sped_up_is_skipped_named_and_counted(tmp_path, manifest, capsys, batch_size):
    add_row(manifest, "tight.wav", "abab", 3 * FRAME + 20)
    recipe = write_recipe(tmp_path / "r.yaml", manifest, augment=[{"name": "speed", "factor": 1.1}])
    _, history = fit(recipe, {"train.max_steps": None, "train.epochs": 2, "train.batch_size": batch_size})
    assert sum(logs["skipped"] for logs in history) == 2
    assert sum(logs["utterances"] for logs in history) == 16
    assert all(np.isfinite(logs["parameter_norm"]) for logs in history)
    assert capsys.readouterr().err.count("tones.csv:10: tight.wav is skipped") == 1


def test_check_gives_file_line_and_cause(tmp_path, manifest):
    add_row(manifest, "gone.wav", "ab")
    add_row(manifest, "stray.wav", "aсb", 9000)
    add_row(manifest, "short.wav", "abc" * 30, 8000)
    write_recipe(tmp_path / "r.yaml", manifest, text={"alphabet": "abc"})
    problems = json.loads(cli("check", "r.yaml", "--json", status=1).stdout)["problems"]
    assert [(each["file"], each["line"]) for each in problems] == [(str(manifest), line) for line in (10, 11, 12)]
    for problem, cause in zip(
        problems, ["no such audio", "U+0441 CYRILLIC SMALL LETTER ES, 1", "too long"], strict=True
    ):
        assert cause in problem["message"]

    findings = json.loads(cli("check", manifest, "--json", status=1).stdout)
    assert (findings["utterances"], [each["line"] for each in findings["problems"]]) == (9, [10, 12])


def test_check_passes_clean_data(tones):
    findings = json.loads(cli("check", tones, "--json").stdout)
    seconds = sum(soundfile.info(path).duration for path in tones.parent.glob("*.wav"))
    assert (findings["utterances"], findings["problems"]) == (8, [])
    assert findings["hours"] == pytest.approx(seconds / 3600)


def test_bad_rows_stop_scoring_at_once_and_training_past_max_bad_share(tmp_path, manifest, tones):
    add_row(manifest, "gone.wav", "ab")
    recipe = write_recipe(tmp_path / "r.yaml", tones)
    with pytest.raises(DataError, match=r"(?s)none is left out.*tones\.csv:10"):
        kasr.build(recipe, {"data.test": manifest})
    with pytest.raises(DataError, match=r"1 of 9 training rows .* data\.max_bad_share"):
        kasr.build(recipe, {"data.train": manifest})
    assert len(kasr.build(recipe, {"data.train": manifest, "data.max_bad_share": 0.2}).model.loader.examples) == 8


def test_filters_count_what_they_drop_and_leave_dev_alone(recipe):
    data = prepare(load_recipe(recipe, {"data.min_seconds": 0.5, "data.max_characters": 2}))
    assert [each.record.text for each in data.examples] == ["ab", "ca", "bc", "ba"]
    assert sorted(data.notes) == [
        "Dropped 1 of 8 training utterances as shorter than data.min_seconds (0.5).",
        "Dropped 3 of 8 training utterances as longer than data.max_characters (2).",
        "tones.csv is the training data, so its scores are only an overfitting check.",
    ]
    assert len(data.dev[0].records) == 8
    with pytest.raises(DataError, match=r"(?s)No training utterance is left.*max_seconds"):
        kasr.build(recipe, {"data.max_seconds": 0.1})


def test_limits(recipe, tones):
    data = prepare(load_recipe(recipe, {"data.train": [tones, tones, tones], "data.limit": {"train": 11, "dev": 2}}))
    assert (len(data.examples), len(data.dev[0].records)) == (11, 2)

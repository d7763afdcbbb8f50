"""Which clips a run trains, tunes and tests on; and that no score outlives the rows that it was measured on."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from search_support import arpa_table
from sign_support import write_rows, write_sign_recipe
from support import FROZEN, ToyNetwork, cli, write_recipe

import kasr
from kasr.callbacks import KeepBest
from kasr.data import Audio, Record, splits
from kasr.data.audio import wav_bytes
from kasr.data.clips import Clips
from kasr.data.preparation import prepare
from kasr.data.signs.preparation import prepare_signs
from kasr.errors import KasrError, UsageError
from kasr.recipe import load_recipe
from kasr.runs.bundle import Bundle
from kasr.testing import write_gestures, write_tones
from kasr.testing.synthetic import RATE, speak


def make_rows(count, first=0, **fields):
    """Each has a word of its own: its number, written with a, b and c."""
    rows = []
    for index in range(first, first + count):
        text = np.base_repr(index + 27, 3).translate(str.maketrans("012", "abc"))
        Path(f"{index}.wav").write_bytes(wav_bytes(speak(text, index), RATE))
        rows.append({"audio_filepath": f"{index}.wav", "text": text, **fields})
    return rows


def recipe_for(**files):
    data = {role: write_rows(Path(f"{role}.jsonl"), rows).name for role, rows in files.items()}
    return write_recipe(Path("r.yaml"), "", data=data)


def names(records):
    return {getattr(each, "record", each).id for each in records}


def speakers_clips(counts):
    speakers = [f"s{place}" for place, count in enumerate(counts) for _ in range(count)]
    identities = np.random.default_rng(0).integers(1, 2**62, len(speakers)).tolist()
    return [
        Record.speech(Audio(Path(f"{index}.wav")), "a", file="m", speaker=speaker, identity=identity)
        for index, (speaker, identity) in enumerate(zip(speakers, identities, strict=True))
    ]


def test_whole_speakers_are_held_out_only_where_that_comes_close():
    dev, _ = splits.hold_out(speakers_clips([900, 480, 340]), 0.1)
    assert Counter(each.speaker for each in dev) == {"s0": 90, "s1": 48, "s2": 34}
    dev, how = splits.hold_out(speakers_clips([10] * 20), 0.1)
    assert (len(dev), len({each.speaker for each in dev}), how) == (20, 2, "all those of 2 speakers")


@given(st.lists(st.integers(20, 300), min_size=1, max_size=12), st.floats(0.05, 0.3))
def test_about_the_wanted_fraction_is_held_out(counts, fraction):
    wanted = round(fraction * sum(counts))
    assert 0.75 * wanted <= len(splits.hold_out(speakers_clips(counts), fraction)[0]) <= 1.3 * wanted


def test_the_split_follows_the_clips_and_not_their_positions():
    rows = make_rows(50)
    before = prepare(load_recipe(recipe_for(train=rows)))
    dev = names(before.dev[0].records)
    gone = next(row for row in rows if row["audio_filepath"] not in dev)
    assert (
        names(prepare(load_recipe(recipe_for(train=[row for row in rows[::-1] if row != gone]))).dev[0].records) == dev
    )
    twice = prepare(load_recipe(recipe_for(train=rows), {"data.train": ["train.jsonl"] * 2}))
    assert (len(twice.dev[0].records), len(twice.examples), names(twice.examples) & dev) == (5, 90, set())


def test_a_run_keeps_its_split_when_its_rows_change():
    rows = make_rows(30)
    run = kasr.train(recipe_for(train=rows))
    dev = names(kasr.load(run).own_sets("dev")[0].records)
    recipe_for(train=rows + make_rows(60, 30))
    assert len(dev) == 3 and names(kasr.load(run).own_sets("dev")[0].records) == dev
    trained = [row for row in rows if row["audio_filepath"] not in dev]
    job = kasr.build(recipe_for(train=[row for row in rows if row not in trained[:15]]), {"train.max_steps": 8})
    assert (names(job.model.dev_sets()[0].records), len(job.model.loader.examples)) == (dev, 12)
    assert job.fit().finished


def test_evaluation_clips_are_left_out_of_training():
    rows = make_rows(12)
    shutil.copy("3.wav", "copy.wav")
    part = rows[4] | {"offset": 0.1, "duration": 0.9}
    data = prepare(
        load_recipe(recipe_for(train=rows, dev=rows[:2], test=[rows[3] | {"audio_filepath": "copy.wav"}, part]))
    )
    assert names(data.examples) == {f"{index}.wav" for index in (2, *range(5, 12))}
    assert "Left out of training: 4 clips that are also dev or test data." in data.notes


@pytest.mark.parametrize("keys", [("features", "gloss"), ("video", "gloss"), ("gloss", "text")])
def test_evaluation_signs_are_left_out_of_training(tmp_path, keys):
    lines = write_gestures(tmp_path, "video" if "video" in keys else "features").read_text().splitlines()
    rows = [{key: json.loads(line)[key] for key in keys} for line in lines]
    write_rows(Path("all.jsonl"), rows), write_rows(Path("test.jsonl"), rows[:2])
    model = {"model": "smkd"} if "video" in keys else {}
    recipe = write_sign_recipe(Path("r.yaml"), "all.jsonl", **model)
    data = prepare_signs(load_recipe(recipe, {"data.test": "test.jsonl", "data.dev": []}))
    assert (len(data.examples), len(data.dev[0].records)) == (5, 1)
    assert "Left out of training: 2 clips that are also dev or test data." in data.notes


def test_a_split_column_is_applied():
    rows = make_rows(6, split="train") + make_rows(2, 6, split="Validation") + make_rows(3, 8, split="test")
    run = kasr.train(recipe_for(train=rows + make_rows(1, 11)))
    clips = Clips.read(run.folder)
    assert (len(clips.train), len(clips.dev), run.scores["utterances"], run.scores["trained_on"]) == (7, 2, 3, 0)
    assert kasr.evaluate(run, "train.jsonl").utterances == kasr.evaluate(run).utterances == 3


def test_a_score_on_training_data_is_labelled_as_such():
    rows = make_rows(6)
    assert "an overfitting check" in cli("train", recipe_for(train=rows, dev=rows, test=rows)).stdout
    assert "an overfitting check" in Path("runs/r/report.html").read_text()
    write_rows(Path("mixed.jsonl"), rows[:2] + make_rows(3, 6))
    assert "2 of these utterances are in the training data" in cli("evaluate", "runs/r", "mixed.jsonl").stdout


def test_a_language_model_never_learns_the_runs_dev_and_test_rows():
    rows = make_rows(30)
    run = kasr.train(recipe_for(train=rows, test=rows[:4]))
    held = {each.text for each in kasr.load(run).own_sets("dev")[0].records} | {row["text"] for row in rows[:4]}
    Path("all.txt").write_text("".join(f"{row['text']}\n" for row in rows))
    for source in ("train.jsonl", "all.txt"):
        assert (
            "Left out 7 sentences"
            in cli("lm", "build", source, "--model", run.folder, "--out", f"{source}.arpa").stderr
        )
        words = {gram[0] for gram in arpa_table(Path(f"{source}.arpa").absolute()) if len(gram) == 1}
        assert words - {"<s>", "</s>", "<unk>"} == {row["text"] for row in rows} - held
    with pytest.raises(UsageError, match="the run's test data"):
        kasr.tune_lm(run, "test.jsonl", lm="all.txt.arpa")
    kasr.build_lm("train.jsonl", "leaky.arpa")
    with pytest.raises(UsageError, match="built from rows that it would be tuned on"):
        kasr.tune_lm(run, lm="leaky.arpa")


def test_new_test_rows_are_scored_and_new_training_rows_are_refused():
    rows = make_rows(14)
    assert kasr.train(recipe_for(train=rows[:8], test=rows[8:10])).scores["utterances"] == 2
    run = kasr.train(recipe_for(train=rows[:8], test=rows[8:13]))
    assert (run.scores["utterances"], run.finished) == (5, True)
    assert run.scores["loss"] == pytest.approx(kasr.evaluate(run, "test.jsonl").loss)
    for train, name in ((rows[:8] + rows[13:], "13"), ([row | {"text": "c"} for row in rows[:8]], "1")):
        message = cli("train", recipe_for(train=train, test=rows[8:13]), status=2).stderr
        assert all(part in message for part in (f"{name}.wav (", "--restart", "init.from"))
        with pytest.raises(UsageError, match="started without these training rows"):
            kasr.build("r.yaml").fit()
    Path("0.wav").write_bytes(wav_bytes(speak(rows[0]["text"], 999), RATE))
    Path("1.wav").write_bytes(wav_bytes(speak(rows[1]["text"], 999), RATE))
    assert "started without" in cli("train", recipe_for(train=rows[:8], test=rows[8:13]), status=2).stderr


@pytest.mark.parametrize("steps", [6, 8])
def test_the_kept_models_are_scored_again_when_the_dev_rows_change(steps):
    rows, options = make_rows(14), {"train.eval_steps": 2, "train.monitor": "loss"}
    kasr.train(recipe_for(train=rows[:8], dev=rows[8:10]), options)
    run = kasr.train(recipe_for(train=rows[:8], dev=rows[10:]), options | {"train.max_steps": steps})
    kept = {path: kasr.evaluate(path, "dev.jsonl").loss for path in run.folder.glob("checkpoints/best-*")}
    assert len(kept) == 3
    assert {path: Bundle.read(path).training["dev"]["loss"] for path in kept} == pytest.approx(kept, rel=1e-4)
    best = Bundle.read(run.folder / "best").training
    assert best["dev"]["loss"] == pytest.approx(min(kept.values()), rel=1e-4)
    assert (
        f"Best dev loss {best['dev']['loss']:.3f}, at step {best['step']}." in (run.folder / "report.html").read_text()
    )


def test_a_model_that_spells_is_ranked_by_cer_and_silence_is_never_best(recipe):
    for text, metric in (("char", "cer"), ("word", "wer")):
        model = kasr.build(recipe, {"text.name": text}).model
        assert model.inference_model.monitor(model.dev_sets()) == metric
    silent = {"step": 1, "dev": {"wer": 1.0, "cer": 1.0, "loss": 1.0}}
    speaking = {"step": 2, "dev": {"wer": 1.2, "cer": 0.7, "loss": 2.0}}
    assert min([silent, speaking], key=KeepBest("run", monitor="wer")._rank) is speaking


def test_an_average_has_its_dev_score_and_is_best_only_if_that_is_better(recipe, tones):
    run = kasr.train(recipe, {"train.eval_steps": 2, "train.monitor": "loss", "train.prefer_average": True})
    average, best = (Bundle.read(run.folder / name).training["dev"]["loss"] for name in ("average", "best"))
    assert average == pytest.approx(kasr.evaluate(run.folder / "average", tones).loss, rel=1e-4)
    assert best <= average


def test_a_run_of_format_1_resumes_with_its_own_split(tmp_path):
    shutil.copytree(FROZEN / "format-1/run", "run")
    manifest = write_tones(tmp_path / "tones")
    assert kasr.train("run/recipe.yaml").recipe.text.normalize.version == 1
    Path("run/clips.npz").unlink()
    manifest.write_text(manifest.read_text().replace("6.wav,a", "6.wav,b"))
    with pytest.raises(UsageError, match="training rows have changed"):
        kasr.train("run/recipe.yaml")
    # kasr 0.1.0 held these out of twenty rows without speakers.
    clips = [Record.speech(Audio(Path(f"{index}.wav")), "a", file="m") for index in range(20)]
    assert names(splits.hold_out_as_format_1(clips, 0.1)) == {"9.wav", "8.wav"}


def test_weights_do_not_run_through_changed_code(recipe, monkeypatch):
    run, call = kasr.train(recipe), ToyNetwork.call
    monkeypatch.setattr(ToyNetwork, "call", lambda self, x, lengths, training=False: call(self, x.__abs__(), lengths))
    with pytest.raises(KasrError, match=r"the code of the plugin 'toy' .* has changed"):
        kasr.load(run)
    with pytest.raises(KasrError, match="has changed"):
        kasr.train(recipe, {"train.max_steps": 8})

"""A language model from the recipe, the flags and the tuner, to the model folder and the export."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from search_support import CHARACTERS, decoder
from support import cli, write_recipe

import kasr
from kasr.errors import KasrError
from kasr.inference.speech.decoder import Decoder
from kasr.testing import write_tones

#: Only a closed search changes what the tiny Conformer is sure of.
ONLY_AB = ("--lm", "ab.arpa", "--decode", "vocabulary=closed")


@pytest.fixture(autouse=True)
def only_ab(own_folder):
    Path("ab.txt").write_text("ab\n")
    kasr.build_lm("ab.txt", "ab.arpa")


def stored(folder):
    return json.loads(Path(folder, "kasr.json").read_text())["decode"]


def test_an_export_carries_its_search_wherever_it_goes(trained, tones):
    clips = sorted(tones.parent.glob("*.wav"))
    expected = cli("transcribe", trained.folder, *clips, *ONLY_AB, "--hotword", "CA").stdout
    assert {"ab", "ca"} <= set(expected.split()) and "cab" not in expected.split()
    cli("export", trained.folder, "--tflite", "--zip", "--out", "out", *ONLY_AB, "--hotword", "CA")
    assert "searches with `lm.arpa` and hotwords" in Path("out/README.md").read_text()
    Path("ab.arpa").unlink()
    Path("out").rename("moved")
    assert cli("transcribe", "moved", *clips).stdout == cli("transcribe", "out.zip", *clips).stdout == expected
    assert kasr.load("out.zip").with_decoding(lm="moved/lm.arpa").transcribe(clips[0]).text == "ab"
    assert json.loads(cli("evaluate", "moved", tones, "--json").stdout)["wer"] > 0.5
    assert json.loads(cli("evaluate", "moved", tones, "--lm", "none", "--json").stdout)["wer"] == trained.scores["wer"]


def test_the_recipe_s_search_is_for_the_test_and_is_stored(tmp_path, tones):
    data = dict.fromkeys(("train", "dev", "test"), str(tones))
    recipe = write_recipe(tmp_path / "r.yaml", tones, data=data, decode={"lm": "ab.arpa", "vocabulary": "closed"})
    with pytest.raises(KasrError, match="no such language model"):
        kasr.train(recipe, {"decode.lm": "absent.arpa"})
    run = kasr.train(recipe)
    Path("ab.arpa").unlink()
    shutil.move(run.folder / "best", "moved")
    assert stored("moved")["lm"] == "lm.arpa" and not list(run.folder.glob("checkpoints/*/lm*"))
    model = kasr.load("moved")
    searched, greedy = (kasr.evaluate(each, tones) for each in (model, model.greedy()))
    assert searched.cer == run.scores["cer"] != greedy.cer == model.bundle.training["dev"]["cer"]


def test_tuning_runs_the_network_once_and_stores_what_it_found(trained, tmp_path, monkeypatch):
    shutil.copytree(trained.folder / "exports" / "tflite", "model")
    dev = write_tones(tmp_path / "dev")
    dev.write_text(dev.read_text().replace(",ab\n", ",ab ab\n").replace(",a\n", ",\n"))
    model, calls = kasr.load("model"), []
    run = model.runner.call
    monkeypatch.setattr(model.runner, "call", lambda *names, **inputs: calls.append(1) or run(*names, **inputs))
    found = kasr.tune_lm(model, dev, lm="ab.arpa", trials=12, lm_weight=60)
    assert len(calls) == 8 and found.wer < found.untuned_wer
    assert stored("model")["lm_weight"] == found.lm_weight <= 3
    Path("ab.arpa").rename("same.arpa")
    assert kasr.evaluate("model", dev).wer == kasr.evaluate(model, dev).wer == found.wer
    assert kasr.load("model", lm="same.arpa").decoder.weights["lm_weight"] == found.lm_weight

    cli("lm", "build", dev, "--out", "other.arpa.gz", "--model", "model")
    assert kasr.load("model", lm="other.arpa.gz").decoder.weights["lm_weight"] == 0.5 != found.lm_weight
    assert "after" in cli("lm", "tune", "model", dev, "--lm", "other.arpa.gz", "--trials", 2).stdout
    files = json.loads(Path("model/kasr.json").read_text())["export"]["files"]
    assert files == sorted(path.name for path in Path("model").iterdir())
    assert "lm.arpa.gz" in files and "lm.arpa" not in files


def test_a_folder_that_stored_greedy_search_gets_a_beam_with_its_language_model():
    model = decoder(CHARACTERS)
    old = Decoder.stored({"beam": 1, "lm": None}, Path(), model.tokenizer, model.rules, model.frame_seconds)
    assert [old.changed(changes).beam for changes in ({}, {"lm": "ab.arpa"}, {"lm": "ab.arpa", "beam": 1})] == [
        1,
        64,
        1,
    ]


def test_the_n_best_list(trained, tones):
    export, clip = trained.folder / "exports" / "tflite", tones.with_name("0.wav")
    assert "alternatives" not in cli("transcribe", export, clip, "--format", "json", "--beam", 4).stdout
    flags = "--format", "json", "--nbest", 3, "--decode", "beam_threshold=null"
    best = json.loads(cli("transcribe", export, clip, *flags).stdout)["alternatives"]
    assert len({each["text"] for each in best}) == 3 and best[0]["text"] == "ab"
    assert (np.diff([0, *(each["score"] for each in best)]) < 0).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lm absent.arpa", "absent.arpa: no such language model"),
        ("--hotword zebra", "cannot spell the hotword 'zebra'"),
        ("--decode lm_wieght=1", "Did you mean 'lm_weight'?"),
        ("--decode cutoff_prob=2", "decode.cutoff_prob: expected less than or equal to 1"),
        ("--decode vocabulary=closed", "needs the words of an lm or a lexicon"),
        ("--nbest 2", "--nbest needs --format json"),
        ("--nbest 5 --beam 2 --format json", "needs a beam at least as wide"),
    ],
)
def test_mistakes(trained, tones, flags, message):
    export = trained.folder / "exports" / "tflite"
    assert message in cli("transcribe", export, tones.with_name("0.wav"), *flags.split(), status=2).stderr

"""A translator from its recipe to its export."""

import json
import shutil
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from sign_support import TINY, write_rows, write_sign_recipe
from support import FROZEN, assert_same_weights, cli, fit, python, saved_weights, stop_at

import kasr
from kasr.data.splits import read_sets
from kasr.errors import ExportError
from kasr.exporting.tflite import Tflite
from kasr.nn.network import get_weights
from kasr.runs.bundle import Bundle
from kasr.tasks.translation.verification import verify
from kasr.testing import write_gestures
from kasr.testing.synthetic import SENTENCES, sign

TASKS = ["sign2text", "sign2gloss", "gloss2text", "text2gloss"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Do not change it."""
    folder = tmp_path_factory.mktemp("signs")
    data = str(write_gestures(folder / "data"))
    train = {"max_steps": 240, "batch_tokens": 64, "learning_rate": 0.01, "warmup_steps": 10, "eval_steps": 80}
    recipe = write_sign_recipe(
        folder / "r.yaml",
        data,
        model=TINY | {"tasks": TASKS},
        features={"stack": 4, "stride": 4},
        decode={"extra_length": 4},
        train=train | {"eval_first": True, "keep_best": 2, "prefer_average": True, "monitor": "chrf"},
        export=["tflite"],
    )
    return kasr.train(recipe, {"data.test": data}, out=folder / "run")


@pytest.fixture(scope="module")
def model(run):
    return kasr.load(run)


@pytest.fixture
def export(run):
    return run.folder / "exports/tflite"


def test_a_run_logs_each_loss_and_keeps_the_best_and_its_translations(run):
    steps, evaluations = ([line for line in run.metrics if key in line] for key in ("loss", "val_bleu"))
    assert steps[0]["loss"] == pytest.approx(sum(steps[0][f"loss_{name}"] for name in (*TASKS, "ctc")))
    assert [line["step"] for line in evaluations] == [0, 80, 160, 240]
    assert evaluations[0]["val_chrf"] < 50
    assert Bundle.read(run.folder / "best").training["dev"]["chrf"] == pytest.approx(100)
    assert len(Bundle.read(run.folder / "average").training["averaged_steps"]) == 2
    assert (run.scores["task"], run.scores["wer"]) == ("sign2text", 0)
    saved = {path.name.split(".")[-2]: path.read_text() for path in run.folder.glob("translations/*")}
    assert saved["best"] == saved["ref"] != saved["step-000000000"]
    assert "BLEU-4" in (run.folder / "report.html").read_text()


def test_one_model_does_every_task(model):
    assert model.translate(sign("a c b", seed=6)).text == "green blue red"
    assert model.translate(sign("a c b", seed=6), task="sign2gloss").text == "a c b"
    assert [each.text for each in model.translate(["A C B", "", "c"])] == ["green blue red", "", "blue"]
    assert model.translate("green blue red", "text2gloss").text == "a c b"
    guided = model.with_decoding(ctc_weight=0.9)
    assert guided.translate(sign("a c b", seed=6), task="sign2gloss").text == "a c b"


def test_batching_changes_nothing(model):
    inputs = [sign(glosses, seed) for seed, glosses in enumerate((*SENTENCES, "b b a c"))]
    for together, x in zip(model.translate(inputs), inputs, strict=True):
        alone = model.translate(x)
        assert (together.text, together.score) == (alone.text, pytest.approx(alone.score, abs=1e-5))
        np.testing.assert_allclose(together.attention, alone.attention, atol=1e-5)


def test_the_export_translates_alike_without_tensorflow(model, export, tmp_path):
    check = Bundle.read(export).export["verification"]
    assert {task: found["same"] for task, found in check["tasks"].items()} == dict.fromkeys(TASKS, 8)
    np.save("clip.npy", sign("b b a c"))
    (tmp_path / "glosses.txt").write_text("A B\n\nC\n", "utf-16")
    code = "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None; from kasr.cli import main; main()"
    printed = python("-c", code, "translate", export, "clip.npy", "glosses.txt")
    assert printed.stdout.splitlines() == [model.translate("clip.npy").text, "green red", "", "blue"]
    assert printed.stderr == ""


def test_an_export_that_differs_is_refused(run, export):
    other = kasr.load(run.folder / "best")
    other.network.model.token_bias.assign_add(np.linspace(0, 0.1, 16))
    records = read_sets(run.data.dev, "dev")[0].records
    with pytest.raises(ExportError, match="log-probabilities differ"):
        verify(other, kasr.load(export), records, Tflite())


def test_alignment_comes_as_json_subtitles_and_heat_maps(export, tmp_path):
    np.save("clip.npy", sign("a c b", seed=6))
    found = json.loads(cli("translate", export, "clip.npy", "--format", "json", "--heatmaps", "maps").stdout)
    assert [word["word"] for word in found["words"]] == ["green", "blue", "red"]
    for word in found["words"]:
        assert 0 <= word["frames"][0] < word["frames"][1] <= 24
        assert [word["start"], word["end"]] == [frame / 25 for frame in word["frames"]]
    assert (tmp_path / "maps/clip.npy.png").read_bytes().startswith(b"\x89PNG")
    assert cli("translate", export, "clip.npy", "--format", "vtt").stdout.endswith("\ngreen blue red\n")


def test_evaluate_scores_spans_and_saves_the_translations(run, export, tmp_path):
    scores = json.loads(cli("evaluate", export, "--task", "sign2gloss", "--json", "--out", "out/rows.json").stdout)
    assert (scores["task"], scores["wer"], scores["equal_spans_iou"]) == ("sign2gloss", 0, 1)
    assert 0 < scores["iou"] <= 1
    assert (tmp_path / "out/gestures.jsonl.sign2gloss.rows.txt").read_text().splitlines() == list(SENTENCES)


def test_a_bad_sentence_is_reported_and_keeps_its_line(export):
    with h5py.File("clips.h5", "w") as file:
        file["10"], file["2"], file["3"], file["4"] = sign("b", 1), sign("a"), np.zeros((4, 5)), sign("a") * np.nan
    result = cli("translate", export, "clips.h5", "gone.npy", "clips.h5:2", status=1)
    assert result.stdout.split("\n") == ["red", "", "", "green", "", "red", ""]
    for message in ("clips.h5:3 has the feature size 5, and the model takes 3", "not finite", "gone.npy"):
        assert message in result.stderr


def test_wrong_calls_say_what_to_do(export, tmp_path):
    speech = FROZEN / "format-1/conformer"
    (tmp_path / "clip.mp4").write_bytes(bytes(9))
    (tmp_path / "g.txt").write_text("a\n")
    calls = {
        "Use `kasr translate`": ("transcribe", export, speech / "clip.wav"),
        "Use `kasr transcribe`": ("translate", speech / "export", "g.txt"),
        "name one with --embedder": ("translate", export, "clip.mp4"),
        "takes a text file": ("translate", export, "clip.mp4", "--task", "gloss2text"),
        "and not text2text": ("translate", export, "g.txt", "--task", "text2text"),
        "Subtitles are for one video": ("translate", export, "g.txt", "--format", "srt"),
        "only for speech": ("evaluate", export, "--hotword", "a"),
    }
    for message, arguments in calls.items():
        assert message in cli(*arguments, status=2).stderr


@pytest.fixture
def text_recipe(tmp_path):
    write_rows(tmp_path / "m.jsonl", [{"gloss": "A B " * count, "text": "green red " * count} for count in (1, 2, 3)])
    sections = {"model": TINY | {"encoder_layers": 1}, "decode": {"extra_length": 0}}
    return write_sign_recipe(tmp_path / "r.yaml", "m.jsonl", **sections)


@pytest.mark.slow
def test_a_resumed_run_with_subword_dropout_equals_the_unbroken_one(text_recipe):
    options = {"train.max_steps": 4, "train.batch_size": 1, "train.accumulate": 2, "text.dropout": 0.5}
    whole = kasr.train(text_recipe, options, out="whole")
    kasr.build(text_recipe, options, out="broken").fit([stop_at(3)])
    assert_same_weights(
        saved_weights(kasr.train(text_recipe, options, out="broken").folder / "last"),
        saved_weights(whole.folder / "last"),
    )


def test_a_warm_start_matches_the_embedding_by_token(run, text_recipe, tmp_path):
    shutil.copytree(run.folder / "best", tmp_path / "source")
    model = kasr.build(text_recipe, {"init.from": "source"}).model.inference_model
    old_tokens, new_tokens = Path("source/tokens.txt").read_text().split(), model.tokenizer.tokens
    assert old_tokens.index("red") != new_tokens.index("red")
    old, new = (each["model/embedding/embeddings"] for each in (saved_weights("source"), get_weights(model.network)))
    np.testing.assert_array_equal(new[new_tokens.index("red")], old[old_tokens.index("red")])


def test_the_gradient_guard_rejects_a_step_whole(recipe, capsys):
    start = {}
    note = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: start.update(get_weights(note.model.network)))
    model, history = fit(recipe, {"train.max_gradient_norm": 1e-3, "train.max_steps": 2}, [note])
    assert [logs["rejected"] for logs in history] == [1, 1]
    assert_same_weights(get_weights(model.network), start)
    assert "Step 1 was over train.max_gradient_norm" in capsys.readouterr().err


def test_the_rate_drops_after_the_given_epochs(recipe):
    _, history = fit(recipe, {"train.drop_epochs": [1, 2], "train.max_steps": 7})
    assert [logs["learning_rate"] for logs in history] == pytest.approx([0.01] * 3 + [0.002] * 3 + [0.0004])

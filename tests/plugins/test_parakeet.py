"""Parakeet against transformers.

parakeet_reference has three random checkpoints that transformers 5.27 saved. Its expected.npz has what transformers
gives for the clip of whisper_reference, less 50 samples: the features, each model's frames and greedy text, and the TDT
loss of `labels`, which are its tokenizer's ids for "One two." less the three special tokens.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import ROOT, assert_same_weights, cli, python, saved_weights

import kasr
from kasr import testing
from kasr.exporting import large_models
from kasr.io import storage
from kasr.recipe import load_recipe
from kasr.runs import Bundle, model_folder

REFERENCE = ROOT / "tests/parakeet_reference"
EXPECTED = np.load(REFERENCE / "expected.npz")
CLIP = np.load(ROOT / "tests/whisper_reference/expected.npz")["samples"][:15_950].astype(np.float32) / 32768


def write_rows(*texts):
    for index in range(len(texts)):
        soundfile.write(f"{index}.wav", np.roll(CLIP, 1000 * index), 16000, "FLOAT")
    rows = [json.dumps({"audio_filepath": f"{index}.wav", "text": text}) for index, text in enumerate(texts)]
    Path("rows.jsonl").write_text("\n".join(rows))
    return "rows.jsonl"


@pytest.mark.parametrize("kind", ["ctc", "tdt", "rnnt"])
def test_the_frames_and_the_text_are_those_of_transformers(kind):
    model = kasr.load(REFERENCE / kind)
    features, _ = model.network.front_end(CLIP[None], np.int32([len(CLIP)]))
    np.testing.assert_allclose(features[0], EXPECTED["features"], atol=2e-4)
    np.testing.assert_allclose(model.frames([CLIP])[0], EXPECTED[kind], atol=2e-4)
    assert model.transcribe(CLIP, 16000).text == EXPECTED[f"{kind}_text"] != ""


def test_the_subwords_and_the_loss_with_durations_are_those_of_transformers():
    model = kasr.load(REFERENCE / "tdt")
    assert (labels := model.tokenizer.encode("One two.")) == EXPECTED["labels"].tolist()
    assert model.loss(model.frames([CLIP])[0], labels) == pytest.approx(EXPECTED["tdt_loss"], rel=1e-4)
    assert model.tokenizer.encode("naïve") is None


def test_case_and_punctuation_are_written_and_not_scored():
    written = kasr.load(REFERENCE / "tdt").transcribe(CLIP, 16000).text
    assert written != written.lower()
    assert kasr.evaluate(REFERENCE / "tdt", write_rows(f"“{written.upper()}!”")).cer == 0


@pytest.mark.parametrize("check", ["lengths", "padding"])
def test_its_layout_and_features_conform(check, tmp_path):
    options = {"variant": "parakeet", "blocks": 2}
    job = testing.basics.tiny_job("conformer", tmp_path, options, {"name": "nemo_mel", "bands": 16})
    getattr(testing.speech, f"check_{check}")(job, tmp_path)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"hidden_act": "tanh"}, "hidden_act is 'tanh'"),
        ("config.json", {"encoder_config": {"intermediate_size": 7}}, "intermediate_size is 7"),
        ("preprocessor_config.json", {"hop_length": 80}, "hop_length is 80"),
        ("tokenizer.json", {"model": {"type": "Unigram"}}, "not byte-pair encoding"),
    ],
)
def test_another_layout_is_refused(file, change, message):
    path = shutil.copytree(REFERENCE / "tdt", Path("source")) / file
    storage.write_json(path, storage.read_json(path) | change)
    with pytest.raises(kasr.KasrError, match=message):
        kasr.load("source")


def test_an_import_prints_its_task_and_keeps_the_weights():
    assert "task: {name: transducer, predictor: lstm" in cli("import", REFERENCE / "tdt", "--out", "model").stdout
    assert_same_weights(saved_weights("model"), saved_weights(model_folder(REFERENCE / "tdt")))


@pytest.mark.parametrize(("kind", "cased"), [("tdt", True), ("tdt", False), ("ctc", True)])
def test_init_writes_a_recipe_that_keeps_the_tokens_and_the_task(kind, cased):
    texts = ["One two.", "Three, four!", "Five “six”.", "Seven?"]
    cli("init", write_rows(*(texts if cased else map(str.upper, texts))), "--from", REFERENCE / kind, "--out", "r.yaml")
    recipe, source = load_recipe("r.yaml"), Bundle.read(model_folder(REFERENCE / kind))
    assert (recipe.task, recipe.text.name) == (source.objective, "pieces")
    expected = "Five six." if cased and kind == "tdt" else "five six"
    assert kasr.text.normalize(texts[2], recipe.text.normalize) == expected


@pytest.mark.parametrize("kind", ["ctc", "tdt"])
@pytest.mark.slow
def test_fine_tuning_changes_only_what_is_not_frozen_with_or_without_the_cache(kind):
    start, rows = Bundle.read(model_folder(REFERENCE / kind)), write_rows("one two", "three", "four five")
    recipe = {key: getattr(start, key) for key in ("model", "features", "text")} | {
        "task": start.objective.model_dump() | ({"dropout": 0} if kind == "tdt" else {}),
        "data": {"train": rows, "dev": rows},
        "init": {"from": str(REFERENCE / kind), "freeze": ["subsampling", "projection", "block_0"]},
        "train": {"max_steps": 3, "warmup_steps": 0, "tensorboard": None, "devices": 1},
    }
    runs = [kasr.train(recipe, {"data.cache": cache, "model.dropout": 0}, out=cache) for cache in ("none", "memory")]
    before, after = saved_weights(model_folder(REFERENCE / kind)), saved_weights(runs[1].folder / "last")
    changed = {name.split("/")[1] for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {"block_1", *(["head"] if kind == "ctc" else ["encoder_projection", "predictor", "joint"])}
    assert runs[0].metrics[0]["loss"] == pytest.approx(runs[1].metrics[0]["loss"], rel=1e-4)
    assert kasr.load(runs[1]).tokenizer.tokens == kasr.load(REFERENCE / kind).tokenizer.tokens


def test_pieces_need_a_model_that_has_them(recipe, trained):
    with pytest.raises(kasr.KasrError, match="are the tokens of the model that"):
        load_recipe(recipe, {"text": "pieces"})
    with pytest.raises(kasr.KasrError, match="has no pieces to inherit"):
        kasr.build(recipe, {"text": "pieces", "init.from": str(trained.folder)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "format", "int8"),
    [("tdt", "tflite", True), ("ctc", "tflite", False), ("tdt", "onnx", True), ("tdt", "onnx", False)],
)
def test_a_large_model_exports_with_its_matrices_put_in_afterwards(monkeypatch, kind, format, int8):
    monkeypatch.setattr(large_models, "LARGE_MODEL", 0)
    monkeypatch.setattr(large_models, "LARGE_MATRIX", 100)
    folder = kasr.export(REFERENCE / kind, format, int8=int8, out="export")
    export = kasr.load(folder)
    assert not [name for each in export.bundle.signatures.values() for name in each["inputs"] if "matrix" in name]
    error = np.abs(export.frames([CLIP])[0] - EXPECTED[kind]).max()
    assert 1e-3 < error < 1 if int8 else error < 1e-3
    if format == "tflite":
        soundfile.write("clip.wav", CLIP, 16000, "FLOAT")
        assert python(folder / "transcribe.py", "clip.wav").stdout.strip() == export.transcribe("clip.wav").text


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_a_float_export_too_large_for_a_file_is_refused_with_the_remedy(monkeypatch, format):
    monkeypatch.setattr(large_models, "MAX_FILE_BYTES", 40_000)
    assert "Add --int8" in cli("export", REFERENCE / "tdt", f"--{format}", "--out", "export", status=1).stderr
    assert not Path("export").exists()

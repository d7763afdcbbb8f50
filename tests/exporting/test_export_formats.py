"""SavedModel, ONNX, zips, and the options that shape an export."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from support import FROZEN, cli, python, write_recipe

import kasr
from kasr.errors import ExportError, KasrError, UsageError
from kasr.exporting.saved_model_runner import SavedModelRunner
from kasr.recipe import load_recipe
from kasr.testing.synthetic import RATE, speak


def frozen(name):
    return FROZEN / "format-1" / name / "model"


@pytest.mark.parametrize("name", ["conformer-streaming", "wav2letter"])
def test_onnx_runs_in_onnx_runtime(name, tones):
    assert "8 of 8 transcripts" in cli("export", frozen(name), "--onnx", "--data", tones, "--out", "out").stdout
    session = onnxruntime.InferenceSession("out/model.onnx")
    described = next(iter(json.loads(Path("out/kasr.json").read_text())["signatures"].values()))
    assert {each.name for each in session.get_outputs()} == set(described["outputs"])
    if name == "conformer-streaming":
        stream = "s = kasr.load('out').stream(); s.feed(soundfile.read(sys.argv[1])[0]); print(s.finish().text)"
        code = f"import kasr, soundfile, sys; {stream}; print('tensorflow' in sys.modules)"
        assert python("-c", code, tones.with_name("3.wav")).stdout == "cab\nFalse\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tflite", "onnx", "coqui"])
def test_the_empty_band_of_upsampled_audio_does_not_upset_mfccs(name):
    soundfile.write("narrow.wav", soxr.resample(speak("cab"), RATE, 8000), 8000)
    Path("narrow.csv").write_text("narrow.wav,cab\n")
    export = kasr.load(kasr.export(frozen("deepspeech"), name, data="narrow.csv", out="out"))
    assert export.bundle.export["verification"]["max_log_prob_error"] < 2e-4


def test_a_saved_model_runs_in_tensorflow(tones):
    cli("export", frozen("wav2letter"), "--saved-model", "--data", tones, "--out", "out")
    found = tf.saved_model.load("out/saved_model").signatures["transcribe"](samples=speak("ab")[None])["log_probs"]
    np.testing.assert_allclose(found, kasr.load(frozen("wav2letter")).log_probs([speak("ab")]), atol=1e-4)
    assert kasr.evaluate("out", tones).wer == 0


def test_batches_chunks_and_activations(tones):
    keys = ["batch_size=3", "chunk_frames=5", "activations=[layer_3, layer_5]"]
    cli("export", frozen("deepspeech"), "--tflite", *keys, "--data", tones, "--out", "out")
    model, export = kasr.load(frozen("deepspeech")), kasr.load("out")
    clips = [speak(text) for text in ("a", "cab", "bc", "ba")]
    for found, expected in zip(export.log_probs(clips), model.log_probs(clips), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)

    stream = Interpreter("out/model.tflite").get_signature_runner("stream")
    inputs = {name: np.zeros(each["shape"], each["dtype"]) for name, each in stream.get_input_details().items()}
    assert inputs["samples"].shape == (3, 5 * 320)
    inputs["samples"][:], inputs["length"][:], inputs["final"][:] = clips[1][2000:3600], 1600, True
    outputs, head = stream(**inputs), model.network.model.head
    from_activation = tf.nn.log_softmax(head(outputs["activation_layer_5"][:, :4]))
    assert outputs["length"].tolist() == [4] * 3
    np.testing.assert_allclose(from_activation, outputs["log_probs"][:, :4], atol=1e-4)


def test_a_batch_of_whole_clips_and_a_wrong_row_in_it(tones, monkeypatch):
    model, options = kasr.load(frozen("conformer")), {"batch_size": 3, "activations": "block_0", "data": tones}
    assert kasr.evaluate(kasr.export(model, "saved_model", out="out", **options), tones).wer == 0

    def spoiled(self, signature, **inputs):
        outputs = call(self, signature, **inputs)
        outputs["log_probs"] = outputs["log_probs"] + np.array([0, 0, 1])[:, None, None]
        return outputs

    call = SavedModelRunner.call
    monkeypatch.setattr(SavedModelRunner, "call", spoiled)
    with pytest.raises(ExportError, match="output log_probs of transcribe differs"):
        kasr.export(model, "saved_model", out="bad", **options)


def test_a_zip_holds_the_folder_and_the_recipes_card(trained, tmp_path):
    run = shutil.copytree(trained.folder, tmp_path / "run")
    recipe = (run / "recipe.yaml").read_text()
    (run / "recipe.yaml").write_text(recipe.replace("author: null", "author: Ann <b>"))
    assert "Packed as" in cli("export", run, "--tflite", "--zip", "card.version=1.5").stdout
    packed = run / "exports/tflite.zip"
    with zipfile.ZipFile(packed) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {
            path.name: path.read_bytes() for path in (run / "exports/tflite").iterdir()
        }
        assert "- Version: 1.5\n- Author: Ann \\<b\\>\n" in archive.read("README.md").decode()
    assert kasr.load(packed).transcribe(speak("cab", 3), RATE).text == "cab"

    packed.write_text("mine")
    assert "is not an export's zip" in cli("export", run, "--tflite", "--zip", status=2).stderr


@pytest.mark.parametrize(("name", "message"), [("../kasr.json", "points outside"), ("a.txt", "no kasr.json in it")])
def test_a_zip_that_is_no_export_is_refused(name, message):
    with zipfile.ZipFile("x.zip", "w") as archive:
        archive.writestr(name, "{}")
    with pytest.raises(KasrError, match=message):
        kasr.load("x.zip")


@pytest.mark.parametrize(
    ("model", "export", "message"),
    [
        ("deepspeech", {"name": "saved_model", "int8": True}, "only float weights"),
        ("deepspeech", {"name": "tflite", "activations": ["layer3"]}, "Did you mean 'layer_3'"),
        ("wav2letter", {"name": "tflite", "chunk_frames": 4}, "cannot stream"),
        ({"name": "conformer", "chunk_frames": 8}, {"name": "tflite", "chunk_frames": 4}, "chunks of 8 frames"),
        ("conformer", {"name": "coqui"}, "only deepspeech models"),
    ],
)
def test_an_export_that_cannot_work_is_refused_before_training(tmp_path, tones, model, export, message):
    with pytest.raises(UsageError, match=f"export.0: .*{message}"):
        load_recipe(write_recipe(tmp_path / "r.yaml", tones, model=model, export=[export]))

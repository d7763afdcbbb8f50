import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from support import Toy, ToyNetwork, cli, write_recipe

import kasr
from kasr.errors import ExportError
from kasr.exporting import conversion
from kasr.exporting.tflite import Tflite
from kasr.tasks.speech.verification import verify


@pytest.fixture
def run(trained, tmp_path):
    """A copy of the trained run, as deep in the tree as the original, so that it finds its data."""
    return shutil.copytree(trained.folder, tmp_path / "run")


@pytest.fixture(scope="module")
def int8(trained, tmp_path_factory):
    return kasr.export(trained, "tflite", int8=True, out=tmp_path_factory.mktemp("int8"))


def described(folder):
    return json.loads((folder / "kasr.json").read_text())


def corrupted(path, shape, change):
    """The flatbuffer with its one constant of that shape changed."""
    content = bytearray(path.read_bytes())
    model = schema.ModelT.InitFromPackedBuf(content)
    (tensor,) = [
        each
        for each in model.subgraphs[0].tensors
        if each.shape is not None and tuple(each.shape) == shape and model.buffers[each.buffer].data is not None
    ]
    change(model.buffers[tensor.buffer].data.view(np.float32))
    return bytes(content)


def test_the_interface_that_apps_depend_on(trained):
    folder, model = trained.folder / "exports/tflite", kasr.load(trained)
    settings = described(folder)
    assert (settings["sample_rate"], settings["frame_seconds"], settings["blank_id"]) == (16000, 0.04, 4)
    assert settings["signatures"]["transcribe"]["outputs"]["log_probs"] == {"dtype": "float32", "shape": [1, None, 5]}
    assert (folder / "tokens.txt").read_text("utf-8") == "▁\na\nb\nc\n<blank>\n"
    assert "8 of 8 transcripts are the same" in (folder / "README.md").read_text("utf-8")
    flatbuffer = schema.ModelT.InitFromPackedBuf((folder / "model.tflite").read_bytes())
    assert not any(code.customCode for code in flatbuffer.operatorCodes)

    transcribe = Interpreter(str(folder / "model.tflite")).get_signature_runner("transcribe")
    for count in (160, 16000, 116800, 1, 16000):
        samples = np.random.default_rng(count).normal(0, 0.1, (1, count)).astype(np.float32)
        found = transcribe(samples=samples)["log_probs"]
        assert found.shape == (1, -(-count // 640), 5)
        np.testing.assert_allclose(found, model.log_probs(list(samples)), atol=1e-3)


def test_int8_is_smaller_and_as_good(trained, int8, tones):
    saved = described(trained.folder / "exports/tflite")["export"]["bytes"] - described(int8)["export"]["bytes"]
    assert saved > 2 * kasr.load(trained).network.parameters
    assert kasr.evaluate(int8, tones).wer == kasr.evaluate(trained, tones).wer == 0
    flatbuffer = schema.ModelT.InitFromPackedBuf((int8 / "model.tflite").read_bytes())
    filters = [
        each for each in flatbuffer.subgraphs[0].tensors if each.shape is not None and sorted(each.shape) == [16, 257]
    ]
    assert {each.type for each in filters} == {schema.TensorType.FLOAT32}


def test_one_corrupt_weight_fails_the_export_and_leaves_the_earlier_one(run, monkeypatch):
    def nudge(values):
        values[0] += 0.01

    folder = run / "exports/tflite"
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    content = corrupted(folder / "model.tflite", (5, 32), nudge)
    monkeypatch.setattr(conversion, "convert", lambda *_: (content, {}))
    assert "the limit is 0.001" in cli("export", run, "--tflite", status=1).stderr
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_a_much_worse_int8_export_fails_on_real_clips_unless_allowed(run, int8, monkeypatch):
    content = bytearray((int8 / "model.tflite").read_bytes())
    model = schema.ModelT.InitFromPackedBuf(content)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == schema.TensorType.INT8 and (data := model.buffers[tensor.buffer].data) is not None:
            np.random.default_rng(0).shuffle(data)
    monkeypatch.setattr(conversion, "convert", lambda *_: (bytes(content), {}))
    assert "int8 raises the WER on 8 clips from 0.00% to" in cli("export", run, "--tflite", "--int8", status=1).stderr
    assert not (run / "exports/tflite-int8").exists()
    with pytest.raises(ExportError, match="of each frame's probability"):
        kasr.export(shutil.copytree(run / "best", "alone"), int8=True)
    assert "0.00% in Keras" in cli("export", run, "--tflite", "--int8", "--max-wer-increase", 900).stdout


def test_wrong_tokens_fail_a_float_export(trained):
    model, export = kasr.load(trained), kasr.load(trained.folder / "exports/tflite")
    export.tokenizer.tokens[1:3] = ["b", "a"]
    with pytest.raises(ExportError, match="Keras says"):
        verify(model, export, model.own_sets("dev")[0].records, Tflite())


def test_without_real_clips_the_check_is_numerics_only(trained, tmp_path, monkeypatch):
    content = (trained.folder / "exports/tflite/model.tflite").read_bytes()
    monkeypatch.setattr(conversion, "convert", lambda *_: (content, {}))
    shutil.copytree(trained.folder / "best", "alone")
    assert "numerics only" in cli("export", "alone", "--tflite", "--out", "out").stdout
    assert "numerics only" in (tmp_path / "out/README.md").read_text("utf-8")

    cli("export", "alone", "--tflite", "--out", "out")  # An export may replace an export, but nothing else.
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "holds notes.txt" in cli("export", "alone", "--tflite", "--out", "out", status=2).stderr
    assert "is an export already" in cli("export", "out", "--tflite", status=2).stderr


def test_a_model_that_says_nothing_is_checked_for_numerics_only(trained):
    model = kasr.load(trained)
    model.network.model.head.bias.assign([0, 0, 0, 0, 100])
    assert verify(model, model, model.own_sets("dev")[0].records, Tflite())["level"] == "numerics only"


class FlexNetwork(ToyNetwork):
    def __init__(self, options, classes):
        super().__init__(options, classes)
        self.exotic = keras.layers.Lambda(lambda x: tf.math.erfinv(tf.tanh(x) / 2), name="exotic")

    def call(self, x, lengths, training=False):
        return super().call(self.exotic(x), lengths, training=training)


@kasr.register("models", "flex")
class Flex(Toy):
    def build(self, inputs, classes):
        return FlexNetwork(self, classes)


def test_a_layer_that_needs_flex_fails_by_name_and_the_run_stays_whole(tmp_path, tones):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model="flex", export=["tflite"])
    message = cli("train", recipe, f"data.test={tones}", status=1).stderr.splitlines()[-1]
    assert "no built-in operation for Erfinv in model/exotic" in message
    assert json.loads((tmp_path / "runs/r/run.json").read_text())["scores"]["wer"] == kasr.evaluate("runs/r").wer
    assert not list((tmp_path / "runs/r/exports").iterdir())

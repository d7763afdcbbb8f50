"""What an app or a port relies on: the static signature, the reference, and the translator's script."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.interpreter import Interpreter
from support import FROZEN, cli, python

import kasr
from kasr.inference.compiled_model import CompiledRunner
from kasr.inference.runners import LiteRtRunner
from kasr.testing.synthetic import RATE, speak


def as_an_app_would(folder, samples):
    """The loop of docs/devices.md, with nothing of kasr's."""
    fixed = json.loads((folder / "kasr.json").read_text())["signatures"]["fixed"]
    model, size, frames = (
        CompiledModel.from_file(str(folder / "model.tflite")),
        fixed["inputs"]["samples"]["shape"][1],
        [],
    )
    given = {name: model.create_input_buffer_by_name("fixed", name) for name in fixed["inputs"]}
    taken = {name: model.create_output_buffer_by_name("fixed", name) for name in fixed["outputs"]}
    values = {name: np.zeros(each["shape"], each["dtype"]) for name, each in fixed["inputs"].items()}
    for start in range(0, len(samples), size):
        part = samples[start : start + size]
        values |= {"samples": np.pad(part, (0, size - len(part))), "length": np.int32([len(part)])}
        values["final"] = np.int32([start + size >= len(samples)])
        for name, buffer in given.items():
            buffer.write(values[name].ravel())
        model.run_by_name("fixed", given, taken)
        for name, each in fixed["outputs"].items():
            values[name] = taken[name].read(np.prod(each["shape"]), np.dtype(each["dtype"])).reshape(each["shape"])
        frames.append(values["log_probs"][0, : values["length"][0]])
    return np.concatenate(frames)


@pytest.fixture(params=["whole", "streaming"])
def export(request, trained):
    if request.param == "whole":
        return trained.folder / "exports/tflite"
    return kasr.export(FROZEN / "format-1/gru_ctc/model", "tflite", out="export")


def test_an_app_reproduces_the_reference_through_the_static_signature(export):
    settings = json.loads((export / "kasr.json").read_text())
    for side in ("inputs", "outputs"):
        for tensor in settings["signatures"]["fixed"][side].values():
            assert tensor["dtype"] in ("float32", "int32") and None not in tensor["shape"]
    samples = soundfile.read(export / "reference.wav", dtype="float32")[0]
    frames, rows = as_an_app_would(export, samples), json.loads((export / "reference.json").read_text())["frames"]

    def error(found):
        return max(abs(frame[index] - value) for frame, row in zip(found, rows, strict=True) for index, value in row)

    assert (
        error(frames)
        <= settings["export"]["reference_tolerance"]
        < error(as_an_app_would(export, samples[::-1].copy()))
    )
    assert "CompiledModel" in (card := (export / "README.md").read_text()) and "| `fixed` | input | `length`" in card


def test_a_fault_in_the_static_signature_fails_the_export(trained, monkeypatch):
    call = CompiledRunner.call
    monkeypatch.setattr(CompiledRunner, "call", lambda *a, samples, **k: call(*a, samples=samples * 0, **k))
    assert (
        "It was not kept"
        in cli("export", trained.folder, "--tflite", "window_seconds=2", "--out", "x", status=1).stderr
    )
    assert "at most 40 s" in cli("export", trained.folder, "--tflite", "window_seconds=99", status=2).stderr


def test_the_static_signature_ignores_its_padding(trained):
    with contextlib.closing(CompiledRunner(trained.folder / "exports/tflite")) as runner:
        for clip in (speak("abc"), np.resize(speak("abc"), 10 * RATE)):
            padded = np.pad(clip, (0, runner.longest + 99 - len(clip)), constant_values=np.nan)
            found = runner.call("transcribe", samples=padded[None], length=np.int32([len(clip)]))
            expected = kasr.load(trained).frames([clip])[0]
            assert runner.longest == 10 * RATE and found["length"] == len(expected)
            np.testing.assert_allclose(found["log_probs"][0, : len(expected)], expected, atol=1e-3)
        with pytest.raises(kasr.KasrError, match="CompiledModel fails"):
            runner.call("transcribe", samples=padded[None])


def test_the_web_refuses_what_it_cannot_run_before_any_work(trained, monkeypatch):
    assert (
        "web is for ctc models"
        in cli("export", FROZEN / "format-2/transducer/model", "--web", "--out", "x", status=2).stderr
    )
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert "Install Node.js" in cli("export", trained.folder, "--web", "--out", "x", status=1).stderr


@pytest.mark.slow
def test_a_translators_script_gives_greedy_translations():
    model = kasr.load(folder := kasr.export(FROZEN / "format-1/sltunet/model", "tflite", out="export"), beam=1)
    np.save("a.npy", np.random.default_rng(0).normal(size=(20, model.bundle.features["size"])).astype("f"))
    words = [token.removesuffix("@@") for token in model.tokenizer.tokens[3:9]]
    sentences = [" ".join(words), "".join(words).upper() + " ???"]
    expected = [model.translate(Path("a.npy")).text, *(model.translate(each).text for each in sentences)]
    assert python(folder / "translate.py", "a.npy", *sentences).stdout.splitlines() == expected
    assert "missing.npy" in python(folder / "translate.py", "missing.npy", status=1).stderr


def test_the_static_signature_stores_no_table_as_long_as_its_window(trained):
    assert (trained.folder / "exports/tflite/model.tflite").stat().st_size < 2 * 10 * RATE + 50_000


def test_python_leaves_out_the_static_signature_and_computes_the_same_bits(trained):
    folder, samples = trained.folder / "exports/tflite", speak("abc")[None]
    whole = Interpreter(str(folder / "model.tflite")).get_signature_runner("transcribe")
    runner = LiteRtRunner(folder)
    np.testing.assert_equal(runner.call("transcribe", samples=samples), whole(samples=samples))
    assert not runner.inputs("fixed")


def test_litert_can_plan_the_memory_of_attention(trained):
    """The result of a slice, or of anything whose shape is packed, would keep memory of its own."""
    model = schema.ModelT.InitFromPackedBuf((trained.folder / "exports/tflite/model.tflite").read_bytes())
    used = {
        (model.operatorCodes[each.opcodeIndex].builtinCode, len(graph.tensors[each.outputs[0]].shape))
        for graph in model.subgraphs
        for each in graph.operators
    }
    kinds = schema.BuiltinOperator
    assert (kinds.CONCATENATION, 1) in used and not {(kinds.PACK, 1), (kinds.SLICE, 3)} & used

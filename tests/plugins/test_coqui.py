"""Importing Coqui STT's checkpoints, and exporting files for its client."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from support import FROZEN, cli

import kasr
from kasr.testing.synthetic import speak

LSTM = "cudnn_lstm/rnn/multi_rnn_cell/cell_0/cudnn_compatible_lstm_cell"
WIDTH = 12


def write_checkpoint(prefix, classes=5, seed=0, layer_norm=False):
    rng = np.random.default_rng(seed)
    shapes = {f"{LSTM}/kernel": (2 * WIDTH, 4 * WIDTH), f"{LSTM}/bias": (4 * WIDTH,)}
    for number in (1, 2, 3, 5, 6):
        size = classes if number == 6 else WIDTH
        shapes |= {f"layer_{number}/weights": (494 if number == 1 else WIDTH, size), f"layer_{number}/bias": (size,)}
        if layer_norm and number != 6:
            shapes |= {f"layer_{number}/layer_{number}/{name}": (size,) for name in ("gamma", "beta")}
    arrays = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    others = {f"{name}/Adam": np.zeros_like(array) for name, array in arrays.items()} | {"global_step": np.int64(7)}
    saved = arrays | others
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=list(saved), shape_and_slices=[""] * len(saved), tensors=list(saved.values())
    )
    return arrays


def coquis_output(arrays, samples, rate=16000, clip=20):
    """The network from TensorFlow's own operations, the ones that Coqui's graph is made of."""

    def dense(number, x):
        return x @ arrays[f"layer_{number}/weights"] + arrays[f"layer_{number}/bias"]

    def hidden(number, x):
        x, scope = np.clip(dense(number, x), 0, clip), f"layer_{number}/layer_{number}"
        if f"{scope}/gamma" in arrays:
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
            x = x * arrays[f"{scope}/gamma"] + arrays[f"{scope}/beta"]
        return x

    sizes = {"window_size": rate * 32 // 1000, "stride": rate // 50, "magnitude_squared": True}
    spectrogram = tf.raw_ops.AudioSpectrogram(input=samples[:, None], **sizes)
    mfcc = tf.raw_ops.Mfcc(
        spectrogram=spectrogram, sample_rate=rate, upper_frequency_limit=rate / 2, dct_coefficient_count=26
    )[0].numpy()
    padded = np.pad(mfcc, ((9, 9), (0, 0)))
    x = hidden(3, hidden(2, hidden(1, np.stack([padded[at : at + 19].ravel() for at in range(len(mfcc))]))))
    zeros = np.zeros((1, WIDTH), np.float32)
    lstm = tf.raw_ops.BlockLSTM(
        seq_len_max=len(x),
        x=x[:, None],
        w=arrays[f"{LSTM}/kernel"],
        b=arrays[f"{LSTM}/bias"],
        forget_bias=0,
        cell_clip=-1,
        **dict.fromkeys(("cs_prev", "h_prev"), zeros),
        **dict.fromkeys(("wci", "wcf", "wco"), zeros[0]),
    )
    return tf.nn.log_softmax(dense(6, hidden(5, lstm.h[:, 0].numpy()))).numpy()


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "checkpoints"
    folder.mkdir()
    (folder / "alphabet.txt").write_text("# comment\nb\n \n\\#\nü\n", "utf-8")
    return folder


@pytest.mark.parametrize(("rate", "layer_norm"), [(16000, False), (8000, True)])
def test_an_imported_model_equals_tensorflows_mfcc_and_block_lstm(folder, rate, layer_norm):
    best = write_checkpoint("checkpoints/best_dev-5", layer_norm=layer_norm)
    write_checkpoint("checkpoints/train-7", seed=1)
    for pointer, name in {"best_dev_checkpoint": "best_dev-5", "checkpoint": "train-7"}.items():
        (folder / pointer).write_text(f'model_checkpoint_path: "/elsewhere/{name}"\n')
    flags = {"audio_sample_rate": rate, "relu_clip": 6.0, "dropout_rate": 0.2, "dropout_rate2": -1.0}
    (folder / "flags.txt").write_text(json.dumps(flags | {"alphabet_config_path": "/elsewhere/alphabet.txt"}))
    assert "init: {from: model}" in cli("import", folder, "--out", "model").stdout

    model, samples = kasr.load("model"), np.round(speak("abc") * 32768) / 32768
    assert model.tokenizer.tokens == ["b", "▁", "#", "ü", "<blank>"]
    assert (model.sample_rate, model.bundle.model["dropout"], model.bundle.model["dropout_2"]) == (rate, 0.2, None)
    np.testing.assert_allclose(model.log_probs([samples])[0], coquis_output(best, samples, rate, 6), atol=2e-3)
    assert "is left as it is" in cli("import", folder, "--out", "model", status=2).stderr


def test_an_incomplete_checkpoint_gives_an_error_that_names_what_is_missing(folder):
    write_checkpoint("checkpoints/train-1", classes=3)
    assert "has 2 labels, and the alphabet 4" in cli("import", folder, "--out", "m", status=2).stderr
    (folder / "alphabet.txt").unlink()
    assert "Add text.alphabet=FILE" in cli("import", folder, "--out", "m", status=2).stderr
    Path("mine.txt").write_text(" \nA\n")
    assert "no checkpoints/flags.txt" in cli("import", "checkpoints", "text.alphabet=mine.txt", "--out", "m").stderr
    assert kasr.load("m").text.normalize.case == "upper"

    write_checkpoint("checkpoints/train-2", classes=256)
    assert "Name one" in cli("import", folder, "--out", "bytes", status=2).stderr
    cli("import", folder / "train-2", "--out", "bytes")
    assert kasr.load("bytes").tokenizer.encode("é ") == [0xC2, 0xA8, 0x1F]

    next(folder.glob("train-2.data*")).write_bytes(b"short")
    assert "the checkpoint is damaged" in cli("import", folder / "train-2", "--out", "x", status=1).stderr
    assert "is not a Coqui STT checkpoint folder" in cli("import", "mine.txt", "--out", "x", status=2).stderr


@pytest.mark.parametrize("int8", [False, True])
def test_the_export_has_what_the_client_looks_for(tones, int8):
    card = {"author": "Ann/Bo", "name": "tones", "version": 1.5, "description": "Three notes."}
    folder = kasr.export(FROZEN / "format-1/deepspeech/model", "coqui", out="out", data=tones, card=card, int8=int8)
    assert kasr.evaluate(folder, tones).wer == 0

    interpreter = Interpreter("out/model.tflite")
    interpreter.allocate_tensors()
    for each in interpreter.get_input_details():
        interpreter.set_tensor(each["index"], np.zeros(each["shape"], np.float32))
    interpreter.invoke()
    assert {each["name"]: each["shape"].tolist() for each in interpreter.get_input_details()} == {
        "input_node": [1, 16, 5, 13],
        "previous_state_c": [1, 32],
        "previous_state_h": [1, 32],
        "input_samples": [512],
    }
    outputs = {each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()}
    np.testing.assert_allclose(outputs.pop("logits").sum(1), np.ones(16), rtol=1e-5)
    assert [outputs.pop(name).shape for name in ("new_state_c", "new_state_h", "mfccs")] == [
        (1, 32),
        (1, 32),
        (1, 1, 13),
    ]
    alphabet = struct.pack("<H", 4) + b"".join(struct.pack("<HHB", at, 1, byte) for at, byte in enumerate(b" abc"))
    assert {name.removeprefix("metadata_"): value[0] for name, value in outputs.items()} == {
        "version": 6,
        "sample_rate": 16000,
        "feature_win_len": 32,
        "feature_win_step": 20,
        "beam_width": 500,
        "alphabet": alphabet,
    }
    flatbuffer = schema.ModelT.InitFromPackedBuf(Path("out/model.tflite").read_bytes())
    (graph,) = flatbuffer.subgraphs
    producers = {index: operator for operator in graph.operators for index in operator.outputs}
    assert set(graph.outputs) <= producers.keys()
    assert max(code.builtinCode for code in flatbuffer.operatorCodes) <= schema.BuiltinOperator.GELU  # TFLite 2.9
    # XNNPACK in the client must find no operation to take over on the path to the features.
    chain, index = [], next(index for index in graph.outputs if graph.tensors[index].name == b"mfccs")
    while index in producers:
        code, index = flatbuffer.operatorCodes[producers[index].opcodeIndex], producers[index].inputs[0]
        chain.append(code.customCode or code.builtinCode)
    assert chain == [b"Mfcc", b"AudioSpectrogram", schema.BuiltinOperator.GATHER]
    assert any(tensor.type == schema.TensorType.INT8 for tensor in graph.tensors) == int8

    _, front_matter, description = Path("out/Ann-Bo_tones_1.5.md").read_text().split("---\n")
    assert (yaml.safe_load(front_matter)["model_version"], description) == ("1.5", "Three notes.\n")
    assert Path("out/alphabet.txt").read_text() == " \na\nb\nc\n"

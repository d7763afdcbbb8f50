"""Whisper's encoder against transformers.

whisper_reference has a random checkpoint that transformers 5.27 saved. Its expected.npz has a second of the demo's
synthetic speech, and what transformers gives for that, padded to 30 s: the first features, and the output at `frames`
of the random encoder and (every eighth unit) of openai/whisper-tiny.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, assert_same_weights, cli, saved_weights, write_recipe

import kasr
from kasr import testing
from kasr.inference.loading import load_model
from kasr.inference.speech.frames import streamed_frames
from kasr.io import storage
from kasr.nn import get_weights
from kasr.recipe import load_recipe
from kasr.runs import Bundle, model_folder
from kasr.testing.basics import perturb
from kasr.testing.conformance import tiny_job

RANDOM = ROOT / "tests/whisper_reference/random"
EXPECTED = np.load(RANDOM.with_name("expected.npz"))
MODEL = {"name": "whisper", "width": 16, "heads": 2, "blocks": 2}


@pytest.fixture
def source(tmp_path):
    return Path(shutil.copytree(RANDOM, tmp_path / "source"))


@pytest.fixture
def recipe(tmp_path, tones, source):
    return write_recipe(tmp_path / "r.yaml", tones, model=MODEL, features={"bands": 24}, init={"from": str(source)})


def encoded(model):
    network = load_model(model_folder(model)).network
    samples = np.zeros((1, 480_000), np.float32)
    samples[0, :16000] = EXPECTED["samples"] / 32768
    features, lengths = network.front_end(samples, np.array([480_000], np.int32))
    return np.asarray(features[0]), np.asarray(network.model.encode(features, lengths)[0][0])[EXPECTED["frames"]]


def test_the_front_end_and_the_encoder_give_what_transformers_gives():
    features, output = encoded(RANDOM)
    np.testing.assert_allclose(features[:120], EXPECTED["features"], atol=1e-4)
    np.testing.assert_allclose(output, EXPECTED["random"], atol=2e-4)


@pytest.mark.slow
def test_the_published_encoder_gives_what_transformers_gives():
    try:
        output = encoded("hf:openai/whisper-tiny")[1]
    except kasr.KasrError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    np.testing.assert_allclose(output[:, ::8], EXPECTED["tiny"], atol=1e-3)
    assert Bundle.read(model_folder("hf:openai/whisper-tiny")).origin["license"] == "apache-2.0"


@pytest.mark.parametrize("command", ["transcribe", "evaluate", "align", "export"])
def test_a_bare_encoder_says_to_fine_tune(command, tones):
    clip = next(tones.parent.glob("*.wav"))
    arguments = {"transcribe": [clip], "evaluate": [tones], "align": [clip, "ab"], "export": ["--tflite"]}[command]
    assert "no trained CTC head" in (said := cli(command, RANDOM, *arguments, status=2).stderr)
    assert "kasr init DATA --from" in said


def test_an_encoder_saved_without_the_generation_head_is_the_same(source):
    tensors = load_file(source / "model.safetensors")
    save_file({name.removeprefix("model."): x for name, x in tensors.items()}, source / "model.safetensors")
    assert_same_weights(saved_weights(model_folder(source)), saved_weights(model_folder(RANDOM)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation_function": "relu"}, "activation_function is 'relu'"),
        ({"encoder_layers": 3}, "the weights lack 'model.encoder.layers.2"),
        ({"model_type": "hubert"}, "kasr reads .*wav2vec2, whisper"),
    ],
)
def test_another_layout_is_refused(source, change, message):
    storage.write_json(source / "config.json", storage.read_json(source / "config.json") | change)
    with pytest.raises(kasr.KasrError, match=message):
        model_folder(source)


def test_top_blocks_can_be_dropped_and_low_ones_frozen_under_a_new_head(recipe, source, capsys):
    run = kasr.train(recipe, {"model.blocks": 1, "init.freeze": ["subsampling", "block_0/attention"]})
    said, old, new = capsys.readouterr().err, saved_weights(model_folder(source)), saved_weights(run.folder / "last")
    assert "left unused: block_1" in said and "reset, as the source lacks them: head" in said
    assert "matched by symbol" not in said
    still = {name for name in new if np.array_equal(new[name], old[name])}
    assert still == {name for name in new if any(each in name for each in ("subsampling", "positions", "attention"))}


def test_a_new_head_starts_by_favouring_the_blank(recipe):
    np.testing.assert_array_equal(get_weights(kasr.build(recipe).model.network)["model/head/bias"], [0, 0, 0, 0, 4])


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("---\nlanguage: [en]\nlicense: cc-by-4.0\n---\nlicense: other", "cc-by-4.0"),
        ('\ufeff---\r\nlicense: "mit"\r\n---\r\n', "mit"),
        ("---\nlicense:\n- apache-2.0\n- mit\n---\n", "apache-2.0 and mit"),
        ("---\nlicense:\ntags: [audio]\n---\nlicense: mit", None),
        ("---\n{ broken\n---\n", None),
        ("# No header\nlicense: mit", None),
    ],
)
def test_the_licence_comes_from_the_header_of_the_model_card(source, card, licence):
    (source / "README.md").write_bytes(card.encode())
    assert Bundle.read(model_folder(source)).origin == {"source": "source", "license": licence}


@pytest.mark.slow
def test_the_origin_outlives_its_source_and_reaches_the_card_of_a_later_generation(recipe, source, tones):
    (source / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    first = kasr.train(recipe)
    shutil.rmtree(source)
    kasr.train(recipe, {"train.max_steps": 7})
    assert Bundle.read(first.folder / "last").origin == {"source": "source", "license": "cc-by-4.0"}
    changes = {"init.from": first.folder, "data.test": tones, "export": ["tflite"]}
    second = kasr.train(recipe, changes, out="second")
    card = (second.folder / "exports/tflite/README.md").read_text()
    assert "the pretrained source, under the licence cc-by-4.0" in card
    assert f"Test score: WER {second.scores['wer']:.2%}, CER {second.scores['cer']:.2%}" in card
    assert "8 of them are in its training data" in card


def test_a_stream_past_all_the_positions_equals_the_whole_clip_and_repeats_itself(tmp_path):
    model = tiny_job("whisper", tmp_path, {"chunk_frames": 5, "history_chunks": 2}).model.inference_model
    perturb(model.network)
    period = np.random.default_rng(0).normal(0, 0.1, 15 * 640).astype(np.float32)
    clip = np.tile(period, 56)  # 33.6 s
    (streamed,) = streamed_frames(model.runner, [clip])
    np.testing.assert_allclose(streamed, model.log_probs([clip])[0], atol=2e-4)
    np.testing.assert_allclose(streamed[53 * 15 : 54 * 15], streamed[30:45], atol=2e-4)


def test_a_streaming_model_gets_a_front_end_that_streams(recipe):
    assert load_recipe(recipe).features.floor == "peak"
    assert load_recipe(recipe, {"model.chunk_frames": 4}).features.floor == "fixed"
    with pytest.raises(kasr.KasrError, match="cannot wait for the clip's peak"):
        load_recipe(recipe, {"model.chunk_frames": 4, "features.floor": "peak"})


def test_a_recording_of_over_20_seconds_never_goes_through_whole(monkeypatch):
    model, sizes = kasr.load(ROOT / "tests/frozen/format-2/whisper/model"), []
    call = model.runner.call
    monkeypatch.setattr(model.runner, "call", lambda name, **x: sizes.append(x["samples"].size) or call(name, **x))
    model.transcribe(np.random.default_rng(0).normal(0, 0.1, 25 * 16000).astype(np.float32), 16000)
    assert len(sizes) > 1 and max(sizes) <= 20 * 16000
    assert json.loads((model.folder / "kasr.json").read_text())["whole_seconds"] == 20


@pytest.mark.slow
def test_the_streaming_variant_exports(tmp_path):
    testing.run_check("export", "whisper", tmp_path, {"chunk_frames": 4, "blocks": 2, "pool_after": 1})

"""wav2vec2 against transformers, whose checkpoints and outputs are in wav2vec2_reference."""

import http.server
import json
import os
import shutil
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import platformdirs
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from support import ROOT, assert_same_weights, cli, fit, python, saved_weights, stop_at, write_recipe

import kasr
from kasr import testing
from kasr.data.audio import read_audio
from kasr.data.sources import read_source
from kasr.io import storage
from kasr.nn import sum_over_time
from kasr.nn.network import get_weights
from kasr.recipe import choose
from kasr.runs import model_folder
from kasr.runs.hugging_face import HuggingFace
from kasr.tasks.speech.loading import FrozenCache
from kasr.text import read_tokens
from kasr_plugins.wav2vec2 import Wav2Vec2
from kasr_plugins.wav2vec2.fine_tuning import SOURCE

REFERENCE = ROOT / "tests" / "wav2vec2_reference"
#: Each token, and its row in transformers' output.
ROWS = {
    "base": {"▁": 4, "b": 5, "a": 6, "'": 7, "c": 8, "<blank>": 0},
    "large": {"a": 0, "b": 1, "▁": 2, "c": 3, "ü": 4, "<blank>": 6},
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture
def source(tmp_path):
    return Path(shutil.copytree(REFERENCE / "base", tmp_path / "source"))


@pytest.fixture
def hub(monkeypatch):
    """A stand-in for the Hub's client. Returns the list of requests that it receives."""
    requests = []

    def download(name, revision, allow_patterns):
        requests.append((name, revision, allow_patterns))
        if not name.startswith("tiny/"):
            raise OSError("404 Not Found")
        return str(REFERENCE / name.removeprefix("tiny/"))

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return requests


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def read(folder):
    return HuggingFace().read(str(folder), {})


def assert_agrees(model, layout):
    expected = np.load(REFERENCE / layout / "expected.npz")
    assert model.tokenizer.tokens == list(ROWS[layout])
    # Keras runs the three clips as one padded batch; transformers saw each alone.
    for index, found in enumerate(model.log_probs([expected[f"samples_{index}"] for index in range(3)])):
        logits = expected[f"logits_{index}"][:, list(ROWS[layout].values())]
        np.testing.assert_allclose(found, logits - np.log(np.exp(logits).sum(-1, keepdims=True)), atol=5e-5)


@pytest.mark.parametrize("layout", ROWS)
def test_a_transformers_folder_gives_what_transformers_gives(layout):
    assert_agrees(kasr.load(REFERENCE / layout), layout)


def test_the_large_layout_exports_from_the_hub(hub):
    assert "Verified exports/large-tflite/model.tflite" in cli("export", "hf:tiny/large", "--tflite").stdout
    assert_agrees(kasr.load("exports/large-tflite"), "large")


def test_the_large_layout_ignores_padding(tmp_path):
    testing.run_check("padding", "wav2vec2", tmp_path, {"size": "large"})


@given(st.lists(st.tuples(st.integers(1, 10), st.integers(1, 5)), min_size=1, max_size=4), st.integers(1, 3000))
def test_output_length_is_that_of_the_convolutions_in_turn(convolutions, samples):
    kernels, strides = zip(*convolutions, strict=True)
    model = Wav2Vec2(conv_channels=(1,) * len(kernels), conv_kernels=kernels, conv_strides=strides)
    frames = samples
    for kernel, stride in convolutions:
        frames = len(range(0, frames - kernel + 1, stride))
    assert model.output_length(samples) == max(frames, 1)


def test_a_sum_over_a_long_waveform_stays_exact_in_tflite():
    x = np.random.default_rng(0).normal(size=(1, 500_001, 2)).astype(np.float32) ** 2
    function = tf.function(sum_over_time, autograph=False).get_concrete_function(tf.TensorSpec((1, None, 2)))
    content = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
    (found,) = Interpreter(model_content=content).get_signature_runner()(x=x).values()
    np.testing.assert_allclose(found[:, 0], x.sum(1, dtype=np.float64), rtol=3e-6)  # A single plain sum is off by 2e-4.


def test_shards_old_names_and_half_precision_are_read(source):
    expected, tensors = read(source).weights, load_file(source / "model.safetensors")
    (source / "model.safetensors").unlink()
    for new, old in {"original0": "weight_g", "original1": "weight_v"}.items():
        tensors = {name.replace(f"parametrizations.weight.{new}", old): array for name, array in tensors.items()}
    shards = {}
    for index, dtype in enumerate((np.float16, ml_dtypes.bfloat16)):
        part = {name: tensors[name].astype(dtype) for name in sorted(tensors)[index::2]}
        save_file(part, source / f"{index}.safetensors")
        shards |= dict.fromkeys(part, f"{index}.safetensors")
    storage.write_json(source / "model.safetensors.index.json", {"weight_map": shards})
    assert_same_weights(read(source).weights, expected, atol=0.02)


@pytest.mark.parametrize(
    ("vocabulary", "tokenizer", "tokens", "rules"),
    [
        ("<pad> | a A . ,", {}, "▁ a A . ,", ("keep", "keep")),
        ("_ <pad> Ä #", {"word_delimiter_token": "_", "unk_token": {"content": "#"}}, "▁ ä", ("lower", "remove")),
        ("<pad> | t tS", {"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"}, "▁t ▁tS", ("keep", "keep")),
    ],
)
def test_vocabularies_take_kasrs_conventions(source, vocabulary, tokenizer, tokens, rules):
    storage.write_json(source / "vocab.json", {token: row for row, token in enumerate(vocabulary.split())})
    edit(source / "tokenizer_config.json", added_tokens_decoder={}, **tokenizer)
    found = read(source)
    assert found.tokenizer.tokens == [*tokens.split(), "<blank>"]
    assert (found.text.normalize.case, found.text.normalize.punctuation) == rules
    bias = load_file(source / "model.safetensors")["lm_head.bias"]
    assert found.weights["model/head/bias"][-1] == bias[vocabulary.split().index("<pad>")]


def test_the_feature_extractors_settings_are_followed(source):
    settings = {"do_normalize": False, "sampling_rate": 8000}
    storage.write_json(source / "processor_config.json", {"feature_extractor": settings})
    assert read(source).features.model_dump() == {"name": "waveform", "sample_rate": 8000, "normalize": "none"}


def test_a_model_without_a_head_is_imported_for_fine_tuning(source):
    tensors = load_file(source / "model.safetensors")
    bare = {name.removeprefix("wav2vec2."): array for name, array in tensors.items() if "lm_head" not in name}
    save_file(bare, source / "model.safetensors")
    (source / "vocab.json").unlink()
    assert "has no CTC head" in cli("import", source, "--out", "model").stderr
    assert read_tokens(Path("model")) == ["▁", "<blank>"]
    assert "Fine-tune it" in cli("transcribe", "model", "clip.wav", status=2).stderr


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: edit(at / "config.json", model_type="hubert"), "the model_type is 'hubert'"),
        (lambda at: edit(at / "config.json", adapter_attn_dim=16), "adapter_attn_dim is 16"),
        (lambda at: edit(at / "config.json", num_attention_heads=5), "must be a multiple of heads"),
        (lambda at: edit(at / "config.json", num_hidden_layers=3), "lack 'encoder.layers.2"),
        (lambda at: edit(at / "config.json", num_hidden_layers=1), "more blocks than"),
        (lambda at: edit(at / "vocab.json", Z=99), "more tokens than the model's 9"),
        (lambda at: (at / "vocab.json").unlink(), "vocab.json: missing"),
        (lambda at: (at / "config.json").write_text("[]"), "expected a JSON object"),
        (lambda at: (at / "model.safetensors").write_text("version https://git-lfs"), "the file is damaged"),
        (lambda at: (at / "model.safetensors").rename(at / "pytorch_model.bin"), "does not open PyTorch pickles"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(source, damage, message):
    damage(source)
    with pytest.raises(kasr.KasrError, match=message):
        model_folder(source)


def test_the_hub_is_queried_once_for_each_revision(hub):
    first = model_folder("hf:tiny/base")
    assert ["model.safetensors" in files for _, _, files in hub] == [False, True]
    assert (model_folder("hf:tiny/base"), len(hub)) == (first, 2)
    assert model_folder("hf:tiny/base@abc123") != first
    assert hub[-1][:2] == ("tiny/base", "abc123")
    assert "cannot be fetched from the Hugging Face Hub (404" in cli("transcribe", "hf:no/such", "a", status=1).stderr
    assert "expected hf:ORG/NAME" in cli("transcribe", "hf:base", "a", status=2).stderr


def test_a_folder_is_converted_again_when_it_changes(source):
    first = model_folder(source)
    assert model_folder("source") == first
    storage.write_json(source / "vocab.json", {"<pad>": 0, "|": 4, "X": 5})
    assert read_tokens(model_folder(source)) == ["▁", "x", "<blank>"]
    assert not first.exists()


@pytest.fixture
def fine_tuning(tmp_path, tones, source):
    """A recipe with a new alphabet and dropout, and with every layer before the second block frozen."""
    return write_recipe(
        tmp_path / "fine.yaml",
        tones,
        text={"name": "char", "alphabet": "cbax"},
        features={"name": "waveform"},
        model=read(source).model.model_dump(mode="json"),
        init={"from": "source", "freeze": ["feature_encoder", "embedding", "block_0"]},
    )


@pytest.mark.slow
def test_caching_the_frozen_layers_changes_no_result_even_across_a_resume(fine_tuning, source, monkeypatch):
    before = read(source).weights
    plain, _ = fit(fine_tuning)
    expected = get_weights(plain.network)
    changed = {name.split("/")[1] for name in expected if not np.array_equal(expected[name], before[name])}
    assert changed == {"block_1", "head"}
    assert plain.inference_model.tokenizer.tokens == ["▁", "c", "b", "a", "x", "<blank>"]

    computed, compute = [], FrozenCache._compute
    monkeypatch.setattr(FrozenCache, "_compute", lambda *arguments: computed.append(1) or compute(*arguments))
    kasr.build(fine_tuning, {"data.cache": "memory"}, out="run").fit(callbacks=[stop_at(3)])
    assert len(computed) == 1 + 8  # for the shape, and then once for each clip
    shutil.rmtree(source)
    kasr.train(fine_tuning, {"data.cache": "memory"}, out="run")
    assert_same_weights(saved_weights("run/last"), expected, atol=1e-4)


def test_the_disk_cache_depends_only_on_the_frozen_weights(fine_tuning, tmp_path):
    model = kasr.build(fine_tuning, {"data.cache": "disk"}).model
    stages = model.network.model.stages
    for stage, entries in ((stages[-1], 8), (stages[-2], 8), (stages[0], 16)):
        stage.weights[0].assign(stage.weights[0] + 0.1)
        model.loader.prepare()
        assert len(list(tmp_path.glob("cache/features/*/*.npy"))) == entries


def test_a_missing_cache_and_wrong_features_are_explained(fine_tuning, capsys):
    assert kasr.build(fine_tuning, {"data.cache": "memory", "augment": ["speed"]}).model.loader.stage == "samples"
    assert "data.cache" not in capsys.readouterr().err, "No cache can hold what augmentation changes."
    kasr.build(fine_tuning, {"data.cache": "none"})
    assert "The frozen layers run at every step" in capsys.readouterr().err
    assert "features: {name: waveform}" in cli("train", fine_tuning, "features.name=log_mel", status=2).stderr


@pytest.mark.parametrize("section", [{"name": "spec_augment", "frequency_share": 1}, {"name": "frequency_mask"}])
def test_a_frequency_mask_does_not_silence_a_waveform(section):
    mask = choose("augmentations", section, "augment")
    draws = mask.draw(np.random.default_rng(0), 0.0, None)[None].astype(np.float32)
    masked, _ = mask.transform(np.ones((1, 1000, 1), np.float32), np.array([1000], np.int32), draws)
    assert np.mean(masked) > 0.5


@pytest.mark.slow
def test_the_published_model_gives_the_same_transcripts_as_transformers(real_data):
    """benchmarks/wav2vec2.py compares all 50 clips."""
    lines = real_data("librispeech-text/test-other.wav2vec2-base-960h.txt").read_text().lower().splitlines()
    expected = {name: " ".join(words) for name, *words in map(str.split, lines)}
    records = read_source(real_data("LibriSpeech/test-other"), "test").records
    shortest = sorted(records, key=lambda record: len(record.text))[:4]
    try:
        folder = model_folder(SOURCE)
    except kasr.KasrError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    model = kasr.load(folder)
    for record in shortest:
        assert model.transcribe(read_audio(record.audio, 16000), 16000).text == expected[record.audio.path.stem]
    shutil.rmtree(folder)  # pytest keeps its last few temporary folders


@pytest.mark.parametrize("file", ["added_tokens.json", "tokenizer_config.json"])
def test_added_tokens_keep_their_outputs(source, file):
    expected, ids = read(source).tokenizer.tokens, json.loads((source / "vocab.json").read_text())
    last = max(ids, key=ids.get)
    row = ids.pop(last)
    storage.write_json(source / "vocab.json", ids)
    if file == "added_tokens.json":
        storage.write_json(source / file, {last: row, "<s>": 99})
    else:
        edit(source / file, added_tokens_decoder={str(row): {"content": last}})
    assert read(source).tokenizer.tokens == expected


def test_tuned_language_model_weights_survive_an_upgrade(hub, tones, monkeypatch):
    lm = kasr.build_lm(tones, "lm.arpa")
    found = kasr.tune_lm("hf:tiny/base", tones, lm=lm, trials=4, lm_weight=0.123)
    before = model_folder("hf:tiny/base")
    monkeypatch.setattr("kasr.runs.resolving.__version__", "99")
    assert kasr.load("hf:tiny/base", lm=lm).decoder.weights["lm_weight"] == found.lm_weight != 0.5
    assert not before.exists()


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_the_hubs_own_client_against_a_hub_that_fails_once(source, tmp_path, weights):
    (source / "model.safetensors").rename(source / weights)
    files, commit, failures = {path.name: path.read_bytes() for path in source.iterdir()}, "a" * 40, [503]

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            content, status = files.get(path.rpartition("/")[2]), 200
            if "/tree/" in path:
                listing = [
                    {"type": "file", "path": name, "size": len(data), "oid": name} for name, data in files.items()
                ]
                content = json.dumps(listing).encode()
            elif path.startswith("/api/models"):
                content = json.dumps({"id": "a/b", "sha": commit, "siblings": [{"rfilename": name} for name in files]})
                content, status = content.encode(), failures.pop() if failures else 200
            self.send_response(404 if content is None else status)
            headers = {"X-Repo-Commit": commit, "ETag": f'"{hash(content):x}"', "Content-Length": len(content or b"")}
            for name, value in (headers | ({"X-Error-Code": "EntryNotFound"} if content is None else {})).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((content or b"") if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_TOKEN": "dummy",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        code = "import kasr.runs; kasr.runs.model_folder('hf:a/b')"
        result = python("-c", code, env=environment, status=int(weights.endswith(".bin")))
        server.shutdown()
    assert not failures
    assert ("@refs/pr/" if weights.endswith(".bin") else "Converting hf:a/b") in result.stderr

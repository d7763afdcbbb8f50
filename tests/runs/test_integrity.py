"""Nothing of the user's is lost, no damage goes unnoticed, and the library is a good guest in its process."""

import gzip
import json
import os
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from support import FROZEN, assert_same_weights, cli, python, write_recipe

import kasr
from kasr.errors import ExportError
from kasr.exporting.card import with_edits
from kasr.exporting.tflite import Tflite
from kasr.inference import Runner
from kasr.io import storage
from kasr.nn.network import get_weights
from kasr.runs import model_folder
from kasr.runs.bundle import Bundle
from kasr.tasks.speech import standalone, verification
from kasr.testing import write_tones
from kasr.testing.synthetic import RATE, speak

OLD_EXPORT = FROZEN / "format-1/conformer/export"


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tones):
    folder = tmp_path_factory.mktemp("finished")
    return kasr.train(write_recipe(folder / "toy.yaml", tones, export=["tflite"]), out=folder / "run")


@pytest.fixture
def run(finished):
    shutil.copytree(finished.folder, "run")
    shutil.copy(finished.folder.with_name("toy.yaml"), "toy.yaml")
    return Path("run")


@pytest.mark.slow
def test_more_training_and_new_exports_keep_what_the_user_added(run, tones):
    kasr.tune_lm(run, lm=kasr.build_lm(tones, "lm.arpa"), trials=2)
    tuned, export = Bundle.read(run / "best").decode, run / "exports/tflite"
    (run / "best/notes.txt").write_text("mine")
    card = (export / "README.md").read_text()
    (export / "README.md").write_text(card.replace("## Use", "For my village.\n\n## Use"))
    (export / "transcribe.py").write_text("# mine")

    kasr.train(run / "recipe.yaml", {"train.max_steps": 12})
    assert Bundle.read(run / "best").training["step"] == 12
    assert Bundle.read(run / "best").decode == Bundle.read(export).decode == tuned
    assert (run / "best/lm.arpa").exists() and (run / "best/notes.txt").read_text() == "mine"
    before = (export / "kasr.json").read_bytes()
    assert kasr.export(run / "last") == run / "exports/tflite-last" and (export / "kasr.json").read_bytes() == before

    kasr.export(run, card={"author": "Ann"})
    card = (export / "README.md").read_text()
    assert [card.count(part) for part in ("For my village.", "Author: Ann", "Size: ", "lm.arpa")] == [1, 1, 1, 1]
    assert [path.read_text() for path in export.glob("transcribe.*.py")] == ["# mine"]


def test_a_card_keeps_its_edits_and_gets_the_new_figures():
    assert (
        with_edits("# A\nWER 9\nend\n", "# Mine\nWER 9\nend\nmore\n", "# A\nWER 5\nnew\nend\n")
        == "# Mine\nWER 5\nnew\nend\nmore\n"
    )
    assert with_edits("a\nWER 9\n", "a\nWER 9, poor\n", "a\nWER 5\n") == "a\nWER 5\nWER 9, poor\n"


@pytest.mark.slow
def test_two_exports_at_once_leave_a_whole_one():
    command = ("-m", "kasr", "export", OLD_EXPORT.with_name("model"), "--tflite", "--zip", "--out", "out/tflite")
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: python(*command).stdout, range(2))
    assert first.startswith("Verified") and second.startswith("Verified")
    assert sorted(os.listdir("out")) == ["tflite", "tflite.zip"]
    assert kasr.load("out/tflite").transcribe(speak("bac"), RATE).text == "bac"


def test_writers_of_one_folder_take_turns():
    def write(name):
        for _ in range(20):
            with storage.replacing_folder(Path("out")) as draft:
                for part in "ab":
                    (draft / part).write_text(name)
                assert {path.read_text() for path in draft.iterdir()} == {name}

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "xyz"))
    assert (os.listdir(), len({Path("out", part).read_text() for part in "ab"})) == (["out"], 1)


@pytest.mark.parametrize("moment", range(4))
def test_an_interrupted_replacement_leaves_one_of_the_two_whole(monkeypatch, moment):
    storage.write_text(Path("out/file"), "old")
    replace, moments = os.replace, iter(range(99))

    def interrupted(*paths):
        for act in (lambda: None, lambda: replace(*paths)):
            act()
            if next(moments) == moment:
                raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), storage.replacing_folder(Path("out")) as draft:
        (draft / "file").write_text("new")
    assert (os.listdir(), Path("out/file").read_text()) == (["out"], "new" if moment == 3 else "old")


def test_a_folder_comes_back_after_a_kill_between_the_two_moves(run):
    (run / "best").rename(run / ".best.old")
    assert model_folder(run) == run / "best"


def test_an_output_never_replaces_the_users_file(tmp_path):
    manifest = write_tones(tmp_path / "data")
    Path("theirs.arpa").write_text("\\data\\\nngram 1=1\n\n\\1-grams:\n-1\ta\n\n\\end\\\n")
    Path("link").symlink_to(manifest)
    for name in (manifest, "data/0.wav", "link", "theirs.arpa"):
        before = Path(name).read_bytes()
        cli("evaluate", OLD_EXPORT, manifest, "--out", name, status=2)
        cli("lm", "build", manifest, "--out", name, status=2)
        assert Path(name).read_bytes() == before


def test_links_and_pipes_are_written_through(tones):
    Path("link").symlink_to("results.json")
    for _ in range(2):
        cli("evaluate", OLD_EXPORT, tones, "--out", "link")
    assert Path("link").is_symlink() and len(json.loads(Path("results.json").read_text())) == 8
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()), daemon=True)
    reader.start()
    cli("evaluate", OLD_EXPORT, tones, "--out", "pipe")
    reader.join(10)
    assert Path("pipe").is_fifo() and received == [Path("results.json").read_bytes()]


@pytest.mark.slow
def test_threads_share_a_model_and_the_streams_stay_the_callers():
    for text in ("bac", "ca", "ab", "cab"):
        soundfile.write(f"{text}.wav", speak(text), RATE)
    code = """if True:
        import os, sys, kasr
        from concurrent.futures import ThreadPoolExecutor
        os.dup2 = None
        streams, texts = (sys.stdout, sys.stderr), ["bac", "ca", "ab", "cab"] * 50
        with ThreadPoolExecutor(4) as pool:
            model, *_ = pool.map(kasr.load, sys.argv[1:] * 4)
            assert list(pool.map(lambda text: model.transcribe(f"{text}.wav").text, texts)) == texts
        assert streams == (sys.stdout, sys.stderr)
        print("out"), print("err", file=sys.stderr)"""
    for model in (OLD_EXPORT, OLD_EXPORT.with_name("model")):
        result = python("-c", code, model)
        assert (result.stdout, result.stderr.splitlines()[-1]) == ("out\n", "err")


@pytest.mark.parametrize("name", ["exports/tflite/model.tflite", "exports/tflite/tokens.txt", "best/tokens.txt"])
def test_a_damaged_file_is_noticed(run, name):
    path, data = run / name, (run / name).read_bytes()
    tokens = path.with_name("tokens.txt")
    tokens.write_bytes(tokens.read_bytes().replace(b"\n", b"\r\n"))
    soundfile.write("a.wav", speak("a"), RATE)
    cli("transcribe", path.parent, "a.wav")
    path.write_bytes(data.replace(b"a\nb", b"b\na") if "tokens" in name else data[:5000] + bytes(4096) + data[9096:])
    assert f"Damaged: {path}" in cli("transcribe", path.parent, "a.wav", status=1).stderr
    if "exports" in name:
        assert "Damaged" in python(path.with_name("transcribe.py"), "a.wav", status=1).stderr


def test_the_exports_script_reads_a_long_recording_in_flat_memory():
    sentence = np.r_[speak("bac"), np.zeros(RATE)]
    soundfile.write("long.wav", np.tile(sentence, 300), RATE)
    tracemalloc.start()
    sizes = [len(piece) for piece in standalone.segments("long.wav", RATE, 40)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sum(sizes), max(sizes) <= 20 * RATE, peak < 30e6) == (300 * len(sentence), True, True)
    assert (np.cumsum(sizes[:-1]) % len(sentence) >= len(speak("bac"))).all()  # Every cut is in a pause.


def test_an_endless_line_is_refused(tones):
    Path("bomb.gz").write_bytes(gzip.compress(b"a" * 30_000_000))
    for command in (("lm", "build", "bomb.gz", "--out", "o.arpa"), ("evaluate", OLD_EXPORT, tones, "--lm", "bomb.gz")):
        assert "over 10,000,000 characters" in cli(*command, status=1).stderr


def test_output_is_utf_8_whatever_the_locale_and_the_file_names():
    names = ["今天.wav", os.fsdecode(b"caf\xe9.wav")]
    for name in names:
        shutil.copy(OLD_EXPORT.with_name("clip.wav"), name)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = python(
        "-m", "kasr", "transcribe", OLD_EXPORT, *names, "--format", "json", env=environment, encoding="utf-8"
    )
    assert [json.loads(line)["file"] for line in result.stdout.splitlines()] == names
    cli("transcribe", OLD_EXPORT, names[1], "--format", "json", "--out", "texts")


def test_int8_without_real_clips_is_not_called_verified(run):
    shutil.copytree(run / "best", "a/b/alone")
    shown = cli("export", "a/b/alone", "--tflite", "--int8", "--out", "int8").stdout
    assert shown.startswith("Not checked on speech: ") and "Not checked on speech" in Path("int8/README.md").read_text()


def test_only_the_clips_at_fault_are_named(recipe, capsys):
    job = kasr.build(recipe, {"train.batch_size": 8, "train.max_steps": 1})
    read = job.model.loader.read
    job.model.loader.read = lambda audio: read(audio) * (np.inf if audio.name in ("2.wav", "5.wav") else 1)
    job.model.fit(**job.fit_args, verbose=0)
    named = capsys.readouterr().err.partition("The clips at fault: ")[2].partition(".\n")[0]
    assert sorted(named.split(", ")) == ["2.wav", "5.wav"]


class Magnifier(Runner):
    """A stand-in for a deep network: its output moves `gain` times as far as a real one's weights."""

    def __init__(self, network, gain, error=0.0):
        self.network, self.gain, self.error = network, gain, error

    def inputs(self, signature):
        return {"samples": {"shape": [1, None]}} if signature == "transcribe" else None

    def call(self, signature, samples):
        wobble = np.sin(self.gain * self.network.trainable_weights[0].numpy().sum(dtype=np.float64))
        return {"log_probs": np.array([[[-9 + wobble + self.error, -9, -9, -9, 0]]])}


def test_the_float_limit_allows_for_rounding_and_for_no_more():
    def verify(gain, error):
        source, export = kasr.load(OLD_EXPORT.with_name("model")), kasr.load(OLD_EXPORT)
        source.runner, export.runner = Magnifier(source.network, gain), Magnifier(source.network, gain, error)
        before = get_weights(source.network)
        try:
            return verification.verify(source, export, [], Tflite())
        finally:
            assert_same_weights(get_weights(source.network), before)

    assert verify(1e7, 0.003)["max_log_prob_error"] == pytest.approx(0.003)
    for gain, error in ((1, 0.003), (1e7, 0.3)):
        with pytest.raises(ExportError, match="differ from Keras's"):
            verify(gain, error)


def test_the_reference_runs_on_the_cpu(run, monkeypatch):
    places, verify = [], verification.verify
    monkeypatch.setattr(verification, "verify", lambda *given: places.append(tf.identity(1.0).device) or verify(*given))
    with tf.device("/CPU:1"):  # which stands in for a GPU
        kasr.export(run)
    assert places[0].endswith("CPU:0")


@pytest.mark.slow
def test_an_onnx_exports_size_counts_both_its_files():
    folder = kasr.export(FROZEN / "format-1/conformer-streaming/model", "onnx", out="onnx")
    sizes = [path.stat().st_size for path in folder.glob("*.onnx")]
    assert (len(sizes), Bundle.read(folder).export["bytes"]) == (2, sum(sizes))

"""Files from strangers, and files that are far too large."""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf
from support import FROZEN

import kasr
from kasr.callbacks.error_analysis import error_analysis
from kasr.data import Audio
from kasr.decoding.words import Word, subtitles
from kasr.errors import KasrError, UsageError
from kasr.io import storage
from kasr.recipe import load_recipe
from kasr.scoring import Scores, compare

RECIPE = "data: {train: 'demo:train'}\nmodel: conformer\n"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("train:\n  epochs: 1\n  epochs: 2\n", r"r\.yaml:5: .*'epochs' is given twice"),
        ("train:\n  learning_rate: 0,001\n", "decimal point"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)), "100,000 values"),
        ("augment: &a [*a]\n", "100,000 values"),
        ("#" * 1_000_001, "over 1,000,000 characters"),
        ("train: !!python/object/apply:os.mkdir [ran]\n", "not valid YAML"),
        ("decode: {lm: 's3://b/lm.arpa'}\n", "decode.lm: expected a local path"),
    ],
    ids=["twice", "comma", "pyramid", "loop", "size", "code", "url"],
)
def test_a_recipe_is_refused_with_its_cause(more, message):
    Path("r.yaml").write_text(RECIPE + more)
    with pytest.raises(UsageError, match=message):
        load_recipe("r.yaml")
    assert not Path("ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_from_windows_with_an_alias(encoding):
    text = "data:\r\n  train: &own данные\\m.csv\r\n  dev: *own\r\nmodel: conformer\r\n"
    Path("r.yaml").write_bytes(text.encode(encoding))
    assert load_recipe("r.yaml").data.dev == (str(Path("данные/m.csv").absolute()),)


@pytest.mark.parametrize(("section", "key"), [("decode", "lm"), ("decode", "lexicon"), ("text", "alphabet")])
@pytest.mark.parametrize("name", ["../private.txt", "~/private.txt", "/private.txt", "..\\private.txt"])
def test_a_model_cannot_name_a_file_outside_itself(section, key, name):
    marker = shutil.copytree(FROZEN / "format-1/conformer-streaming/model", Path("model")) / "kasr.json"
    values = json.loads(marker.read_text())
    values[section][key] = name
    marker.write_text(json.dumps(values))
    with pytest.raises(KasrError, match=f"{section}.{key} names .* not a file of this folder"):
        kasr.load("model")


def test_weights_come_from_their_own_file_alone():
    storage.write_arrays(Path("private.h5"), {"w": np.ones(4)})
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource("private.h5", "w", (4,))
    for message, write in [
        ("another file", lambda file: file.create_dataset("w", (4,), "u1", external=[("private.h5", 0, 4)])),
        ("another file", lambda file: file.create_virtual_dataset("w", layout)),
        ("50 times its size", lambda file: file.create_dataset("w", (10**6, 10**6), "f4", chunks=(10, 10))),
    ]:
        with h5py.File("w.h5", "w") as file:
            write(file)
        with pytest.raises(KasrError, match=message):
            storage.read_arrays(Path("w.h5"))
    with h5py.File("w.h5", "w") as file:
        file["w"] = h5py.ExternalLink("private.h5", "w")
    assert storage.read_arrays(Path("w.h5")) == {}


def test_a_saved_model_that_writes_a_file_is_refused():
    module, inner = tf.Module(), tf.function(lambda x: (tf.io.write_file("written", "x"), x)[1], autograph=False)
    module.weight = tf.Variable(1.0)
    module.run = tf.function(
        lambda x: tf.cond(x > 0, lambda: inner(x), lambda: x), [tf.TensorSpec(())], autograph=False
    )
    shutil.copytree(FROZEN / "format-1/conformer/export", "export")
    tf.saved_model.save(module, "export/saved_model")
    marker = Path("export/kasr.json")
    marker.write_text(marker.read_text().replace('"format": "tflite"', '"format": "saved_model"'))
    with pytest.raises(KasrError, match="this runs WriteFile"):
        kasr.load("export")


@pytest.mark.parametrize(
    ("names", "message"), [(["../out"], "points outside"), (map(str, range(10_001)), "over 10,000 files")]
)
def test_a_zip_that_is_no_export_is_refused(names, message):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in names:
            archive.writestr(name, "")
    with pytest.raises(KasrError, match=message):
        kasr.load("a.zip")


def test_transcripts_stay_text():
    text = r"<script>x</script> {\an8} -->"
    words = [Word(word, place, place + 1, 1) for place, word in enumerate(text.split())]
    cue = subtitles(words, "srt").split("\n")[2]
    assert cue.replace("\N{WORD JOINER}", "") == text
    assert not any(mark in cue for mark in ("<s", "</", "{\\", "-->"))
    assert "<" not in subtitles(words, "vtt")
    page = error_analysis(Scores([dataclasses.replace(compare(text, text, "heard"), audio=Audio(Path("a.wav")))]), 1)
    assert "<script>" not in page and "&lt;script" in page

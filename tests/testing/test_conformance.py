import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from support import FROZEN, Toy, ToyNetwork

import kasr
from kasr import registry, testing
from kasr.data.clips import Clips
from kasr.io import storage

INSTALLED = [entry.name for entry in registry.entries("models") if entry.owner == "kasr"]


@pytest.mark.parametrize(
    "check", [pytest.param(each, marks=pytest.mark.slow) if each == "export" else each for each in testing.CHECKS]
)
@pytest.mark.parametrize("name", INSTALLED)
def test_every_model_conforms(name, check, tmp_path):
    testing.run_check(check, name, tmp_path)


@pytest.mark.parametrize("check", ["lengths", "padding", "streaming"])
@pytest.mark.parametrize(
    "options",
    [
        {"subsampling": 1, "convolution": False, "chunk_frames": 5, "history_chunks": 0},
        {"subsampling": 6, "kernel": 5, "chunk_frames": 3, "history_chunks": 2, "blocks": 2},
        {"subsampling": 8},
        {"variant": "graphcore"},
        {"subsampling_kind": "separable", "chunk_frames": 2},
    ],
    ids=str,
)
def test_conformer_variants_conform(options, check, tmp_path):
    testing.run_check(check, "conformer", tmp_path, options)


@pytest.mark.parametrize("check", ["lengths", "padding", "streaming"])
@pytest.mark.parametrize(
    "options",
    [
        {"pool_after": None, "chunk_frames": 3, "history_chunks": 1},
        {"pool_after": 1, "chunk_frames": 2, "history_chunks": 2, "blocks": 2},
        {"pool_after": 0, "chunk_frames": 1, "history_chunks": 0},
    ],
    ids=str,
)
def test_whisper_variants_conform(options, check, tmp_path):
    testing.run_check(check, "whisper", tmp_path, options)


class FaultyNetwork(ToyNetwork):
    def __init__(self, options, classes):
        super().__init__(options, classes)
        self.fault = options.fault
        self.extra = {
            "padding": keras.layers.BatchNormalization(name="extra"),
            "stateless": keras.layers.Dropout(0.5),
            "save_and_load": keras.layers.Dense(16),
        }.get(options.fault, keras.layers.Identity())

    def call(self, x, lengths, training=False):
        x = self.extra(x * (self.fault != "learning"), training=training)
        return super().call(x, lengths + (self.fault == "lengths"), training=training)

    def stream(self, x, valid, carry):
        """Forgets that the front end's frames come late, so its stride starts in the wrong place."""
        return self.call(x, keras.ops.full(x.shape[:1], x.shape[1], "int32"))[0], valid[:, ::4]


@kasr.register("models", "faulty")
class Faulty(Toy):
    fault: str

    def chunk_inputs(self, wanted):
        return 16

    def build(self, inputs, classes):
        return FaultyNetwork(self, classes)


MESSAGES = {
    "lengths": "frames promised",
    "padding": "padding changed the logits or a statistic in training",
    "stateless": "two passes with one seed differ",
    "save_and_load": "Give every layer that has weights a name",
    "learning": "the WER on the training clips is still",
    "streaming": "a stream differs from the whole clip",
}


@pytest.mark.parametrize("check", [check for check in testing.CHECKS if check != "export"])
def test_each_check_catches_its_fault(check, tmp_path):
    with pytest.raises(AssertionError, match=MESSAGES[check]):
        testing.run_check(check, "faulty", tmp_path, {"fault": check})


@pytest.mark.parametrize("name", [*INSTALLED, "conformer-streaming", "transducer"])
def test_every_models_frozen_folder_still_loads(name):
    (folder,) = [each for each in FROZEN.glob(f"format-*/{name}") if (each / "model").is_dir()]
    testing.check_frozen(folder)


def test_the_frozen_export_still_loads():
    testing.check_frozen(FROZEN / "format-1/conformer", "export")


@pytest.mark.parametrize("model", ["run", "run/exports/tflite"])
def test_the_frozen_folders_of_format_2_still_load(model):
    testing.check_frozen(FROZEN / "format-2/conformer", model)


def test_the_frozen_run_of_format_2_knows_its_clips_and_resumes(tmp_path):
    shutil.copytree(FROZEN / "format-2/conformer/run", "run")
    testing.write_tones(tmp_path / "tones")
    before = Clips.read(Path("run"))
    run = kasr.train("run/recipe.yaml", {"train.max_steps": 6})
    assert [line["step"] for line in run.metrics if "loss" in line] == [1, 4, 5, 6]
    after = Clips.read(run.folder)
    assert (len(after.train), sorted(after.dev.tolist())) == (6, sorted(before.dev.tolist()))


@pytest.mark.parametrize("path", ["format-1/run", "format-2/conformer/run", "format-2/jax-run"])
def test_a_frozen_checkpoint_gives_each_weight_its_own_moments(tmp_path, path):
    shutil.copytree(FROZEN / path, "run")
    testing.write_tones(tmp_path / "tones")
    stored = storage.read_arrays(Path("run/checkpoints/step-000000004/training.h5"))
    job = kasr.build("run/recipe.yaml")
    job.model.fit(**job.fit_args, callbacks=[kasr.callbacks.Checkpoint("run")], verbose=0)
    assert (job.model.step, int(job.model.optimizer.iterations)) == (4, 4)
    found = {each.name: each.numpy() for each in job.model.optimizer.variables}
    for slot in ("momentum", "velocity"):
        for pack, is_matrix in enumerate((True, False)):
            weights = [each for each in job.model.trainable_weights if (len(each.shape) > 1) == is_matrix]
            names = [f"{each.path.replace('/', '_')}_{slot}" for each in weights]
            keys = names if "jax" in path else [f"pack_{pack}_{slot}"]
            expected = np.concatenate([stored[f"updater/optimizer/{key}"].ravel() for key in keys])
            np.testing.assert_array_equal(np.concatenate([found[name].ravel() for name in names]), expected)
            assert expected.any()


def test_the_frozen_run_still_opens_and_resumes(tmp_path):
    shutil.copytree(FROZEN / "format-1/run", tmp_path / "run")
    testing.write_tones(tmp_path / "tones")
    stored = json.loads((tmp_path / "run/run.json").read_text())["scores"]
    assert kasr.evaluate("run").loss == pytest.approx(stored["loss"], rel=1e-3)
    run = kasr.train("run/recipe.yaml", {"train.max_steps": 6})
    assert [line["step"] for line in run.metrics if "loss" in line] == [1, 4, 5, 6]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("kasr.json", '{"format_version": 99}', "Upgrade kasr"),
        ("kasr.json", "{", "kasr.json: the file is damaged"),
        ("model.weights.h5", "junk", "weights.h5: the file is damaged"),
        ("tokens.txt", "a\n<blank>\n", "expected 5 tokens, found 2"),
    ],
)
def test_a_folder_that_cannot_be_opened_says_why(tmp_path, file, content, message):
    shutil.copytree(FROZEN / "format-1/conformer/model", tmp_path / "model")
    (tmp_path / "model" / file).write_text(content)
    with pytest.raises(kasr.KasrError, match=message):
        kasr.load("model")

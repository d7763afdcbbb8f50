"""JAX makes the updates that TensorFlow does, however its work is divided."""

import json
import os
import shutil

import numpy as np
import pytest
from support import FROZEN, TINY_CONFORMER, assert_same_weights, fit, python, saved_weights, stop_at, write_recipe

import kasr
from kasr.io import storage
from kasr.nn.network import get_weights
from kasr.testing import write_tones

SGD = {"train.optimizer": "sgd", "train.learning_rate": 0.05}
PLAIN = TINY_CONFORMER | {"dropout": 0, "blocks": 2}


def on_tensorflow(*arguments):
    return python("-m", "kasr", *arguments, env=os.environ | {"KERAS_BACKEND": "tensorflow"})


def losses(run):
    return [line["loss"] for line in run.metrics if "loss" in line]


def test_a_run_goes_on_on_the_other_back_end_with_the_same_ten_steps(tmp_path, tones):
    train = {"max_steps": 2, "batch_size": 3, "schedule": "constant", "warmup_steps": 4}
    # Adam would blow up the rounding in a gradient that should be zero, as that of a bias before a softmax is.
    train |= {"learning_rate": 0.003, "epsilon": 1e-4, "log_steps": 1, "eval_steps": 100}
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=PLAIN, augment=["speed", "spec_augment"], train=train)
    kasr.train(recipe, out="first")
    shutil.copytree("first", "second")
    ours = kasr.train(recipe, {"train.max_steps": 12}, out="first")
    assert "Resuming from step 2" in on_tensorflow("train", recipe, "train.max_steps=12", "--out", "second").stderr
    theirs = kasr.runs.Run(tmp_path / "second")
    assert len(losses(ours)) == 12
    assert losses(ours) == pytest.approx(losses(theirs), rel=1e-4)
    assert_same_weights(saved_weights("first/last"), saved_weights("second/last"), atol=1e-4)
    states = (
        storage.read_arrays(tmp_path / each / "checkpoints/step-000000012/training.h5") for each in ("first", "second")
    )
    assert_same_weights(*({k: v for k, v in each.items() if k.startswith("updater")} for each in states), atol=1e-3)
    assert kasr.train(recipe, {"train.max_steps": 13}, out="second").state["step"] == 13


@pytest.mark.parametrize("path", ["format-1/run", "format-2/conformer/run", "format-2/jax-run"])
def test_a_frozen_run_resumes(tmp_path, path, capsys):
    shutil.copytree(FROZEN / path, "run")
    write_tones(tmp_path / "tones")
    job = kasr.build("run/recipe.yaml", {"train.max_steps": 5})
    assert job.fit().state["step"] == 5
    assert "Resuming from step 4" in capsys.readouterr().err
    assert int(job.model.optimizer.iterations) == 5


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    manifest = write_tones(folder, ["a", "abcab", "bc", "cabca", "ab", "c", "bac"])  # batches of 3, 3 and 1
    recipe = write_recipe(folder / "r.yaml", manifest, model=PLAIN, augment=["speed", "spec_augment"])
    return recipe, *fit(recipe, SGD | {"train.max_steps": 3, "train.momentum": 0.9})


@pytest.mark.parametrize(("devices", "parts"), [(2, 1), (2, 2), (4, 2)])
def test_several_devices_make_the_same_updates_as_one(on_one_device, devices, parts):
    recipe, alone, expected = on_one_device
    options = {"train.max_steps": 3, "train.momentum": 0.9, "train.devices": devices, "train.model_parallel": parts}
    model, history = fit(recipe, SGD | options, [evaluate := kasr.callbacks.Evaluate()])
    assert_same_weights(get_weights(model.network), get_weights(alone.network), atol=1e-5)
    assert [logs["loss"] for logs in history] == pytest.approx([logs["loss"] for logs in expected], rel=1e-5)
    assert evaluate.latest.dev.loss == pytest.approx(
        kasr.evaluate(alone.inference_model, recipe.parent / "tones.csv").loss, rel=1e-4
    )
    for variables in (model.network.weights, model.optimizer.variables[2:]):
        held = np.sum([[shard.data.size for shard in each.value.addressable_shards] for each in variables], 0)
        fractions = held / sum(each.value.size for each in variables)
        assert fractions == pytest.approx([1 / parts] * devices, abs=0.03)
    _, batch = model.updater.device_step.place(model.loader.load(0), 0)
    assert len(batch["inputs"].addressable_shards[0].data) * devices // parts == len(batch["inputs"])


def test_accumulating_and_recomputing_change_no_update(tmp_path, tones):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=PLAIN | {"convolution": False})
    whole, _ = fit(recipe, SGD | {"train.batch_size": 8, "train.max_steps": 2})
    options = {"batch_size": 3, "accumulate": 4, "max_steps": 2, "recompute": True, "steps_per_execution": 2}
    parts, _ = fit(recipe, SGD | {f"train.{key}": value for key, value in options.items()})
    assert_same_weights(get_weights(parts.network), get_weights(whole.network), atol=1e-5)


def test_a_stopped_run_resumes_to_the_bit(tmp_path, tones):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER | {"blocks": 2}, augment=["speed"])
    kasr.train(recipe, out="whole")
    kasr.build(recipe, out="broken").fit([stop_at(4)])
    kasr.train(recipe, out="broken")
    assert_same_weights(saved_weights("broken/last"), saved_weights("whole/last"))


def test_the_command_trains_without_tensorflow_and_a_second_process_exports(tmp_path, tones):
    train = {"max_steps": 100, "batch_size": 8, "learning_rate": 0.01, "warmup_steps": 10, "eval_steps": 50}
    data = dict.fromkeys(("train", "dev", "test"), str(tones))
    recipe = write_recipe(tmp_path / "r.yaml", tones, data=data, model=TINY_CONFORMER, train=train, export=["tflite"])
    code = "import kasr, sys; kasr.train(sys.argv[1], out='run'); print('tensorflow' in sys.modules)"
    variables = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    assert python("-c", code, recipe, env=variables).stdout == "False\n"
    verification = json.loads((tmp_path / "run/exports/tflite/kasr.json").read_text())["export"]["verification"]
    assert (verification["level"], verification["export_wer"]) == ("transcripts", 0)
    assert kasr.evaluate("run/exports/tflite", tones).wer == 0
    assert list((tmp_path / "run/tensorboard").iterdir())
    assert list(storage.cache_folder("xla").glob("*differentiated*"))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    with pytest.raises(kasr.errors.UsageError, match=r"notes\.txt"):
        kasr.export("run", out="mine")

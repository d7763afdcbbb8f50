"""What a back end cannot do is refused before Keras is imported or any data is read."""

import importlib.util
import json

import pytest
from support import TINY_CONFORMER, cli, write_recipe

WORKERS = json.dumps({"cluster": {"worker": ["localhost:1", "localhost:2"]}, "task": {"type": "worker", "index": 0}})


@pytest.mark.parametrize(
    ("variables", "sections", "message"),
    [
        ({"KERAS_BACKEND": "torch"}, {}, "Set it to tensorflow or jax"),
        ({}, {"train": {"model_parallel": 2}}, "only JAX splits a model"),
        ({"KERAS_BACKEND": "jax", "TF_CONFIG": WORKERS}, {}, "only TensorFlow trains on several machines"),
        ({"KERAS_BACKEND": "jax"}, {"augment": ["speed", "trim"]}, "augment.1: trim does not run on jax"),
        ({"KERAS_BACKEND": "jax"}, {"model": "smkd", "features": "video"}, "model: smkd does not run on jax"),
        ({"KERAS_BACKEND": "jax"}, {"export": ["tflite"]}, "cannot see 'toy', which kasr.register added"),
    ],
)
def test_refusals(tmp_path, monkeypatch, variables, sections, message):
    recipe = write_recipe(tmp_path / "r.yaml", tmp_path / "missing.csv", **sections)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in cli("train", recipe, status=2).stderr
    assert not (tmp_path / "runs").exists()


def test_an_export_from_jax_needs_tensorflow(tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path / "r.yaml", tmp_path / "missing.csv", model=TINY_CONFORMER, export=["tflite"])
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "tensorflow")
    assert "Train with export=[], and export where it is" in cli("train", recipe, status=2).stderr


def test_a_q_network_needs_tensorflow(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert "only on TensorFlow" in cli("agent", "train", "lake_aqn", status=2).stderr

"""What the checks of every kind of model share."""

import unittest
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import kasr
from kasr import registry
from kasr.errors import KasrError
from kasr.inference.loading import load_model
from kasr.io import storage
from kasr.nn import Network, get_weights, set_weights
from kasr.recipe import yaml12
from kasr.tasks.model_folder import save_model
from kasr.testing.synthetic import write_gestures, write_tones
from kasr.training.job import Job

LEARNING_STEPS = 150
TOLERANCE = 1e-4
#: A recipe's `task` section, or just its name. None is the model's own task.
Task = str | Mapping[str, Any] | None


class NotApplicable(unittest.SkipTest):
    """The check has nothing to test in this model. pytest and unittest report that as a skip."""


def tiny_job(
    name: str,
    folder: Path,
    options: Mapping[str, Any] | None = None,
    features: Mapping[str, Any] | None = None,
    task: Task = None,
) -> Job:
    """A job for the model's tiny version, on tones or gestures."""
    plugin = registry.load("models", name)
    takes = plugin.takes
    path = write_tones(folder / "tones") if takes == "audio" else write_gestures(folder / "gestures", takes)
    manifest = path.relative_to(folder).as_posix()
    recipe = {
        "data": {"train": manifest, "dev": manifest, "cache": "memory"},
        "features": {**({} if "name" in (features or {}) else plugin.tiny_features), **(features or {})},
        "model": {"name": name, **plugin.tiny, **(options or {})},
        "task": task,
        "train": {
            "max_steps": LEARNING_STEPS * (3 if takes == "features" else 1),  # Attention is slower to learn.
            "batch_size": 8,
            "learning_rate": 0.01,
            "warmup_steps": 10,
            "devices": 1,
        },
    }
    storage.write_text(folder / "recipe.yaml", yaml12.dump(recipe))
    return kasr.build(folder / "recipe.yaml", out=folder / "run")


def perturb(network: Network) -> None:
    """Moves every weight off its initial value, since zero biases and unit scales hide mistakes."""
    rng = np.random.default_rng(0)
    weights = get_weights(network).items()
    set_weights(network, {name: value + rng.uniform(-0.05, 0.05, value.shape) for name, value in weights})


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def close(found: Any, expected: Any, message: str) -> None:
    np.testing.assert_allclose(found, expected, atol=TOLERANCE, rtol=TOLERANCE, equal_nan=False, err_msg=message)


def require_unchanged(network: Network, before: storage.Arrays) -> None:
    for name, weight in get_weights(network).items():
        require(np.array_equal(weight, before[name]), f"the pass changed {name}; use kasr.nn.MaskedBatchNorm")


def reloaded(model: Any, folder: Path) -> Any:
    """Perturbs the model's weights, saves it and opens it again."""
    perturb(model.network)
    save_model(folder / "model", model, get_weights(model.network))
    try:
        return load_model(folder / "model")
    except KasrError as error:
        raise AssertionError(f"{error} Give every layer that has weights a name=.") from error


def exported(job: Job, folder: Path, **decode: Any) -> None:
    try:
        kasr.export(reloaded(job.model.inference_model, folder), "tflite", data=job.recipe.data.dev, **decode)
    except KasrError as error:
        raise AssertionError(str(error)) from error

"""Model folders: `kasr.json`, the weights, and the tokenizer's files."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import keras

from kasr import registry, storage
from kasr.bundle import WEIGHTS, Bundle
from kasr.errors import UsageError
from kasr.inference.loaded import Loaded, load_tokenizer
from kasr.nn import collector
from kasr.nn.weights import set_weights
from kasr.tasks.task import task_of
from kasr.text import Tokenizer


def new_model(bundle: Bundle, tokenizer: Tokenizer, folder: Path | None = None, precision: str = "float32") -> Any:
    """A `Loaded` around a new network, with random weights until others are set."""
    task, previous = task_of(bundle.task), keras.config.dtype_policy()
    options = bundle.options("models", "model"), bundle.options("features", "features")
    keras.config.set_dtype_policy(precision)
    try:
        with collector.paused():
            network = task.build(*options, len(tokenizer.tokens))
    finally:
        keras.config.set_dtype_policy(previous)
    # As papers count them: frozen or not, and without stored statistics.
    network.parameters = sum(math.prod(weight.shape) for weight in network.trainable_weights)
    model = task.open(bundle, tokenizer, task.runner(network), folder)
    model.network = network
    return model


def load_model(folder: Path) -> Any:
    bundle = Bundle.read(folder)
    if bundle.task in registry.names("commands") and bundle.task not in registry.names("tasks"):
        raise UsageError(f"{folder}: this is a model for `kasr {bundle.task}`. See `kasr {bundle.task} --help`.")
    model = new_model(bundle, load_tokenizer(folder, bundle), folder)
    set_weights(model.network, storage.read_arrays(folder / WEIGHTS), folder / WEIGHTS)
    return model


def write_model(folder: Path, model: Loaded, weights: storage.Arrays, **training: Any) -> None:
    """Fills an empty folder. `training` says where in a run the weights come from."""
    storage.write_arrays(folder / WEIGHTS, weights)
    dataclasses.replace(model.store(folder), training=training).write(folder)


def save_model(folder: Path, model: Loaded, weights: storage.Arrays, **training: Any) -> None:
    """Writes a model folder, or replaces the one that is there."""
    with storage.replacing_folder(folder) as draft:
        write_model(draft, model, weights, **training)

"""Model folders: `kasr.json`, the weights, and the tokenizer's files."""

import dataclasses
import functools
import math
import re
import shutil
from pathlib import Path
from typing import Any

from kasr.nn import backend  # isort: skip
import keras

from kasr import integrity, registry, storage
from kasr.bundle import WEIGHTS, Bundle
from kasr.errors import UsageError
from kasr.inference.loaded import Loaded, load_tokenizer
from kasr.nn import collector
from kasr.nn.weights import borrowed_weights, set_weights
from kasr.recipe import backends
from kasr.tasks import probes
from kasr.tasks.task import task_of
from kasr.text import Tokenizer

#: What an earlier model in the same folder may have had.
_OWN_FILES = re.compile(r"embedder|codes\.txt|sentencepiece\.model|\..*\.partial")


def new_model(bundle: Bundle, tokenizer: Tokenizer, folder: Path | None = None, precision: str = "float32") -> Any:
    """A `Loaded` around a new network, with random weights until others are set."""
    task = task_of(bundle.task)
    options = bundle.options("models", "model"), bundle.options("features", "features")
    backends.require_runs(options[0], "model")
    with backend.BUILDING, collector.paused():
        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(precision)
        try:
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
    integrity.require_intact(folder, bundle)
    tokenizer, weights = load_tokenizer(folder, bundle), storage.read_arrays(folder / WEIGHTS)
    model = new_model(bundle, tokenizer, folder)  # Training may replace the folder in the seconds that this takes.
    set_weights(model.network, weights, folder / WEIGHTS)
    probes.require_same(model, bundle.probe, folder)
    return model


def write_model(folder: Path, model: Loaded, weights: storage.Arrays, **training: Any) -> None:
    """Fills an empty folder. `training` says where in a run the weights come from."""
    storage.write_arrays(folder / WEIGHTS, weights)
    with borrowed_weights(model.network, weights):
        probe = probes.take(model)
    bundle = model.store(folder)
    dataclasses.replace(bundle, training=training, probe=probe, checksums=integrity.checksums(folder)).write(folder)


def save_model(folder: Path, model: Loaded, weights: storage.Arrays, **training: Any) -> None:
    """Writes a model folder, or replaces the one that is there. Its tuned language model and the user's files stay."""
    with storage.replacing_folder(folder) as draft:
        write_model(draft, model.tuned_as(folder), weights, **training)
        for path in folder.glob("*"):
            if not (draft / path.name).exists() and not _OWN_FILES.fullmatch(path.name):
                copy: Any = functools.partial(shutil.copytree, symlinks=True) if path.is_dir() else shutil.copy2
                copy(path, draft / path.name)

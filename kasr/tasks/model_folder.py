"""Model folders: `kasr.json`, the weights, and the tokenizer's files."""

import dataclasses
from pathlib import Path
from typing import Any

import keras

from kasr import registry, storage
from kasr.bundle import WEIGHTS, Bundle
from kasr.inference.recognizer import Recognizer, load_tokenizer
from kasr.nn.weights import set_weights
from kasr.tasks.task import Task
from kasr.text import Tokenizer


class KerasRecognizer(Recognizer):
    """A recogniser around a new network, with random weights until others are set."""

    def __init__(
        self, bundle: Bundle, tokenizer: Tokenizer, folder: Path | None = None, precision: str = "float32"
    ) -> None:
        self.task: Task = registry.load("tasks", bundle.task)()
        model, features = bundle.options("models", "model"), bundle.options("features", "features")
        previous = keras.config.dtype_policy()
        keras.config.set_dtype_policy(precision)
        try:
            self.network = self.task.build(model, features, len(tokenizer.tokens))
        finally:
            keras.config.set_dtype_policy(previous)
        super().__init__(bundle, tokenizer, self.task.runner(self.network), folder)


def load_model(folder: Path) -> KerasRecognizer:
    bundle = Bundle.read(folder)
    model = KerasRecognizer(bundle, load_tokenizer(folder, bundle), folder)
    set_weights(model.network, storage.read_arrays(folder / WEIGHTS), folder / WEIGHTS)
    return model


def write_model(folder: Path, model: Recognizer, weights: storage.Arrays, **training: Any) -> None:
    """Fills an empty folder. `training` says where in a run the weights come from."""
    storage.write_arrays(folder / WEIGHTS, weights)
    model.tokenizer.save(folder)
    dataclasses.replace(model.bundle, decode=model.decoder.save(folder), training=training).write(folder)


def save_model(folder: Path, model: Recognizer, weights: storage.Arrays, **training: Any) -> None:
    """Writes a model folder, or replaces the one that is there."""
    with storage.replacing_folder(folder) as draft:
        write_model(draft, model, weights, **training)

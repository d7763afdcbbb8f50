"""The output of a network's frozen lower layers, computed once for each training clip."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kasr import console, registry
from kasr.contracts import Tensor
from kasr.data.audio import read_audio
from kasr.data.cache import ClipCache
from kasr.data.loader import pad_rows
from kasr.data.preparation import Example
from kasr.data.records import Audio
from kasr.recipe import Recipe


class FrozenCache:
    """A function from a clip to what `network` takes at the stage `frozen`. Its model is a `kasr.nn.Stack`."""

    def __init__(self, recipe: Recipe, network: Any, folder: Path | None) -> None:
        self._recipe, self._network, self._folder = recipe, network, folder
        depth = network.cached_stages = network.model.frozen

        def run(samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            x, lengths = network.model(*network.front_end(samples, lengths), stop=depth)
            return tf.cast(x, tf.float32), lengths

        inputs = [tf.TensorSpec((1, None), tf.float32), tf.TensorSpec((1,), tf.int32)]
        self._run = tf.function(run, input_signature=inputs, autograph=False)
        self._settings = ""
        self._read: Any = self._compute

    def __call__(self, audio: Audio) -> np.ndarray:
        return self._read(audio)

    def fill(self, examples: Sequence[Example]) -> None:
        """Runs as `fit` begins, since a checkpoint or the user may set the weights until then."""
        if (settings := self._describe()) != self._settings:
            self._settings, self._read = settings, ClipCache(self._compute, settings, self._folder)
        seconds = sum(example.record.seconds for example in examples)
        first = examples[0].record
        size = console.format_size(self(first.audio).nbytes / first.seconds * seconds)
        place = f"in {self._folder}" if self._folder else "in memory"
        console.say(f"Caching the output of the frozen layers: about {size} {place}.")
        done = 0.0
        with console.progress("Caching", seconds) as update:
            for example in examples:
                self(example.record.audio)
                update(done := done + example.record.seconds)

    def _compute(self, audio: Audio) -> np.ndarray:
        x, lengths = self._run(*pad_rows([read_audio(audio, self._recipe.features.sample_rate)]))
        return x.numpy()[0, : int(lengths[0])].copy()

    def _describe(self) -> str:
        """Everything that the output depends on, and nothing else, so that other runs can share it."""
        recipe, network, digest = self._recipe, self._network, hashlib.sha256()
        for layer in (network.front_end, *network.model.stages[: network.cached_stages]):
            for weight in layer.weights:
                digest.update(weight.numpy().tobytes())
        plugins = (("features", recipe.features), ("models", recipe.model))
        options = [
            (registry.find(kind, each.name).version, each.model_dump_json(exclude={"dropout"}))
            for kind, each in plugins
        ]
        return f"frozen {network.cached_stages} {recipe.train.precision} {options} {digest.hexdigest()}"

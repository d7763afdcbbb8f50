"""The output of a network's frozen lower layers, computed once for each training clip."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from kasr import registry
from kasr.contracts import Tensor
from kasr.data import Audio, ClipCache, pad_rows, read_audio
from kasr.data.preparation import Example
from kasr.io import console
from kasr.nn import Network, backend
from kasr.nn.signatures import pad_to_bucket
from kasr.recipe import Recipe
from kasr.tasks.ctc.network import CLIPS, MIN_BUCKET


class FrozenCache:
    """A function from a clip to what `network` takes at the stage `frozen`. Its model is a `kasr.nn.Stack`."""

    def __init__(self, recipe: Recipe, network: Network, folder: Path | None) -> None:
        self._recipe, self._network, self._folder = recipe, network, folder
        network.cached_stages = network.model.frozen
        self._layers = [network.front_end, *network.model.stages[: network.cached_stages]]
        self._run = self._compiled()
        self._settings = ""
        self._read: Any = self._compute

    def __call__(self, audio: Audio) -> np.ndarray:
        return self._read(audio)

    def fill(self, examples: Sequence[Example]) -> None:
        """Runs as `fit` begins, since a checkpoint or the user may set the weights until then."""
        if (settings := self._describe()) != self._settings:
            self._run = self._compiled()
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
        samples, lengths = pad_rows([read_audio(audio, self._recipe.features.sample_rate)])
        x, (length,) = self._run(pad_to_bucket(samples, {1: MIN_BUCKET}), lengths)
        return x[0, :length].copy()

    def _compiled(self) -> Callable[..., Any]:
        network = self._network

        def run(samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            x, lengths = network.model(*network.front_end(samples, lengths), stop=network.cached_stages)
            return ops.cast(x, "float32"), lengths

        return backend.compiled(run, CLIPS, self._layers, frozen=True)

    def _describe(self) -> str:
        """The cache key: all that the output depends on, and nothing else, so that other runs can share it."""
        recipe, network, digest = self._recipe, self._network, hashlib.sha256()
        for layer in self._layers:
            for weight in layer.weights:
                digest.update(weight.numpy().tobytes())
        plugins = (("features", recipe.features), ("models", recipe.model))
        options = [
            (registry.find(kind, each.name).version, each.model_dump_json(exclude={"dropout"}))
            for kind, each in plugins
        ]
        return f"frozen {network.cached_stages} {recipe.train.precision} {options} {digest.hexdigest()}"

"""The loader of speech, with the cache and the feature statistics that need the network."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from kasr import registry
from kasr.contracts import STAGES, Stage, Tensor, TensorAugmentation
from kasr.data import Audio, ClipCache, cache_folder, pad_rows, read_audio
from kasr.data.loader import Loader
from kasr.data.preparation import Example
from kasr.io import console
from kasr.nn import FrontEnd, Network, Stack, backend
from kasr.nn.front_end import STATISTICS_SECONDS
from kasr.nn.signatures import pad_to_bucket
from kasr.recipe import Recipe
from kasr.tasks.speech.network import CLIPS, MIN_BUCKET


def stage_reader(recipe: Recipe, front_end: FrontEnd, stage: Stage) -> Callable[[Audio], np.ndarray]:
    """A function from a clip to its values at `stage`."""
    rate = recipe.features.sample_rate
    if stage == "samples":
        return lambda audio: read_audio(audio, rate)

    def run(samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return front_end(samples, lengths, stop=stage)

    compiled = backend.compiled(run, CLIPS, [front_end], frozen=True)

    def read(audio: Audio) -> np.ndarray:
        samples = read_audio(audio, rate)
        x, (length,) = compiled(pad_to_bucket(samples[None], {1: MIN_BUCKET}), np.array([len(samples)], np.int32))
        return x[0, :length].copy()

    return read


def make_loader(recipe: Recipe, examples: Sequence[Example], network: Network) -> Loader:
    data, front_end = recipe.data, network.front_end
    folder = cache_folder(data)
    if isinstance(network.model, Stack) and network.model.frozen and not recipe.augment:
        if data.cache != "none":
            frozen = FrozenCache(recipe, network, folder)
            return Loader(recipe, examples, frozen, "frozen", lambda: frozen.fill(examples))
        console.say("The frozen layers run at every step. With data.cache they would run once.")
    if data.cache == "none":
        return Loader(recipe, examples, stage_reader(recipe, front_end, "samples"), "samples")

    # The cache holds the last stage before anything random. Normalising depends on the run, so it follows.
    augmented = [each.stage if isinstance(each, TensorAugmentation) else "samples" for each in recipe.augment]
    stage = min([*augmented, "features"], key=STAGES.index)
    settings = f"{stage} {recipe.features.sample_rate}"
    if stage != "samples":
        version = registry.find("features", recipe.features.name).version
        settings += f" {version} {recipe.features.model_dump_json(exclude={'normalize'})}"
    cache = ClipCache(stage_reader(recipe, front_end, stage), settings, folder)
    if stage != "samples":  # Running the front end from the pipeline's threads would compete with the step.
        with console.progress("Caching features", len(examples), log=False) as update:
            for done, example in enumerate(examples):
                cache(example.record.audio)
                update(done)
    return Loader(recipe, examples, cache, stage)


def adapt_normalizer(recipe: Recipe, examples: Sequence[Example], front_end: FrontEnd) -> None:
    """Measures the global feature statistics on a fixed sample of up to an hour of the training data."""
    order = np.random.default_rng(0).permutation(len(examples))
    seconds = np.cumsum([examples[index].record.seconds for index in order])
    sample = order[: np.searchsorted(seconds, STATISTICS_SECONDS) + 1]
    read = stage_reader(recipe, front_end, "features")
    front_end.normalizer.adapt(read(examples[index].record.audio) for index in sample)


class FrozenCache:
    """A function from a clip to what `network` takes at the stage `frozen`. Its model is a `kasr.nn.Stack`."""

    def __init__(self, recipe: Recipe, network: Network, folder: Path | None) -> None:
        self._recipe, self._network, self._folder = recipe, network, folder
        network.cached_stages = network.model.frozen
        self._layers = [network.front_end, *network.model.in_order()[: network.cached_stages]]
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

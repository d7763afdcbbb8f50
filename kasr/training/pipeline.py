"""The loader, its cache, and the `tf.data` pipeline around them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import platformdirs
import tensorflow as tf

from kasr import console, registry
from kasr.contracts import STAGES, Stage, Tensor, TensorAugmentation
from kasr.data.audio import read_audio
from kasr.data.cache import ClipCache
from kasr.data.loader import Loader
from kasr.data.preparation import Example
from kasr.data.records import Audio
from kasr.errors import KasrError
from kasr.nn import Stack
from kasr.recipe import Recipe
from kasr.training.frozen_cache import FrozenCache

PARALLEL_LOADS = 8
STATISTICS_SECONDS = 3600


def stage_reader(recipe: Recipe, front_end: Any, stage: Stage) -> Callable[[Audio], np.ndarray]:
    """A function from a clip to its values at `stage`."""
    rate = recipe.features.sample_rate
    if stage == "samples":
        return lambda audio: read_audio(audio, rate)

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.float32)], autograph=False)
    def run(samples: Tensor) -> Tensor:
        return front_end(samples[None], tf.shape(samples), stop=stage)[0][0]

    return lambda audio: run(read_audio(audio, rate)).numpy()


def make_loader(recipe: Recipe, examples: list[Example], network: Any) -> Loader:
    data, front_end = recipe.data, network.front_end
    folder = (data.cache_dir or platformdirs.user_cache_path("kasr") / "features") if data.cache == "disk" else None
    if isinstance(network.model, Stack) and network.model.frozen:
        if data.cache != "none" and not recipe.augment:
            return Loader(recipe, examples, FrozenCache(recipe, network, folder), "frozen")
        console.say("The frozen layers run at every step. With data.cache and no augmentation they would run once.")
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


def adapt_normalizer(recipe: Recipe, examples: list[Example], front_end: Any) -> None:
    """Measures the global feature statistics on a fixed sample of up to an hour of the training data."""
    order = np.random.default_rng(0).permutation(len(examples))
    seconds = np.cumsum([examples[index].record.seconds for index in order])
    sample = order[: np.searchsorted(seconds, STATISTICS_SECONDS) + 1]
    read = stage_reader(recipe, front_end, "features")
    front_end.normalizer.adapt(read(examples[index].record.audio) for index in sample)


class Pipeline:
    """`dataset` is endless. Each new iterator starts at the step that `position` gives at that moment."""

    def __init__(self, loader: Loader, replicas: int, position: Callable[[], int]) -> None:
        self._loader, self._position = loader, position
        self._replicas, self._parts = replicas, loader.recipe.train.accumulate
        self._specs = {
            "inputs": tf.TensorSpec((None, None, *loader.frame_shape), tf.float32),
            "lengths": tf.TensorSpec((None,), tf.int32),
            "labels": tf.TensorSpec((None, None), tf.int32),
            "label_lengths": tf.TensorSpec((None,), tf.int32),
            "draws": tf.TensorSpec((None, sum(loader.draw_counts.values())), tf.float32),
            "seconds": tf.TensorSpec((None,), tf.float32),
        }
        #: TensorFlow turns an exception in the loader into a traceback in text, so the real one is kept here.
        self.error: KasrError | None = None
        self.dataset = self._shares()

    def prepare(self) -> None:
        """Computes what depends on the weights that `fit` starts from."""
        if isinstance(self._loader.read, FrozenCache):
            self._loader.read.fill(self._loader.examples)

    def _shares(self) -> Any:
        """One element for each replica of each batch, in turn."""

        def first() -> np.int64:
            return np.int64(self._position() * self._parts * self._replicas)

        def indices(_: Tensor) -> Any:
            return tf.data.Dataset.range(tf.reshape(tf.numpy_function(first, [], tf.int64), ()), 2**62)

        def load(index: Tensor) -> dict[str, Tensor]:
            arrays = tf.numpy_function(self._load, [index], [spec.dtype for spec in self._specs.values()])
            pairs = zip(self._specs.items(), arrays, strict=True)
            return {name: tf.ensure_shape(array, spec.shape) for (name, spec), array in pairs}

        plain = tf.autograph.experimental.do_not_convert
        shares = tf.data.Dataset.range(1).flat_map(plain(indices))
        shares = shares.map(plain(load), num_parallel_calls=PARALLEL_LOADS, deterministic=True)
        # Closing an iterator can wait a minute for its tuning thread to wake. A distributed dataset always
        # has one, which is why this is a plain dataset, and the step deals its elements out itself.
        options = tf.data.Options()
        options.autotune.enabled = False
        return shares.prefetch(self._parts * self._replicas).with_options(options)

    def _load(self, index: np.int64) -> list[np.ndarray]:
        batch, replica = divmod(int(index), self._replicas)
        step, part = divmod(batch, self._parts)
        try:
            arrays = self._loader.load(step, part, replica, self._replicas)
        except KasrError as error:
            self.error = error
            raise
        return [arrays[name] for name in self._specs]

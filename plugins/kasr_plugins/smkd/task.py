"""The task that trains an embedder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kasr.data import ClipCache, Prepared, Record, SignLoader, Video, cache_folder, prepare_signs, read_video
from kasr.data.signs.contracts import VideoFrames
from kasr.recipe import Recipe
from kasr.runs import Run
from kasr.tasks import Task
from kasr.text import Tokenizer
from kasr_plugins.smkd import Smkd


class EmbeddingTask(Task):
    def prepare(self, recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
        return prepare_signs(recipe, tokenizer, earlier)

    def build(self, model: Smkd, features: VideoFrames, classes: int) -> Any:
        from kasr_plugins.smkd.network import EmbeddingNetwork

        return EmbeddingNetwork(model, features, classes)

    def batches(self, recipe: Recipe, examples: Sequence[Any], model: Any, loaded: Sequence[str]) -> SignLoader:
        options: VideoFrames = recipe.features

        def decode(video: Video) -> np.ndarray:
            return read_video(video, options.resize, options.frame_rate)

        settings = f"video {options.resize} {options.frame_rate}"
        frames = decode if recipe.data.cache == "none" else ClipCache(decode, settings, cache_folder(recipe.data))

        def read(record: Record, rng: np.random.Generator) -> np.ndarray:
            return options.view(frames(record.inputs["video"]), rng)

        return SignLoader(recipe, examples, model.tokenizer, read, np.zeros((options.crop, options.crop, 3), np.uint8))

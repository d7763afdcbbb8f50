"""The embedder that turns videos into a translator's features. It is loaded when the first video comes."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kasr.data import ClipCache, Video, cache_folder
from kasr.inference.loading import load_model
from kasr.io import console, storage
from kasr.recipe import Data
from kasr.runs import WEIGHTS
from kasr.runs.bundle import MARKER

FOLDER = "embedder"


class Embedding:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cache_folder: Path | None = None

    @functools.cached_property
    def model(self) -> Any:
        return load_model(self.folder)

    def cached(self, video: Video, copy: int = 0) -> np.ndarray:
        """The video's features, computed once. Each `copy` above 0 is a random view, always the same one."""
        return self._cache(video, copy)

    def fill(self, videos: Sequence[Video], copies: int, data: Data) -> None:
        """Embeds a run's training videos. That is slow, so they go to disk unless `data.cache` says memory."""
        if data.cache != "memory":
            self._cache_folder = cache_folder(data.model_copy(update={"cache": "disk"}))
        console.say(f"Embedding {len(videos):,} videos into {self._cache_folder or 'memory'}, unless they are there.")
        with console.progress("Embedding", len(videos)) as update:
            for done, video in enumerate(videos):
                for copy in range(copies):
                    self.cached(video, copy)
                update(done)

    def save(self, folder: Path) -> None:
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name == MARKER):
            if path.is_file():
                storage.copy_file(path, folder / FOLDER / path.name)

    @functools.cached_property
    def _cache(self) -> ClipCache:
        digest = hashlib.sha256(storage.read_bytes(self.folder / WEIGHTS) + storage.read_bytes(self.folder / MARKER))
        return ClipCache(lambda video, copy: self.model.embed(video, copy), digest.hexdigest(), self._cache_folder)

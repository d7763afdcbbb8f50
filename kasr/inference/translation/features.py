"""What models that take features share: reading them, or getting them from a video."""

import copy
import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from kasr.data import ClipCache, FeatureFile, Video, cache_folder
from kasr.data.signs.inputs import FEATURE_SUFFIXES, read_features
from kasr.data.signs.landmarks import estimate, is_estimator, open_estimator, require_layout
from kasr.data.signs.preparation import embedder_bundle
from kasr.errors import DataError, UsageError
from kasr.inference import Runner
from kasr.inference.loading import load_model
from kasr.inference.translation.translator import Translator
from kasr.io import console, storage
from kasr.recipe import Data
from kasr.runs import WEIGHTS, Bundle, enclosing_run, is_complete
from kasr.runs.bundle import MARKER

FOLDER = "embedder"


class FeatureTranslator(Translator):
    def __init__(self, bundle: Bundle, tokenizer: Any, runner: Runner, folder: Path | None = None) -> None:
        super().__init__(bundle, tokenizer, runner, folder)
        self.embedding: Embedding | None = None
        self._stores_embedder = True
        self._features = bundle.options("features", "features")
        if is_estimator(estimator := bundle.features.get("estimator") or ""):
            self.embedding = Estimation(estimator)
        elif stored := bundle.features["embedder"]:
            self.embedding = Embedding(folder / FOLDER if folder else Path(stored))
        elif (run := folder and enclosing_run(folder)) and is_complete(run.folder / "best" / FOLDER):
            self.embedding = Embedding(run.folder / "best" / FOLDER)  # Checkpoints and exports have no copy.

    @property
    def signs(self) -> set[str]:
        return {"features", "video"} if self.embedding else {"features"}

    def with_embedder(self, embedder: str | os.PathLike[str]) -> Self:
        """The same model, taking videos through this embedder. It must be the one that made its training features."""
        model, given, own = copy.copy(self), str(embedder), self.bundle.features.get("estimator")
        if "shape" not in self.bundle.features and not is_estimator(given):
            model.embedding = Embedding(embedder_bundle(Path(embedder))[0])
        elif given.partition(":")[0] == (own or "").partition(":")[0]:
            model.embedding = Estimation(given)
        else:
            raise UsageError(f"This model was trained on points from {own or 'no named estimator'}, not from {given}.")
        return model

    def portable(self) -> Self:
        model = copy.copy(self)
        model._stores_embedder = False
        return model

    def read(self, signing: Video | np.ndarray | FeatureFile, keep: bool = False) -> np.ndarray:
        name = "The array" if isinstance(signing, np.ndarray) else signing
        if isinstance(signing, Path) and signing.suffix.lower() in FEATURE_SUFFIXES:
            signing = FeatureFile(signing)
        if not isinstance(signing, Video):
            x = read_features(signing)
            require_layout(signing, self._features)
        elif self.embedding:
            try:
                x = read_features(self.embedding.cached(signing) if keep else self.embedding.model.embed(signing))
            except DataError as error:
                raise DataError(str(error).replace("The array", str(signing))) from error
        elif isinstance(signing, Path) and not signing.exists():
            raise DataError(f"{signing}: no such file.")
        elif "shape" in self.bundle.features:
            source = self.bundle.features["estimator"] or "an estimator that its recipe does not name"
            raise UsageError(f"{signing}: this model takes landmarks from {source}, which kasr cannot run on a video.")
        else:
            raise UsageError(
                f"{signing}: this model has no embedder, so it takes features. For a video, name one with --embedder."
            )
        if x.shape[1] != (size := self.bundle.features["size"]):
            raise DataError(f"{name} has the feature size {x.shape[1]}, and the model takes {size}.")
        return x

    def _store(self, folder: Path) -> dict[str, Any]:
        if embedding := self.embedding if self._stores_embedder and "shape" not in self.bundle.features else None:
            embedding.save(folder)
        return super()._store(folder) | {"features": self.bundle.features | {"embedder": FOLDER if embedding else None}}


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
                for view in range(copies):
                    self.cached(video, view)
                update(done)

    def save(self, folder: Path) -> None:
        for path in sorted(self.folder.iterdir(), key=lambda path: path.name == MARKER):
            if path.is_file():
                storage.copy_file(path, folder / FOLDER / path.name)

    @functools.cached_property
    def _cache(self) -> ClipCache:
        return ClipCache(lambda video, copy: self.model.embed(video, copy), self._version(), self._cache_folder)

    def _version(self) -> str:
        content = storage.read_bytes(self.folder / WEIGHTS) + storage.read_bytes(self.folder / MARKER)
        return hashlib.sha256(content).hexdigest()


class Estimation(Embedding):
    """An estimator of landmarks in an embedder's place. `given` is NAME or NAME:FILE."""

    def __init__(self, given: str) -> None:
        super().__init__(Path())
        self.given, self.estimator, self.model = given, open_estimator(given), self

    def embed(self, video: Video, copy: int = 0) -> np.ndarray:
        return estimate(self.estimator, video)

    def _version(self) -> str:
        return self.given

"""The task that trains an embedder, and the model that `kasr.load` returns for one."""

import math
import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr import console
from kasr.bundle import Bundle
from kasr.contracts import Tensor
from kasr.data.cache import ClipCache, cache_folder
from kasr.data.loader import pad_rows
from kasr.data.records import Record
from kasr.data.signs.contracts import VideoFrames
from kasr.data.signs.inputs import FeatureFile
from kasr.data.signs.loader import SignLoader
from kasr.data.signs.video import Video, VideoSegment, read_video
from kasr.decoding.ctc import GreedySearch, negative_log_likelihood
from kasr.decoding.translation import SignedWord, Translation
from kasr.errors import UsageError
from kasr.inference import Runner
from kasr.inference.loaded import probe_values
from kasr.inference.translator import Forced, Translator
from kasr.recipe import Recipe
from kasr.tasks.signs import SignTask
from kasr.tasks.task import Losses
from kasr.text import Tokenizer
from kasr.text.joint import GOES_ON, SPECIALS
from kasr_plugins.smkd import Smkd


class Embedder(Translator):
    """Gives a video's features. It also translates to glosses, with the best class of each frame."""

    kind = "sign embedder"
    batch_frames: ClassVar[int] = 256

    @property
    def signs(self) -> set[str]:
        return {"video"}

    def embed(self, video: str | os.PathLike[str] | VideoSegment, copy: int = 0) -> np.ndarray:
        """float32 [frames / 4, size]. A `copy` above 0 is a random view as in training, always the same one."""
        return self._run([self.read(video if isinstance(video, VideoSegment) else Path(video), copy=copy)])[0][0]

    def read(self, signing: Video | np.ndarray | FeatureFile, keep: bool = False, copy: int = 0) -> np.ndarray:
        if not isinstance(signing, Video) or str(signing).lower().endswith(".npy"):
            raise UsageError("An embedder takes a video or a folder of frames, not features.")
        options: VideoFrames = self.bundle.options("features", "features")
        frames = read_video(signing, options.resize, options.frame_rate)
        return options.view(frames, np.random.default_rng([zlib.crc32(frames.tobytes()), copy]) if copy else None)

    def probe(self) -> np.ndarray:
        side = self.bundle.features["crop"]
        features, log_probs = self._run([(255 * probe_values(4, side, side, 3)).astype(np.uint8)])[0]
        return np.concatenate([features, log_probs], 1)

    def decode(self, task: str, inputs: Sequence[np.ndarray]) -> list[Translation]:
        return [self._glosses(log_probs) for _, log_probs in self._run(inputs)]

    def decode_beside(
        self, task: str, inputs: Sequence[np.ndarray], references: Sequence[list[int]]
    ) -> list[tuple[Translation, Forced]]:
        results = []
        for (_, log_probs), labels in zip(self._run(inputs), references, strict=True):
            loss = negative_log_likelihood(log_probs, labels[:-1], self.bundle.blank_id)
            results.append((self._glosses(log_probs), Forced(loss if math.isfinite(loss) else None)))
        return results

    def _run(self, clips: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        frames, lengths = pad_rows(clips)
        outputs = self.runner.call("embed", frames=frames, length=lengths)
        rows = zip(outputs["features"], outputs["log_probs"], outputs["length"], strict=True)
        return [(features[:length], log_probs[:length]) for features, log_probs, length in rows]

    def _glosses(self, log_probs: np.ndarray) -> Translation:
        tokens, seconds = self.tokenizer.tokens[:-1], self.bundle.frame_seconds
        pieces = [
            "" if each in SPECIALS else each.removesuffix(GOES_ON) + " " * (not each.endswith(GOES_ON))
            for each in tokens
        ]
        search = GreedySearch([piece.encode() for piece in pieces], seconds)
        search.feed(log_probs)
        found = search.result(len(log_probs) * seconds)
        words = tuple(
            SignedWord(**vars(word), frames=(round(word.start / seconds), round(word.end / seconds)))
            for word in found.words
        )
        return Translation(found.text, float(log_probs.max(1).sum()), words)


class EmbeddingTask(SignTask):
    def open(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None) -> Embedder:
        return Embedder(bundle, tokenizer, runner, folder)

    def build(self, model: Smkd, features: VideoFrames, classes: int) -> Any:
        network = model.build(features.crop, classes)
        network.features_options = features
        return network

    def initialize(self, network: Any) -> None:
        if preset := network.model_options.preset:
            console.say(f"Starting the ResNet from {preset}.")
            network.load_backbone(preset)

    def batches(self, recipe: Recipe, examples: Sequence[Any], model: Any, loaded: Sequence[str]) -> SignLoader:
        options: VideoFrames = recipe.features

        def decode(video: Video) -> np.ndarray:
            return read_video(video, options.resize, options.frame_rate)

        settings = f"video {options.resize} {options.frame_rate}"
        frames = decode if recipe.data.cache == "none" else ClipCache(decode, settings, cache_folder(recipe.data))

        def read(record: Record, rng: np.random.Generator) -> np.ndarray:
            return options.view(frames(record.inputs["video"]), rng)

        return SignLoader(recipe, examples, model.tokenizer, read, np.zeros((options.crop, options.crop, 3), np.uint8))

    def losses(self, network: Any, batch: Mapping[str, Tensor], batches: Any) -> Losses:
        from kasr_plugins.smkd.network import smkd_losses

        return smkd_losses(network, batch)

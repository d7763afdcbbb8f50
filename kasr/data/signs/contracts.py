"""The base classes for the plugins of a sign language recipe, and its kinds of `features`."""

import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from kasr.contracts import Augmentation, Fraction, Inputs, Model
from kasr.data.signs.poses import HAND_POINTS
from kasr.errors import UsageError
from kasr.recipe import BelowOne, listed
from kasr.recipe.paths import RecipePath
from kasr.recipe.schema import SignTask

#: Each task's input and target, in order of preference for evaluation.
TASKS: Mapping[str, tuple[str, str]] = {
    "sign2text": ("sign", "text"),
    "sign2gloss": ("sign", "gloss"),
    "gloss2text": ("gloss", "text"),
    "text2gloss": ("text", "gloss"),
    "text2text": ("source", "text"),
}
#: The number that tells an encoder which output is wanted.
TAGS = {"gloss": 0, "text": 1}


class SignModel(Model):
    """A model of sign language. With no `tasks`, it trains every task that the data allows, except text2gloss."""

    takes: ClassVar[str] = "features"
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "text": {"name": "joint_bpe"},
        "features": {"name": "sign"},
        "train": {"batch_tokens": 1600},
    }
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "sign", "stack": 4, "stride": 4}

    tasks: Annotated[tuple[SignTask, ...], BeforeValidator(listed)] = ()

    def check(self, recipe: Any) -> None:
        if recipe.train.batch_seconds:
            raise UsageError("train.batch_seconds: sign language is batched by batch_tokens or batch_size.")


class TranslationModel(SignModel):
    """An encoder and a decoder, with the options of its loss. docs/plugins.md lists the methods of its network."""

    task: ClassVar[str] = "translation"

    label_smoothing: BelowOne = 0.1
    ctc_weight: float = Field(0.3, ge=0)
    ctc_merge_repeats: bool = True
    loss_per: Literal["sentence", "token"] = "sentence"

    @property
    def reads(self) -> set[str]:
        """The encoders that the model needs: `sign`, `text` or both."""
        return {"sign" if TASKS[task][0] == "sign" else "text" for task in self.tasks}

    def check(self, recipe: Any) -> None:
        super().check(recipe)
        if getattr(recipe.features, "frames", None):
            raise UsageError("features.frames: this is for isolated signs. A sentence keeps its own length.")

    def output_length(self, frames: int) -> int:
        return frames + 1


class IsolatedModel(SignModel):
    """Names the one sign in a clip. Its network maps (features [B, T, F], lengths [B]) to logits [B, classes]."""

    task: ClassVar[str] = "isolated"
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "text": {"name": "labels"},
        "features": {"name": "landmarks", "frames": 32},
        "train": {"batch_size": 32},
    }

    tasks: tuple[Literal["sign2gloss"]] = ("sign2gloss",)
    label_smoothing: BelowOne = 0.1

    def check(self, recipe: Any) -> None:
        super().check(recipe)
        if recipe.text.name != "labels":
            raise UsageError(f"text: {self.name} takes each gloss as one class. Set text: labels.")
        if recipe.train.monitor in ("bleu", "chrf"):
            raise UsageError("train.monitor: isolated signs are scored by loss, and by wer, which is 1 - top_1.")

    def output_length(self, frames: int) -> int:
        return 1


class SignFeatures(Inputs):
    """Feature vectors per frame: landmarks, glove sensors, or what an `embedder` makes of a video."""

    takes: ClassVar[str] = "features"

    size: PositiveInt | None = None
    frame_rate: PositiveFloat = 25.0
    embedder: RecipePath | None = None
    copies: PositiveInt = 1
    normalize: Literal["global", "utterance", "none"] = "global"
    deltas: bool = False
    stack: int = Field(1, ge=1, le=64)
    stride: int = Field(1, ge=1, le=64)

    @model_validator(mode="after")
    def _check_stride(self) -> Self:
        if self.stride > self.stack:
            raise ValueError("stride is longer than stack, which would skip frames")
        return self

    def timing(self, model: Model) -> tuple[int, float]:
        return 0, self.stride / self.frame_rate


class Landmarks(SignFeatures):
    """Points on the hands and the body, some of them missing. Indices count the points of a frame from 0."""

    normalize: Literal["none", "utterance"] = "none"
    deltas: bool = True

    estimator: str | None = None
    shape: tuple[PositiveInt, ...] | None = None
    hands: tuple[NonNegativeInt, NonNegativeInt] | None = None
    steady_hands: bool | None = None
    points: tuple[NonNegativeInt, ...] | None = None
    shoulders: tuple[NonNegativeInt, NonNegativeInt] | None = None
    pairs: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    depth: bool = False
    frames: int | None = Field(None, ge=2, le=1024)

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if self.embedder:
            raise ValueError("landmarks come from an estimator, not an embedder")
        if self.estimator and not re.fullmatch(r"\w+|pose:[\w+ -]+", self.estimator):
            raise ValueError("expected the name of an estimator, such as mediapipe_hands")
        if self.shape:
            if len(self.shape) < 2 or self.shape[-1] not in (2, 3) or (self.depth and self.shape[-1] < 3):
                raise ValueError("expected a shape that ends in 2 or 3, and in 3 for depth")
            ends = [start + HAND_POINTS - 1 for start in self.hands or ()]
            named = [*ends, *(self.points or ()), *(self.shoulders or ()), *itertools.chain(*self.pairs)]
            if max(named, default=0) >= (count := math.prod(self.shape[:-1])):
                raise ValueError(f"this needs the point {max(named)}, and a frame has {count}")
            if not (self.hands or self.other_points):
                raise ValueError("it needs hands or points")
        return self

    @property
    def hand_points(self) -> list[int]:
        return [start + place for start in self.hands or () for place in range(HAND_POINTS)]

    @property
    def other_points(self) -> Sequence[int]:
        """By default all the points, unless it is known which are the hands."""
        if self.points is not None or self.hands:
            return self.points or ()
        return range(math.prod((self.shape or ())[:-1]))


class VideoFrames(Inputs):
    """RGB frames, made square and cropped. In training the crop is random, and so are mirroring and tempo."""

    takes: ClassVar[str] = "video"

    frame_rate: PositiveFloat = 25.0
    resize: int = Field(256, ge=8, le=1024)
    crop: int = Field(224, ge=8)
    flip: Fraction = 0.5
    tempo: BelowOne = 0.2

    @model_validator(mode="after")
    def _check_crop(self) -> Self:
        if self.crop > self.resize:
            raise ValueError("crop is larger than resize")
        return self

    def timing(self, model: Model) -> tuple[int, float]:
        return 0, round(7200 / (model.output_length(14400) - model.output_length(7200))) / self.frame_rate

    def view(self, frames: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """[T, resize, resize, 3] to [T', crop, crop, 3]: the centre, or with `rng` a random view."""
        margin = self.resize - self.crop
        top = left = margin // 2
        if rng:
            top, left = rng.integers(0, margin + 1, 2)
            count = max(1, round(len(frames) * rng.uniform(1 - self.tempo, 1 + self.tempo)))
            frames = frames[np.arange(count) * len(frames) // count]
            frames = frames[:, :, ::-1] if rng.uniform() < self.flip else frames
        return frames[:, top : top + self.crop, left : left + self.crop]


class FeatureAugmentation(Augmentation):
    """Runs on one sentence's sign features at a time, in NumPy, before they are normalised."""

    takes: ClassVar[tuple[str, ...]] = ("features",)

    @abstractmethod
    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        """The changed frames [T, size]. `progress` goes from 0 to 1 over the run."""

    def apply_to_landmarks(
        self, points: np.ndarray, options: Landmarks, rng: np.random.Generator, progress: float
    ) -> np.ndarray:
        """The changed points [T, points, 2 or 3], where NaN is a missing one."""
        return self.apply(points.reshape(len(points), -1), rng, progress).reshape(-1, *points.shape[1:])


class LandmarkAugmentation(FeatureAugmentation):
    """One that needs to know the points."""

    def apply(self, frames: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        raise UsageError(f"augment: {self.name} is for features: landmarks.")


class Estimator(ABC):
    """Finds landmarks in videos. `weights` is a file of the user's, in place of those that it would download."""

    #: The shape of one frame's points, and the keys of `features` that say which is which.
    roles: ClassVar[Mapping[str, Any]]
    #: The pairs of points that a drawing joins.
    bones: ClassVar[Sequence[tuple[int, int]]] = ()

    def __init__(self, weights: Path | None = None) -> None:
        self.weights = weights

    @abstractmethod
    def tracker(self) -> AbstractContextManager[Callable[[np.ndarray], np.ndarray]]:
        """For one video: a function from each RGB picture in turn to its points, with x and y from 0 to 1."""

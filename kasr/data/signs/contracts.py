"""The base classes for the plugins of a sign language recipe, and its two kinds of `features`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from kasr.contracts import Augmentation, Fraction, Inputs, Model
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

    def output_length(self, frames: int) -> int:
        return frames + 1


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

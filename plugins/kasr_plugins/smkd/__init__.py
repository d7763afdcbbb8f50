"""The sign embedder of SMKD (Hao, Min and Chen 2021), which learns from videos and their glosses."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from kasr.data.signs.contracts import SignModel
from kasr.recipe import BelowOne, listed

#: The number of video frames for each frame of features.
STRIDE = 4
IMAGENET = {18: "hf://timm/resnet18.a1_in1k", 34: "hf://timm/resnet34.a1_in1k"}


class Smkd(SignModel):
    """A ResNet on each frame, then temporal convolutions. `stages` keeps only the first N of the ResNet's four."""

    task: ClassVar[str] = "embedding"
    takes: ClassVar[str] = "video"
    backends: ClassVar[tuple[str, ...]] = ("tensorflow",)  # Its shapes depend on the lengths of the clips.
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "text": {"name": "joint_bpe", "merges": None},
        "features": {"name": "video"},
        "train": {"batch_size": 2},
    }
    tiny: ClassVar[Mapping[str, Any]] = {
        "depth": 18,
        "stages": 1,
        "weights": None,
        "embedding_size": 16,
        "lstm_size": 8,
        "lstm_layers": 1,
        "distillation": 1.0,
    }
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "video", "resize": 8, "crop": 8, "tempo": 0.0}
    head: ClassVar[str] = "classifier"
    formerly: ClassVar[Mapping[str, Any]] = {"pixels": "symmetric"}

    tasks: Annotated[tuple[Literal["sign2gloss"], ...], BeforeValidator(listed)] = Field(("sign2gloss",), min_length=1)
    depth: Literal[18, 34] = 34
    stages: int = Field(4, ge=1, le=4)
    weights: str | None = "imagenet"
    pixels: Literal["preset", "symmetric"] = "preset"
    embedding_size: PositiveInt = 1024
    lstm_size: PositiveInt = 512
    lstm_layers: PositiveInt = 2
    dropout: BelowOne = 0.3
    distillation: NonNegativeFloat = 10.0
    temperature: PositiveFloat = 8.0

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.embedding_size != 2 * self.lstm_size:
            raise ValueError("one classifier serves both heads, so embedding_size must be twice lstm_size")
        return self

    @property
    def preset(self) -> str | None:
        return IMAGENET[self.depth] if self.weights == "imagenet" else self.weights

    def output_length(self, frames: int) -> int:
        return -(-frames // STRIDE)

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.smkd.network import SmkdNetwork

        return SmkdNetwork(self, inputs, classes)

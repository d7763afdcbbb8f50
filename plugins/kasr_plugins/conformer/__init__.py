"""The Conformer encoder (Gulati et al. 2020) with a CTC head."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from kasr.contracts import FineTuning, Model
from kasr.errors import UsageError

SIZES = {
    "small": {"width": 144, "heads": 4, "blocks": 16},
    "medium": {"width": 256, "heads": 4, "blocks": 16},
    "large": {"width": 512, "heads": 8, "blocks": 17},
}
GRAPHCORE = {
    "blocks": 16,
    "kernel": 31,
    "subsampling_kind": "conv1d",
    "positions": "none",
    "attention_scale": "output",
    "norm": "group",
    "biases": "graphcore",
    "dropout": 0.05,
    "attention_dropout": 0.05,
}
#: NVIDIA's FastConformer (Rekesh et al. 2023), in the size of Parakeet's 0.6 B models.
PARAKEET: dict[str, Any] = {
    "width": 1024,
    "heads": 8,
    "blocks": 24,
    "kernel": 9,
    "subsampling": 8,
    "subsampling_channels": 256,
    "subsampling_kind": "separable",
    "batch_norm_epsilon": 1e-5,
}
#: When `kasr init` fine-tunes Parakeet, only so many of its top blocks learn.
TRAINED_BLOCKS = 4
STRIDES = {1: (), 2: (2,), 3: (3,), 4: (2, 2), 6: (2, 3), 8: (2, 2, 2)}


class Conformer(Model):
    """`size` and `variant` choose the defaults of the other keys, each of which can also be set on its own."""

    tiny: ClassVar[Mapping[str, Any]] = {
        "width": 32,
        "heads": 2,
        "blocks": 1,
        "kernel": 4,
        "subsampling_channels": 8,
    }

    size: Literal["small", "medium", "large"] = "small"
    variant: Literal["paper", "graphcore", "parakeet"] = "paper"
    width: PositiveInt
    heads: PositiveInt
    blocks: PositiveInt
    feed_forward_factor: PositiveInt = 4
    convolution: bool = True
    kernel: PositiveInt = 32
    subsampling: Literal[1, 2, 3, 4, 6, 8] = 4
    subsampling_channels: PositiveInt | None = None
    subsampling_kind: Literal["conv2d", "conv1d", "separable"] = "conv2d"
    positions: Literal["relative", "none"] = "relative"
    attention_scale: Literal["scores", "output"] = "scores"
    norm: Literal["layer", "group"] = "layer"
    biases: Literal["paper", "graphcore"] = "paper"
    batch_norm_epsilon: PositiveFloat = 1e-3
    dropout: float = Field(0.1, ge=0, lt=1)
    attention_dropout: float = Field(0.0, ge=0, lt=1)
    chunk_frames: PositiveInt | None = None
    history_chunks: NonNegativeInt = 4

    @model_validator(mode="before")
    @classmethod
    def _fill_from_size(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        variant = {"graphcore": GRAPHCORE, "parakeet": PARAKEET}.get(str(values.get("variant")), {})
        return SIZES.get(str(values.get("size")), SIZES["small"]) | variant | values

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even and a multiple of heads ({self.heads})")
        if self.chunk_frames and (self.norm == "group" or self.subsampling_kind == "conv1d"):
            raise ValueError(
                "chunk_frames makes a streaming model, which needs norm: layer and subsampling_kind: conv2d"
            )
        if self.subsampling_kind == "separable" and 3 in self.strides[1:]:
            raise ValueError("subsampling_kind: separable needs a subsampling other than 6")
        return self

    @property
    def whole_seconds(self) -> float:
        """The shorter limit keeps the exports of Conformer-S under 300 MB."""
        return 20.0 if self.width >= 128 and self.subsampling <= 4 else super().whole_seconds

    @property
    def activations(self) -> Sequence[str]:
        return [f"block_{index}" for index in range(self.blocks)]

    @property
    def halves_batches(self) -> bool:
        """A narrower model has too little work to share, and the operations of a wider one share theirs well."""
        return 128 <= self.width <= 256

    def chunk_inputs(self, wanted: int | None) -> int | None:
        if self.chunk_frames and wanted not in (None, self.chunk_frames):
            raise UsageError(
                f"chunk_frames: this model learnt with chunks of {self.chunk_frames} frames, and keeps them."
            )
        return self.chunk_frames and self.chunk_frames * self.subsampling

    @property
    def strides(self) -> tuple[int, ...]:
        return STRIDES[self.subsampling]

    def output_length(self, frames: int) -> int:
        return -(-frames // self.subsampling)

    def costs(self, inputs: int) -> Mapping[str, tuple[int, float]]:
        channels, stages = self.subsampling_channels or self.width, len(self.strides)
        window = 1 if self.subsampling_kind == "separable" else 9
        bands, convolutions = -(-inputs // 2**stages), window * channels**2 * max(0, stages - 1)
        projection = bands * (channels if stages else 1) * self.width
        block = self.width * (self.width * (4 * self.feed_forward_factor + 8) + self.kernel)
        layers = {"projection": projection} | dict.fromkeys(self.activations, block)
        return {"subsampling": (convolutions, convolutions * bands / self.subsampling)} | {
            name: (size, size / self.subsampling) for name, size in layers.items()
        }

    def fine_tuning(self, job: FineTuning) -> Mapping[str, Any]:
        """On a CPU, Parakeet's frozen layers are affordable only if they run once for each clip, unaugmented."""
        if self.variant != "parakeet":
            return {}
        schedule, frozen = job.schedule(20 if job.gpu else 2, 10, 32), self.activations[:-TRAINED_BLOCKS]
        sections = {
            "init": {"freeze": ["subsampling", "projection", *frozen]},
            "train": {**schedule, "learning_rate": 1e-4, "keep_last": 1, "keep_best": 1, "average": "none"},
        }
        return sections if job.gpu else sections | {"augment": []}

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.conformer.network import ConformerNetwork

        return ConformerNetwork(self, inputs, classes)

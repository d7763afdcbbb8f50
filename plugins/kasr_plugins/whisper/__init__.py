"""Whisper's encoder (Radford et al. 2023) with a CTC head, and the log-mel features that it takes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from kasr.contracts import BandedFeatures, FineTuning, Model, Offer
from kasr.errors import UsageError
from kasr_plugins.whisper.fine_tuning import multilingual_offer, recipe_sections

#: Whisper learnt these many positions, which last 30 s.
POSITIONS = 1500
SIZES = {
    "tiny": {"width": 384, "heads": 6, "blocks": 4},
    "base": {"width": 512, "heads": 8, "blocks": 6},
    "small": {"width": 768, "heads": 12, "blocks": 12},
}


class WhisperMel(BandedFeatures):
    """Whisper's own floor lies 80 dB below the clip's peak. A `fixed` one needs no look at the whole clip."""

    normalize: Literal["global", "utterance", "utterance_pooled", "none"] = "none"
    min_hz: float = Field(0.0, ge=0)
    floor: Literal["peak", "fixed"] = "peak"

    def build(self) -> tuple[Any, Any]:
        from kasr_plugins.whisper.features import build_layers

        return build_layers(self)


class Whisper(Model):
    """`size` picks a published layout. With fewer `blocks`, `init.from` leaves out the top ones."""

    tiny: ClassVar[Mapping[str, Any]] = {"width": 32, "heads": 2, "blocks": 1, "pool_after": 0}
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "whisper_mel", "bands": 16, "floor": "fixed"}

    size: Literal["tiny", "base", "small"] = "tiny"
    width: PositiveInt
    heads: PositiveInt
    blocks: PositiveInt
    pool_after: NonNegativeInt | None = None
    dropout: float = Field(0.0, ge=0, lt=1)
    chunk_frames: PositiveInt | None = None
    history_chunks: NonNegativeInt = 4

    @model_validator(mode="before")
    @classmethod
    def _fill_from_size(cls, values: Any) -> Any:
        return SIZES.get(str(values.get("size")), SIZES["tiny"]) | values if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.heads or self.width % 2 or self.width < 4:
            raise ValueError(f"width ({self.width}) must be even, at least 4, and a multiple of heads ({self.heads})")
        if (self.pool_after or 0) > self.blocks:
            raise ValueError(f"pool_after ({self.pool_after}) counts blocks, and there are {self.blocks}")
        return self

    @property
    def defaults(self) -> Mapping[str, Mapping[str, Any]]:  # type: ignore[override]
        features = {"name": "whisper_mel", "floor": "fixed" if self.chunk_frames else "peak"}
        return {**Model.defaults, "features": features}

    @property
    def subsampling(self) -> int:
        return 2 if self.pool_after is None else 4

    @property
    def whole_seconds(self) -> float:
        return 20.0

    @property
    def activations(self) -> Sequence[str]:
        """The blocks before the pooling have two rows for each output frame, and so are not offered."""
        return [*(f"block_{index}" for index in range(self.pool_after or 0, self.blocks)), "norm"]

    def check(self, recipe: Any) -> None:
        super().check(recipe)
        if self.chunk_frames and getattr(recipe.features, "floor", "") == "peak":
            raise UsageError("features.floor: a stream cannot wait for the clip's peak. Set it to `fixed`.")

    def chunk_inputs(self, wanted: int | None) -> int | None:
        if self.chunk_frames and wanted not in (None, self.chunk_frames):
            raise UsageError(
                f"chunk_frames: this model learnt with chunks of {self.chunk_frames} frames, and keeps them."
            )
        return self.chunk_frames and self.chunk_frames * self.subsampling

    def output_length(self, frames: int) -> int:
        return -(-frames // self.subsampling)

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.whisper.network import WhisperNetwork

        return WhisperNetwork(self, classes)

    @classmethod
    def offer(cls, texts: Sequence[str], hours: float) -> Offer:
        return multilingual_offer(hours)

    def fine_tuning(self, job: FineTuning) -> Mapping[str, Any]:
        return recipe_sections(self, job)

    def costs(self, inputs: int) -> Mapping[str, tuple[int, float]]:
        first, second, block = 3 * inputs * self.width, 3 * self.width**2, 12 * self.width**2
        early = self.blocks if self.pool_after is None else self.pool_after
        return {"subsampling": (first + second + POSITIONS * self.width, first + second / 2)} | {
            f"block_{index}": (block, block / (2 if index < early else 4)) for index in range(self.blocks)
        }

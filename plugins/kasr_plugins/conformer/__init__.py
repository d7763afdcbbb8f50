"""The Conformer encoder (Gulati et al. 2020) with a CTC head."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from kasr.contracts import Model

SIZES = {
    "small": {"width": 144, "heads": 4, "blocks": 16},
    "medium": {"width": 256, "heads": 4, "blocks": 16},
    "large": {"width": 512, "heads": 8, "blocks": 17},
}
STRIDES = {1: (), 2: (2,), 3: (3,), 4: (2, 2), 6: (2, 3), 8: (2, 2, 2)}


class Conformer(Model):
    """`size` picks the paper's width, heads and blocks; each can also be set on its own."""

    tiny: ClassVar[Mapping[str, Any]] = {
        "width": 32,
        "heads": 2,
        "blocks": 1,
        "kernel": 4,
        "subsampling_channels": 8,
    }

    size: Literal["small", "medium", "large"] = "small"
    width: PositiveInt
    heads: PositiveInt
    blocks: PositiveInt
    feed_forward_factor: PositiveInt = 4
    convolution: bool = True
    kernel: PositiveInt = 32
    subsampling: Literal[1, 2, 3, 4, 6, 8] = 4
    subsampling_channels: PositiveInt | None = None
    dropout: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_size(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return SIZES.get(str(values.get("size")), SIZES["small"]) | values

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even and a multiple of heads ({self.heads})")
        return self

    @property
    def strides(self) -> tuple[int, ...]:
        return STRIDES[self.subsampling]

    def output_length(self, frames: int) -> int:
        return -(-frames // self.subsampling)

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.conformer.network import ConformerNetwork

        return ConformerNetwork(self, classes)

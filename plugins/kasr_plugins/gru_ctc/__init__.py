"""The smallest useful recogniser: one forward GRU followed by a linear layer."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveInt

from kasr.contracts import Model

CHUNK_FRAMES = 16


class GruCtc(Model):
    """`l2` times half the squared norm of the kernels is added to the loss."""

    tiny: ClassVar[Mapping[str, Any]] = {"dropout": 0.2, "l2": 1e-4}
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "psf_mfcc", "window_ms": 50, "hop_ms": 50}
    recurrent: ClassVar[bool] = True

    width: PositiveInt = 64
    dropout: float = Field(0.0, ge=0, lt=1)
    l2: NonNegativeFloat = 0.0

    @property
    def activations(self) -> Sequence[str]:
        return ("gru",)

    def chunk_inputs(self, wanted: int | None) -> int:
        return wanted or CHUNK_FRAMES

    def output_length(self, frames: int) -> int:
        return frames

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.gru_ctc.network import GruNetwork

        return GruNetwork(self, classes)

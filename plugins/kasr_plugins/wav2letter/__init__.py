"""The 19 layers of NVIDIA's Wave2Letter+ (Kuchaiev et al. 2018), as SOVA uses them."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from pydantic import Field, PositiveInt

from kasr.contracts import Model

FULL_WIDTH = 256


class Shape(NamedTuple):
    channels: int
    kernel: int
    dropout: float
    stride: int = 1
    dilation: int = 1


_FIRST = Shape(256, 11, 0.2, stride=2)
_GROUPS = (Shape(256, 11, 0.2), Shape(384, 13, 0.2), Shape(512, 17, 0.2), Shape(640, 21, 0.3), Shape(768, 25, 0.3))
_LAST = (Shape(896, 29, 0.4, dilation=2), Shape(1024, 1, 0.4))


class Wav2Letter(Model):
    """`width` is the first layer's channels, and scales all the others. `repeats` is the number of layers per group."""

    tiny: ClassVar[Mapping[str, Any]] = {"width": 16, "groups": 0, "dropout": 0.05}
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "pcen", "window_ms": 4, "hop_ms": 4}

    width: int = Field(FULL_WIDTH, ge=1)
    groups: int = Field(len(_GROUPS), ge=0, le=len(_GROUPS))
    repeats: PositiveInt = 3
    dropout: float | None = Field(None, ge=0, lt=1)

    @property
    def shapes(self) -> list[Shape]:
        """The shape of every layer except the head."""
        shapes = [_FIRST, *(shape for shape in _GROUPS[: self.groups] for _ in range(self.repeats)), *_LAST]
        return [
            shape._replace(
                channels=shape.channels * self.width // FULL_WIDTH,
                dropout=shape.dropout if self.dropout is None else self.dropout,
            )
            for shape in shapes
        ]

    @property
    def activations(self) -> Sequence[str]:
        return [f"layer_{index}" for index in range(len(self.shapes))]

    def output_length(self, frames: int) -> int:
        return (frames + 1) // 2  # Tensors come here too, and ONNX would round a negative quotient up.

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.wav2letter.network import Wav2LetterNetwork

        return Wav2LetterNetwork(self, classes)

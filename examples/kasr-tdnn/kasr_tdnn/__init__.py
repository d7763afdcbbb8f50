from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import PositiveInt

from kasr.contracts import Model


class Tdnn(Model):
    """A stack of one-dimensional convolutions. The first one halves the frame rate."""

    tiny: ClassVar[Mapping[str, Any]] = {"width": 32, "layers": 2}

    width: PositiveInt = 128
    layers: PositiveInt = 5

    def output_length(self, frames: int) -> int:
        return (frames + 1) // 2

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_tdnn.network import TdnnNetwork

        return TdnnNetwork(self.width, self.layers, classes)

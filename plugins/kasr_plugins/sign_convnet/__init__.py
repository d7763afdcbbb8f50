"""A small recogniser of isolated signs: residual depthwise convolutions over time, pooled over the clip."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import PositiveInt

from kasr.data.signs.contracts import IsolatedModel
from kasr.recipe import BelowOne


class SignConvNet(IsolatedModel):
    tiny: ClassVar[Mapping[str, Any]] = {"width": 16, "blocks": 1, "kernel": 3, "dropout": 0.01, "head_dropout": 0.01}

    width: PositiveInt = 128
    blocks: PositiveInt = 3
    kernel: PositiveInt = 7
    dropout: BelowOne = 0.2
    head_dropout: BelowOne = 0.4

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.sign_convnet.network import SignConvNetwork

        return SignConvNetwork(self, classes)

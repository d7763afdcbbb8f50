"""SLTUNet (Zhang, Müller and Sennrich 2023): one Transformer for signing, glosses and text."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from kasr.data.signs.contracts import TranslationModel
from kasr.recipe import BelowOne


class SltUnet(TranslationModel):
    """The defaults are those published for PHOENIX-2014T. `private_layers` of the encoder exist once for each input."""

    tiny: ClassVar[Mapping[str, Any]] = {
        "width": 16,
        "feed_forward": 32,
        "heads": 2,
        "encoder_layers": 2,
        "decoder_layers": 1,
        **dict.fromkeys(("dropout", "attention_dropout", "relu_dropout", "residual_dropout"), 0.01),
    }
    head: ClassVar[str] = "ctc_head"
    embeddings: ClassVar[tuple[str, ...]] = ("embedding",)

    width: int = Field(256, ge=4, multiple_of=2)
    feed_forward: PositiveInt = 4096
    heads: PositiveInt = 4
    encoder_layers: PositiveInt = 6
    private_layers: NonNegativeInt = 1
    decoder_layers: PositiveInt = 6
    norm: Literal["post", "pre"] = "post"
    dropout: BelowOne = 0.3
    attention_dropout: BelowOne = 0.3
    relu_dropout: BelowOne = 0.5
    residual_dropout: BelowOne = 0.4
    initial_variance: PositiveFloat = 0.5

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} is not a multiple of heads {self.heads}")
        if self.private_layers > self.encoder_layers:
            raise ValueError("private_layers are part of encoder_layers, and so cannot be more")
        return self

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.sltunet.network import SltUnetNetwork

        return SltUnetNetwork(self, classes)

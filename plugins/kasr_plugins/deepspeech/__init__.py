"""DeepSpeech (Hannun et al. 2014), as Mozilla and Coqui shipped it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from kasr.contracts import Model

DropoutRate = Annotated[float, Field(ge=0, lt=1)]
CHUNK_FRAMES = 16


class DeepSpeech(Model):
    """Three dense layers over a window of frames, a forward LSTM, and a dense layer, numbered as in Coqui STT."""

    tiny: ClassVar[Mapping[str, Any]] = {"width": 32, "context": 2, "layer_norm": True}
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "mfcc", "coefficients": 13}
    recurrent: ClassVar[bool] = True

    width: PositiveInt = 2048
    context: NonNegativeInt = 9
    relu_clip: PositiveFloat = 20.0
    layer_norm: bool = False
    dropout: DropoutRate = 0.05
    dropout_1: DropoutRate | None = None
    dropout_2: DropoutRate | None = None
    dropout_3: DropoutRate | None = None
    dropout_lstm: DropoutRate = 0.0
    dropout_5: DropoutRate | None = None

    @property
    def activations(self) -> Sequence[str]:
        return ("layer_1", "layer_2", "layer_3", "lstm", "layer_5")

    def chunk_inputs(self, wanted: int | None) -> int:
        return wanted or CHUNK_FRAMES

    def output_length(self, frames: int) -> int:
        return frames

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.deepspeech.network import DeepSpeechNetwork

        return DeepSpeechNetwork(self, classes)

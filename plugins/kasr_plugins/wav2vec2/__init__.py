"""wav2vec 2.0 (Baevski et al. 2020) with a CTC head, and the raw waveform features that it takes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from kasr.contracts import Features, FineTuning, Model, Offer
from kasr.errors import UsageError
from kasr_plugins.wav2vec2.fine_tuning import english_offer, top_blocks_only

SIZES: dict[str, dict[str, Any]] = {
    "base": {"width": 768, "heads": 12, "blocks": 12, "conv_norm": "group", "conv_bias": False, "pre_norm": False},
    "large": {"width": 1024, "heads": 16, "blocks": 24, "conv_norm": "layer", "conv_bias": True, "pre_norm": True},
}


class Waveform(Features):
    """The raw samples, with one sample per frame."""

    variance_epsilon: ClassVar[float | None] = 1e-7

    normalize: Literal["global", "utterance", "none"] = "utterance"

    @property
    def size(self) -> int:
        return 1

    @property
    def hop(self) -> int:
        return 1

    def output_length(self, samples: int) -> int:
        return samples

    def build(self) -> tuple[Any, Any]:
        from kasr_plugins.wav2vec2.convolutions import Samples

        return Samples(name="spectrogram"), Samples(name="waveform")


class Wav2Vec2(Model):
    """`size` picks a published layout; each of its keys can also be set on its own."""

    tiny: ClassVar[Mapping[str, Any]] = {
        "width": 24,
        "heads": 2,
        "blocks": 1,
        "feed_forward": 32,
        "conv_channels": [16, 16],
        "conv_kernels": [64, 32],
        "conv_strides": [32, 32],
        "position_kernel": 2,
        "position_groups": 2,
    }
    tiny_features: ClassVar[Mapping[str, Any]] = {"name": "waveform"}

    size: Literal["base", "large"] = "base"
    width: PositiveInt
    heads: PositiveInt
    blocks: PositiveInt
    feed_forward: PositiveInt
    pre_norm: bool
    conv_channels: tuple[PositiveInt, ...] = Field((512,) * 7, min_length=1)
    conv_kernels: tuple[PositiveInt, ...] = (10, 3, 3, 3, 3, 2, 2)
    conv_strides: tuple[PositiveInt, ...] = (5, 2, 2, 2, 2, 2, 2)
    conv_norm: Literal["group", "layer"]
    conv_bias: bool
    position_kernel: PositiveInt = 128
    position_groups: PositiveInt = 16
    norm_epsilon: PositiveFloat = 1e-5
    dropout: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_size(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = SIZES.get(str(values.get("size")), SIZES["base"]) | values
        return {"feed_forward": 4 * values["width"] if isinstance(values["width"], int) else 1} | values

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        for key in ("heads", "position_groups"):
            if self.width % getattr(self, key):
                raise ValueError(f"width ({self.width}) must be a multiple of {key} ({getattr(self, key)})")
        if not len(self.conv_channels) == len(self.conv_kernels) == len(self.conv_strides):
            raise ValueError("conv_channels, conv_kernels and conv_strides must be equally long")
        return self

    @property
    def span(self) -> tuple[int, int]:
        """The window and the hop of an output frame, in samples."""
        window = hop = 1
        for kernel, stride in zip(self.conv_kernels, self.conv_strides, strict=True):
            window, hop = window + (kernel - 1) * hop, hop * stride
        return window, hop

    @property
    def whole_seconds(self) -> float:
        return 25.0

    @property
    def activations(self) -> Sequence[str]:
        return [f"block_{index}" for index in range(self.blocks)]

    def output_length(self, frames: int) -> int:
        window, hop = self.span
        return max(frames - window, 0) // hop + (frames > 0)

    def check(self, recipe: Any) -> None:
        super().check(recipe)
        if recipe.features.size != 1:
            raise UsageError("features: wav2vec2 takes the raw samples. Set `features: {name: waveform}`.")

    def build(self, inputs: int, classes: int) -> Any:
        from kasr_plugins.wav2vec2.network import Wav2Vec2Network

        return Wav2Vec2Network(self, classes)

    @classmethod
    def offer(cls, texts: Sequence[str], hours: float) -> Offer:
        return english_offer(hours)

    def fine_tuning(self, job: FineTuning) -> Mapping[str, Any]:
        return top_blocks_only(self.blocks, job)

    def costs(self, inputs: int) -> Mapping[str, tuple[int, float]]:
        sizes = zip((1, *self.conv_channels), self.conv_channels, self.conv_kernels, self.conv_strides, strict=False)
        parameters, work, hop = 0, 0.0, 1
        for before, after, kernel, stride in sizes:
            hop *= stride
            parameters, work = parameters + before * after * kernel, work + before * after * kernel / hop
        embedding = self.width * (self.conv_channels[-1] + self.position_kernel * self.width // self.position_groups)
        block = self.width * (4 * self.width + 2 * self.feed_forward)
        layers = {"embedding": embedding} | dict.fromkeys(self.activations, block)
        return {"feature_encoder": (parameters, work)} | {name: (size, size / hop) for name, size in layers.items()}

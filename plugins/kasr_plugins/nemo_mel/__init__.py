"""The log-mel features of NVIDIA's NeMo, which Parakeet takes."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from kasr.contracts import BandedFeatures, Fraction


class NemoMel(BandedFeatures):
    """log(2^-24 + power under Slaney's filters), after pre-emphasis. A last, partial hop gives no frame."""

    #: NeMo's own is smaller, and magnifies the rounding errors of a band that never varies.
    variance_epsilon: ClassVar[float | None] = 1e-6
    unbiased_variance: ClassVar[bool] = True

    normalize: Literal["global", "utterance", "utterance_pooled", "none"] = "utterance"
    min_hz: float = Field(0.0, ge=0)
    pre_emphasis: Fraction = 0.97

    def output_length(self, samples: int) -> int:
        return max(samples // self.hop, min(samples, 1))

    def build(self) -> tuple[Any, Any]:
        from kasr_plugins.nemo_mel.layers import EmphasisedSpectrogram, LogSlaneyMel

        spectrogram = EmphasisedSpectrogram(self, name="spectrogram")
        return spectrogram, LogSlaneyMel(self, spectrogram.size, name="nemo_mel")

"""Mel-frequency cepstral coefficients, as Coqui STT and DeepSpeech compute them."""

from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from kasr.contracts import BandedFeatures


class Mfcc(BandedFeatures):
    """What TensorFlow's `AudioSpectrogram` and `Mfcc` operations give for 16-bit audio."""

    window_ms: float = Field(32.0, ge=1, le=1000)
    hop_ms: float = Field(20.0, ge=1, le=1000)
    bands: int = Field(40, ge=1, le=512)
    coefficients: PositiveInt = 26

    @model_validator(mode="after")
    def _check_coefficients(self) -> Self:
        if self.coefficients > self.bands:
            raise ValueError(f"coefficients ({self.coefficients}) cannot outnumber bands ({self.bands})")
        return self

    @property
    def size(self) -> int:
        return self.coefficients

    def output_length(self, samples: int) -> int:
        return max(samples - self.window, 0) // self.hop + min(samples, 1)

    def build(self) -> tuple[Any, Any]:
        from kasr.nn import Spectrogram
        from kasr_plugins.mfcc.layers import Cepstrum

        spectrogram = Spectrogram(self.window, self.hop, whole=True, pcm16=True, name="spectrogram")
        return spectrogram, Cepstrum(self, spectrogram.size, name="mfcc")

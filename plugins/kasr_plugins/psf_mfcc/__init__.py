"""Mel-frequency cepstral coefficients, as the package python_speech_features computes them."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from kasr.contracts import BandedFeatures, Fraction


class PsfMfcc(BandedFeatures):
    """That package's `mfcc` at 16-bit scale, with its defaults. The first coefficient is the log energy."""

    bands: int = Field(26, ge=1, le=512)
    min_hz: float = Field(0.0, ge=0)
    coefficients: PositiveInt = 13
    pre_emphasis: Fraction = 0.97
    lifter: NonNegativeInt = 22

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.size > self.bands:
            raise ValueError(f"{self.bands} bands give no more than as many coefficients, and {self.size} are wanted")
        return self

    @property
    def size(self) -> int:
        return self.coefficients

    def build(self) -> tuple[Any, Any]:
        from kasr_plugins.psf_mfcc.layers import EmphasisedSpectrogram, LifteredCepstrum

        spectrogram = EmphasisedSpectrogram(self, name="spectrogram")
        return spectrogram, LifteredCepstrum(self, spectrogram.size, name="mfcc")

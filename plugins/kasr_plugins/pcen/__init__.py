"""Per-channel energy normalisation (Wang et al. 2017), with SOVA's settings."""

from typing import Any

from pydantic import Field, PositiveFloat

from kasr.contracts import Fraction, FramedFeatures


class Pcen(FramedFeatures):
    """(E / (1e-6 + M)^gain + bias)^power - bias^power, for the magnitudes E at 16-bit scale and their average M."""

    window_ms: float = Field(20.0, ge=1, le=1000)
    smoothing_ms: float = Field(395.0, ge=1, le=10000)
    gain: Fraction = 0.98
    bias: PositiveFloat = 2.0
    power: float = Field(0.5, gt=0, le=1)

    @property
    def size(self) -> int:
        return self.window // 2 + 1

    def build(self) -> tuple[Any, Any]:
        from kasr.nn import Spectrogram
        from kasr_plugins.pcen.layers import EnergyNorm

        window = self.window
        hamming = Spectrogram(window, self.hop, size=window, lead=window // 2, pedestal=0.08, name="spectrogram")
        return hamming, EnergyNorm(self, name="pcen")

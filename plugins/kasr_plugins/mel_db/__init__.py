"""Mel magnitudes in decibels, scaled to 0-1, as in Graphcore's Conformer example."""

from typing import Any

from pydantic import Field

from kasr.contracts import BandedFeatures


class MelDecibels(BandedFeatures):
    """These features cannot stream, because their floor is relative to the clip's peak."""

    min_hz: float = Field(125.0, ge=0)
    max_hz: float | None = Field(7600.0, gt=0)

    def build(self) -> tuple[Any, Any]:
        from kasr.nn import Spectrogram
        from kasr_plugins.mel_db.layers import Decibels

        window = self.window
        spectrogram = Spectrogram(window, self.hop, size=window, lead=window // 2, name="spectrogram")
        return spectrogram, Decibels(self, name="mel_db")

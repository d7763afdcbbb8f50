"""Log-mel filter-bank features."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from kasr.contracts import Features


class LogMel(Features):
    """log(1e-6 + power under triangular filters), spaced evenly on the HTK mel scale."""

    bands: int = Field(80, ge=1, le=512)
    window_ms: float = Field(25.0, ge=1, le=1000)
    hop_ms: float = Field(10.0, ge=1, le=1000)
    min_hz: NonNegativeFloat = 20.0
    max_hz: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.hop_ms > self.window_ms:
            raise ValueError("hop_ms is longer than window_ms, which would skip audio")
        if not self.min_hz < self.top_hz <= self.sample_rate / 2:
            raise ValueError("expected min_hz < max_hz <= sample_rate / 2")
        return self

    @property
    def size(self) -> int:
        return self.bands

    @property
    def hop(self) -> int:
        return round(self.sample_rate * self.hop_ms / 1000)

    @property
    def top_hz(self) -> float:
        return self.max_hz or self.sample_rate / 2

    def output_length(self, samples: int) -> int:
        return -(-samples // self.hop)

    def build(self) -> tuple[Any, Any]:
        from kasr.nn.spectrogram import Spectrogram, fft_size
        from kasr_plugins.log_mel.layers import LogFilterBank, mel_filters

        window = round(self.sample_rate * self.window_ms / 1000)
        filters = mel_filters(self.bands, fft_size(window), self.sample_rate, self.min_hz, self.top_hz)
        return Spectrogram(window, self.hop, name="spectrogram"), LogFilterBank(filters, name="log_mel")

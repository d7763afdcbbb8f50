"""Log-mel filter-bank features."""

from typing import Any

from kasr.contracts import BandedFeatures


class LogMel(BandedFeatures):
    """log(1e-6 + power under triangular filters), spaced evenly on the HTK mel scale."""

    def build(self) -> tuple[Any, Any]:
        from kasr.nn import Spectrogram, mel_filters
        from kasr_plugins.log_mel.layers import LogFilterBank

        spectrogram = Spectrogram(self.window, self.hop, name="spectrogram")
        filters = mel_filters(self.bands, spectrogram.size, self.sample_rate, self.min_hz, self.top_hz)
        return spectrogram, LogFilterBank(filters, name="log_mel")

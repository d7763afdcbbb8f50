"""Transcribing audio as it arrives."""

import numpy as np
import soxr

from kasr.data.samples import from_array, require_rate
from kasr.decoding.words import Transcript
from kasr.errors import UsageError
from kasr.inference.decoder import Search
from kasr.inference.runner import Channel


class Stream:
    """What `model.stream()` returns: one utterance of any length, fed in pieces of any size."""

    def __init__(self, channel: Channel, search: Search, model_rate: int, sample_rate: int) -> None:
        require_rate(sample_rate)
        self._channel, self._search, self._rate = channel, search, model_rate
        self._resampler = soxr.ResampleStream(sample_rate, model_rate, 1) if sample_rate != model_rate else None
        self._waiting, self._samples = np.zeros(0, np.float32), 0
        self._transcript, self._finished = Transcript(""), False

    def feed(self, samples: np.ndarray) -> Transcript:
        """Takes the next samples, [N] or [N, channels], and returns the transcript so far."""
        if self._finished:
            raise UsageError("This stream is finished. Start another with model.stream().")
        if not isinstance(samples, np.ndarray):
            raise UsageError(
                f"Expected a NumPy array, found {type(samples).__name__}. For raw PCM, use np.frombuffer(data, '<i2')."
            )
        return self._advance(from_array(samples, self._rate, self._rate), final=False)

    def finish(self) -> Transcript:
        """Ends the audio, and returns the whole transcript."""
        if not self._finished:
            self._finished = True
            self._advance(self._waiting[:0], final=True)
        return self._transcript

    def _advance(self, samples: np.ndarray, final: bool) -> Transcript:
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, last=final)
        self._samples += len(samples)
        samples, size = np.concatenate([self._waiting, samples]), self._channel.size
        ready = len(samples) // size * size
        for start in range(0, ready + final, size):
            self._search.feed(self._channel.send([samples[start : start + size]], [start == ready])[0])
        self._waiting = samples[ready:].copy()
        if ready or final:
            self._transcript = self._search.result(self._samples / self._rate, final)
        return self._transcript

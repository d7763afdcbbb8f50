"""Speech decoding as a session, which each task supplies; and the stream that users get on top of one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import soxr

from kasr.data.samples import from_array, require_rate
from kasr.decoding import Transcript
from kasr.errors import UsageError


class DecodingSession(ABC):
    """Decodes one recording of any length in constant memory. Files, streams and scoring all go through one."""

    @abstractmethod
    def feed(self, samples: np.ndarray) -> None:
        """Takes any number of float32 mono samples, at the model's sample rate."""

    @abstractmethod
    def partial(self) -> Transcript:
        """The transcript so far, which later audio may change."""

    @abstractmethod
    def finish(self) -> Transcript:
        """Ends the recording, and returns its final transcript. Only `loss` and `reset` may follow."""

    @abstractmethod
    def reset(self) -> None:
        """Forgets the recording, so that the session can take another."""

    def loss(self, labels: Sequence[int]) -> float | None:
        """-log P(labels) for the finished recording, or None if the session cannot tell."""
        return None


class Stream:
    """What `model.stream()` returns: one utterance of any length, fed in blocks of any size."""

    def __init__(self, session: DecodingSession, model_rate: int, sample_rate: int) -> None:
        require_rate(sample_rate)
        self._session, self._model_rate = session, model_rate
        self._resampler = soxr.ResampleStream(sample_rate, model_rate, 1) if sample_rate != model_rate else None
        self._final: Transcript | None = None

    def feed(self, samples: np.ndarray) -> Transcript:
        """Takes the next samples, [N] or [N, channels], and returns the transcript so far."""
        if self._final is not None:
            raise UsageError("This stream is finished. Start another with model.stream().")
        if not isinstance(samples, np.ndarray):
            raise UsageError(
                f"Expected a NumPy array, found {type(samples).__name__}. For raw PCM, use np.frombuffer(data, '<i2')."
            )
        samples = from_array(samples, self._model_rate, self._model_rate)
        self._session.feed(self._resampler.resample_chunk(samples) if self._resampler else samples)
        return self._session.partial()

    def finish(self) -> Transcript:
        """Ends the audio, and returns the whole transcript."""
        if self._final is None:
            if self._resampler:
                self._session.feed(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))
            self._final = self._session.finish()
        return self._final

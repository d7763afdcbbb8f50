"""Augmentations that simulate a narrow-band or compressed channel. Both keep the clip's length and timing."""

import io
from typing import Annotated

import av
import numpy as np
import soxr

from kasr.contracts import Range, WaveformAugmentation
from kasr_plugins.augment.options import centred_in, fixed

MIN_SAMPLE_RATE = 100
OPUS_SAMPLE_RATES = (8000, 12000, 16000, 24000, 48000)
MIN_BITRATE, MAX_BITRATE = 500, 256_000


class Resample(WaveformAugmentation):
    """Resamples to the sample rate `rate`, and back."""

    rate: Annotated[Range, centred_in(MIN_SAMPLE_RATE, 192_000)] = fixed(8000)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        low = max(MIN_SAMPLE_RATE, self.rate.draw_integer(rng, progress))
        if low >= rate:
            return samples
        return soxr.resample(soxr.resample(_with_tail(samples, rate), rate, low), low, rate)[: len(samples)]


class Codec(WaveformAugmentation):
    """Encodes with Opus at `bitrate` bits a second, and decodes."""

    bitrate: Annotated[Range, centred_in(MIN_BITRATE, MAX_BITRATE)] = fixed(3200)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        bitrate = min(MAX_BITRATE, max(MIN_BITRATE, self.bitrate.draw_integer(rng, progress)))
        opus_rate = next((each for each in OPUS_SAMPLE_RATES if each >= rate), OPUS_SAMPLE_RATES[-1])
        encoded = _encode(_at_rate(_with_tail(samples, rate), rate, opus_rate), opus_rate, bitrate)
        return _at_rate(_decode(encoded), OPUS_SAMPLE_RATES[-1], rate)[: len(samples)]


def _with_tail(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Appends enough silence that no rounding of lengths can cut into the clip."""
    return np.pad(samples, (0, 2 * sample_rate // MIN_SAMPLE_RATE))


def _at_rate(samples: np.ndarray, old: int, new: int) -> np.ndarray:
    return samples if old == new else soxr.resample(samples, old, new)


def _encode(samples: np.ndarray, sample_rate: int, bitrate: int) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="ogg") as container:
        stream = container.add_stream("libopus", rate=sample_rate, layout="mono", format="flt", bit_rate=bitrate)
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="flt", layout="mono")
        frame.sample_rate, frame.pts = sample_rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _decode(encoded: bytes) -> np.ndarray:
    """Decodes to 48 kHz with libopus, and removes the delay that the Ogg header declares.

    FFmpeg's own decoder would shift low-bitrate audio in time.
    """
    with av.open(io.BytesIO(encoded), "r") as file:
        decoder = av.AudioCodecContext.create("libopus", "r")
        decoder.extradata = file.streams.audio[0].codec_context.extradata
        decoder.layout, decoder.options = "mono", {"request_sample_fmt": "flt"}
        return np.concatenate([frame.to_ndarray()[0] for packet in file.demux() for frame in decoder.decode(packet)])

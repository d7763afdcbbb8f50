"""What a narrow or compressed channel does to speech. Both keep the clip's length and timing."""

import io
from typing import Annotated

import av
import numpy as np
import soxr

from kasr.contracts import Range, WaveformAugmentation
from kasr_plugins.augment.options import centred_in, fixed

MIN_RATE = 100
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
MIN_BITRATE, MAX_BITRATE = 500, 256_000


class Resample(WaveformAugmentation):
    """Resamples to `rate` and back."""

    rate: Annotated[Range, centred_in(MIN_RATE, 192_000)] = fixed(8000)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        low = max(MIN_RATE, self.rate.draw_integer(rng, progress))
        if low >= rate:
            return samples
        return soxr.resample(soxr.resample(_with_tail(samples, rate), rate, low), low, rate)[: len(samples)]


class Codec(WaveformAugmentation):
    """Encodes with Opus at `bitrate` bits a second, and decodes."""

    bitrate: Annotated[Range, centred_in(MIN_BITRATE, MAX_BITRATE)] = fixed(3200)

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        bitrate = min(MAX_BITRATE, max(MIN_BITRATE, self.bitrate.draw_integer(rng, progress)))
        opus_rate = next((each for each in OPUS_RATES if each >= rate), OPUS_RATES[-1])
        encoded = _encode(_at_rate(_with_tail(samples, rate), rate, opus_rate), opus_rate, bitrate)
        return _at_rate(_decode(encoded), OPUS_RATES[-1], rate)[: len(samples)]


def _with_tail(samples: np.ndarray, rate: int) -> np.ndarray:
    """With enough silence after it that no rounding of lengths can cut into the clip."""
    return np.pad(samples, (0, 2 * rate // MIN_RATE))


def _at_rate(samples: np.ndarray, old: int, new: int) -> np.ndarray:
    return samples if old == new else soxr.resample(samples, old, new)


def _encode(samples: np.ndarray, rate: int, bitrate: int) -> bytes:
    file = io.BytesIO()
    with av.open(file, "w", format="ogg") as container:
        stream = container.add_stream("libopus", rate=rate, layout="mono", format="flt", bit_rate=bitrate)
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _decode(encoded: bytes) -> np.ndarray:
    """At 48 kHz, less the delay that Ogg's header gives. FFmpeg's own decoder would shift low bitrates in time."""
    with av.open(io.BytesIO(encoded), "r") as file:
        decoder = av.AudioCodecContext.create("libopus", "r")
        decoder.extradata = file.streams.audio[0].codec_context.extradata
        decoder.layout, decoder.options = "mono", {"request_sample_fmt": "flt"}
        return np.concatenate([frame.to_ndarray()[0] for packet in file.demux() for frame in decoder.decode(packet)])

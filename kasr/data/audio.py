"""Reads audio from a file or from raw PCM in a pipe, all at once or in blocks, and writes WAV and MP3."""

import io
import itertools
import re
import time
import wave
from collections.abc import Iterator

import av
import numpy as np

from kasr.data.containers import Window
from kasr.data.ffmpeg import Frames, opened
from kasr.data.playback import Playback
from kasr.data.records import Audio
from kasr.data.samples import convert, scale_fault
from kasr.errors import AccessError, DataError, StoreError, some_of
from kasr.io import console

OUTAGE_WAITS = (5, 25, 30, *[60] * 9)  # ten minutes
_BLOCK_SECONDS = 30
_PCM_HEAD_BYTES = 4096
_FILE_HEADER = re.compile(
    rb"RIF[FX]|RF64|riff|fLaC|OggS|ID3[\x02-\x04]|....ftyp|\x1a\x45\xdf\xa3|FORM|\.snd|NIST_1A|caff|#!AMR|0&\xb2u|FLV\x01",
    re.DOTALL,
)


def read_audio(audio: Audio, rate: int) -> np.ndarray:
    """Mono samples at the sample rate `rate`. An object store's outage is waited out, so that training survives it."""
    for seconds in OUTAGE_WAITS:
        try:
            return convert(*decode(audio), rate)
        except AccessError:
            raise
        except StoreError as error:
            console.warn(f"{error} Trying again in {seconds} s.")
            time.sleep(seconds)
    return convert(*decode(audio), rate)


def decode(audio: Audio) -> tuple[np.ndarray, int]:
    """Samples [N, channels] and their sample rate. It prints no warnings, since the data check has printed them."""
    playback = Playback(audio)
    return np.concatenate(list(blocks_of(playback, _BLOCK_SECONDS, warn=False))), playback.rate


def read_blocks(audio: Audio, seconds: float) -> tuple[int, float | None, Iterator[np.ndarray]]:
    """The file's sample rate, the clip's duration according to the header, and blocks [N, channels] of `seconds`."""
    playback = Playback(audio)
    blocks = blocks_of(playback, seconds)
    blocks = itertools.chain([next(blocks)], blocks)
    return playback.rate, audio.duration or (playback.seconds and max(0, playback.seconds - audio.offset)), blocks


def blocks_of(playback: Playback, seconds: float, warn: bool = True) -> Iterator[np.ndarray]:
    """Blocks of the clip's selected channels, with their scale checked. Only the last block may be shorter."""
    pending, count = [], 0
    for chunk in playback:
        pending.append(chunk)
        count, size = count + len(chunk), max(1, round(seconds * playback.rate))
        if count >= size:
            samples = np.concatenate(pending)
            for start in range(0, count - size + 1, size):
                yield _select_channels(playback.audio, samples[start : start + size])
            pending, count = [samples[count - count % size :]], count % size
    if count:
        yield _select_channels(playback.audio, np.concatenate(pending))
    if warn and playback.warnings:
        console.warn(f"{playback.audio}: {some_of(dict.fromkeys(playback.warnings), 3, '; ')}.")


def _select_channels(audio: Audio, samples: np.ndarray) -> np.ndarray:
    if audio.channel is not None:
        channels = np.atleast_1d(audio.channel)
        if channels.max() >= samples.shape[1]:
            raise DataError(f"{audio}: there is no channel {channels.max()} among {samples.shape[1]}. Count from 0.")
        samples = samples[:, channels]
    if fault := scale_fault(samples):
        raise DataError(f"{audio}: the samples {fault}")
    return samples


def pcm_blocks(pipe: io.BufferedIOBase) -> Iterator[np.ndarray]:
    """Mono 16-bit little-endian samples, each block as soon as it arrives."""
    data = pipe.read(8)
    if data >= b"\xff\xe0":  # This is the sync word of MP3 and AAC, but it is also a valid sample.
        data += pipe.read(_PCM_HEAD_BYTES)
    if _FILE_HEADER.match(data) or (data >= b"\xff\xe0" and _is_compressed_audio(data)):
        raise DataError(
            "Standard input is an audio file, but must be raw 16-bit mono PCM. Name the file instead, "
            "convert it with `ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -`, or record with `arecord -t raw -f S16_LE`."
        )
    while len(data) > 1 or len(data := data + pipe.read1(8192)) > 1 or len(data := data + pipe.read(1)) > 1:
        end = len(data) // 2 * 2
        yield np.frombuffer(data[:end], "<i2")
        data = data[end:]
    if data:
        console.warn("Standard input ended in the middle of a sample. Is it 16-bit PCM?")


def _is_compressed_audio(data: bytes) -> bool:
    """Whether the bytes begin with two valid frames of MP3 or AAC."""
    file = Window(io.BytesIO(data), 0, len(data))
    try:
        with opened(file, "", {"format_whitelist": "mp3,aac"}) as container:
            frames = Frames(container.streams.audio[0], file, "")
            return len(list(itertools.islice(frames, 2))) == 2 and not frames.damaged
    except DataError:
        return False


def wav_bytes(samples: np.ndarray, rate: int) -> bytes:
    """A 16-bit mono WAV file of float samples."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def mp3_bytes(samples: np.ndarray, rate: int) -> bytes:
    """A small mono MP3 file of float samples, which every browser plays."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp3") as container:
        stream = container.add_stream("libmp3lame", rate=rate, layout="mono", format="fltp", bit_rate=48_000)
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()

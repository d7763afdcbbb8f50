"""Audio at any rate and channel count, as mono float32 at the rate that a model wants."""

import itertools
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile
import soxr

from kasr import console
from kasr.data.containers import open_bytes, raise_failure, shortfall, states_length
from kasr.data.ffmpeg import ffmpeg_blocks
from kasr.data.records import Audio
from kasr.errors import DataError, StoreError, UsageError

UNKNOWN_LENGTH = 2**62  # libsndfile's frame count for a stream that does not state one is above this.
SEGMENT_SLACK_SECONDS = 0.05  # Manifests round their durations.
SHORTFALL_SECONDS = 0.15  # An MP3 may hold a frame or two less than it states.
OUTAGE_WAITS = (5, 25, 30, *[60] * 9)  # ten minutes
_FFMPEG_BLOCK_SECONDS = 5.0
_EMPTY = "{}: the file holds no samples. Replace or remove it."


def read_audio(audio: Audio, rate: int) -> np.ndarray:
    """It waits for a store that fails, since hours of training or scoring may hang on this one clip."""
    for seconds in OUTAGE_WAITS:
        try:
            return convert(*decode(audio), rate)
        except StoreError as error:
            console.warn(f"{error} Trying again in {seconds} s.")
            time.sleep(seconds)
    return convert(*decode(audio), rate)


def audio_seconds(audio: Audio) -> float:
    """The clip's length, found by decoding it."""
    rate, _, blocks = read_blocks(audio, _FFMPEG_BLOCK_SECONDS)
    return sum(map(len, blocks)) / rate


def from_array(samples: np.ndarray, native_rate: int, rate: int) -> np.ndarray:
    """A caller's samples, [N] or [N, channels], as floats in +-1 or as 8, 16 or 32-bit PCM."""
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and samples.shape[1] > max(8, samples.shape[0])):
        raise UsageError(f"Expected samples shaped [N] or [N, channels], found {list(samples.shape)}.")
    if native_rate <= 0:
        raise UsageError(f"Expected a sample rate above 0, found {native_rate}.")
    if samples.dtype in (np.int16, np.int32):
        samples = samples / -float(np.iinfo(samples.dtype).min)
    elif samples.dtype == np.uint8:
        samples = samples / 128.0 - 1
    elif samples.dtype.kind != "f":
        raise UsageError(f"Expected float, int16, int32 or uint8 samples, found {samples.dtype}.")
    if not np.isfinite(samples).all():
        raise UsageError("The samples hold NaN or infinite values.")
    return convert(samples.astype(np.float32), native_rate, rate)


def convert(samples: np.ndarray, native_rate: int, rate: int) -> np.ndarray:
    mono = samples.mean(axis=1) if samples.ndim == 2 else samples
    if native_rate == rate or not len(mono):
        return mono
    resampled = soxr.resample(mono, native_rate, rate)
    return resampled if len(resampled) else mono[:1]


def _open_sound_file(audio: Audio, source: Any) -> soundfile.SoundFile | None:
    """The open file, or None where libsndfile cannot serve and FFmpeg should try."""
    try:
        file = soundfile.SoundFile(source)
    except (soundfile.LibsndfileError, TypeError, UnicodeError):
        raise_failure(source)
        return None
    missing, exact = shortfall(file), file.frames < UNKNOWN_LENGTH and states_length(file)
    raise_failure(source)
    if exact and not missing:
        return file
    file.close()
    if missing:
        raise DataError(f"{audio}: {missing}, so it is truncated. Copy it again.")
    return None


def _span(audio: Audio, frames: int, rate: int) -> tuple[int, int]:
    if not frames:
        raise DataError(_EMPTY.format(audio))
    start = round(audio.offset * rate)
    stop = frames if audio.duration is None else start + round(audio.duration * rate)
    if start >= min(stop, frames) or stop > frames + SEGMENT_SLACK_SECONDS * rate:
        raise DataError(
            f"{audio}: {start / rate:g} s to {stop / rate:g} s is not inside the file's "
            f"{frames / rate:g} s. Correct the offset or duration."
        )
    return start, min(stop, frames)


def decode(audio: Audio) -> tuple[np.ndarray, int]:
    """[N, channels] at the file's own rate."""
    rate, _, blocks = read_blocks(audio)
    return np.concatenate(list(blocks)), rate


def read_blocks(audio: Audio, seconds: float | None = None) -> tuple[int, float | None, Iterator[np.ndarray]]:
    """The file's own rate, the clip's length as the header has it, and blocks [N, channels] of about `seconds`."""
    source = open_bytes(audio)
    if file := _open_sound_file(audio, source):
        try:
            start, stop = _span(audio, file.frames, file.samplerate)
        except DataError:
            file.close()
            raise
        size = max(1, round(seconds * file.samplerate)) if seconds else stop - start
        return file.samplerate, (stop - start) / file.samplerate, _sound_file_blocks(audio, file, start, stop, size)
    decoded = ffmpeg_blocks(source, str(audio), seconds or _FFMPEG_BLOCK_SECONDS)
    first = next(decoded, None)
    if first is None:
        raise DataError(_EMPTY.format(audio))
    _, rate, length = first
    blocks = _inside(audio, (block for block, _, _ in itertools.chain([first], decoded)), rate)
    return rate, audio.duration or (length and max(0, length - audio.offset)), blocks


def _sound_file_blocks(
    audio: Audio, file: soundfile.SoundFile, start: int, stop: int, size: int
) -> Iterator[np.ndarray]:
    with file:
        try:
            if start:
                file.seek(start)
            for place in range(start, stop, size):
                wanted = min(size, stop - place)
                block = file.read(wanted, dtype="float32", always_2d=True)
                raise_failure(file.name)
                end = place + len(block)
                if len(block) < wanted and (end == start or stop - end > SHORTFALL_SECONDS * file.samplerate):
                    raise DataError(
                        f"{audio}: the audio ends after {end / file.samplerate:.2f} of "
                        f"{file.frames / file.samplerate:.2f} s, so it is truncated. Copy it again."
                    )
                if len(block):
                    yield _wanted(audio, block)
        except soundfile.LibsndfileError as error:
            raise_failure(file.name)
            raise DataError(f"{audio}: the audio is truncated or damaged ({error}). Copy it again.") from error


def _inside(audio: Audio, blocks: Iterator[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """The clip's share of a whole file's blocks."""
    start, seen = round(audio.offset * rate), 0
    stop = sys.maxsize if audio.duration is None else start + round(audio.duration * rate)
    for block in blocks:
        if len(part := block[max(0, start - seen) : stop - seen]):
            yield _wanted(audio, part)
        if (seen := seen + len(block)) >= stop > start:
            return
    _span(audio, seen, rate)


def _wanted(audio: Audio, samples: np.ndarray) -> np.ndarray:
    """The clip's channels of a block, checked."""
    if audio.channel is not None:
        if audio.channel >= samples.shape[1]:
            raise DataError(f"{audio}: there is no channel {audio.channel} among {samples.shape[1]}. Count from 0.")
        samples = samples[:, audio.channel, None]
    if not np.isfinite(samples).all():
        raise DataError(f"{audio}: the audio holds NaN or infinite samples. Export it again.")
    return samples

"""Audio at any rate and channel count, as mono float32 at the rate that a model wants."""

import os
import re

import numpy as np
import soundfile
import soxr

from kasr import console
from kasr.data.records import Audio
from kasr.errors import DataError, UsageError

#: The longest clip to transcribe. Attention's memory grows with the square of the length.
MAX_SECONDS = 300
UNKNOWN_LENGTH = 2**62  # libsndfile's frame count for a stream that does not state one is above this.
SEGMENT_SLACK_SECONDS = 0.05  # Manifests round their durations.
_PLACEHOLDER_SIZE = 0x7FFF0000  # What programs that write WAV to a pipe put in the header.


def read_audio(audio: Audio, rate: int) -> np.ndarray:
    samples, native_rate = decode(audio)
    if not np.isfinite(samples).all():
        raise DataError(f"{audio.path}: the audio holds NaN or infinite samples. Export it again.")
    return convert(samples, native_rate, rate)


def audio_seconds(audio: Audio) -> float:
    """The clip's length, from the header where there is one."""
    if file := open_sound_file(audio):
        with file:
            start, stop = _span(audio, file.frames, file.samplerate)
            return (stop - start) / file.samplerate
    samples, rate = decode(audio)
    return len(samples) / rate


def too_long(name: object, seconds: float) -> str | None:
    """Why the clip cannot be transcribed in one piece, if it cannot."""
    if seconds <= MAX_SECONDS:
        return None
    return f"{name}: {seconds:.0f} s is over the {MAX_SECONDS} s that a clip may last. Split the recording at pauses."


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


def open_sound_file(audio: Audio) -> soundfile.SoundFile | None:
    """The open file, or None where libsndfile cannot serve and FFmpeg should try."""
    if not os.path.isfile(audio.path):
        cause = "this is a folder, not an audio file" if os.path.isdir(audio.path) else "no such audio file"
        raise DataError(f"{audio.path}: {cause}. Correct the path.")
    try:
        file = soundfile.SoundFile(audio.path)
    except (soundfile.LibsndfileError, TypeError):
        return None
    sizes = re.search(r"^\s*data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    if sizes and int(sizes[2]) + 1 < int(sizes[1]) < _PLACEHOLDER_SIZE:
        file.close()
        raise DataError(f"{audio.path}: the file ends after {sizes[2]} of {sizes[1]} bytes. Copy it again.")
    if file.frames >= UNKNOWN_LENGTH:
        file.close()
        return None
    return file


def _span(audio: Audio, frames: int, rate: int) -> tuple[int, int]:
    if not frames:
        raise DataError(f"{audio.path}: the file holds no samples. Replace or remove it.")
    start = round(audio.offset * rate)
    stop = frames if audio.duration is None else start + round(audio.duration * rate)
    if start >= min(stop, frames) or stop > frames + SEGMENT_SLACK_SECONDS * rate:
        raise DataError(
            f"{audio.path}: {start / rate:g} s to {stop / rate:g} s is not inside the file's "
            f"{frames / rate:g} s. Correct the offset or duration."
        )
    return start, min(stop, frames)


def decode(audio: Audio) -> tuple[np.ndarray, int]:
    """[N, channels] at the file's own rate."""
    if file := open_sound_file(audio):
        with file:
            start, stop = _span(audio, file.frames, file.samplerate)
            try:
                if start:
                    file.seek(start)
                return file.read(stop - start, dtype="float32", always_2d=True), file.samplerate
            except soundfile.LibsndfileError as error:
                raise DataError(f"{audio.path}: the audio is damaged ({error}). Copy it again.") from error
    samples, rate = _decode_with_ffmpeg(audio)
    return samples[slice(*_span(audio, len(samples), rate))], rate


def _decode_with_ffmpeg(audio: Audio) -> tuple[np.ndarray, int]:
    unreadable = f"{audio.path}: this is not audio that can be read"
    try:
        import av
    except ImportError as error:
        raise DataError(f"{unreadable} without PyAV. Install `av`, or convert it to WAV.") from error
    try:
        # A playlist posing as audio must not make FFmpeg open anything but local files.
        with av.open(str(audio.path.absolute()), options={"protocol_whitelist": "file"}) as container:
            if not container.streams.audio:
                raise DataError(f"{audio.path}: the file has no sound track.")
            stream, to_float = container.streams.audio[0], av.AudioResampler(format="fltp")
            frames = [out for frame in [*container.decode(stream), None] for out in to_float.resample(frame)]
    except av.FFmpegError as error:
        if console.verbose():
            console.say(f"FFmpeg: {error}")
        raise DataError(f"{unreadable}. Convert it to WAV or FLAC.") from error
    if not frames:
        return np.zeros((0, 1), np.float32), 1
    return np.concatenate([frame.to_ndarray().T for frame in frames]), frames[0].sample_rate

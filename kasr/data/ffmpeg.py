"""What libsndfile cannot open, such as M4A and the sound of a video, through PyAV."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kasr import console
from kasr.data.containers import raise_failure
from kasr.errors import DataError

_MICROSECONDS = 1e6


@contextlib.contextmanager
def opened(source: Any, what: str, formats: str, name: str = "") -> Iterator[Any]:
    """PyAV's container for a path or an open file. An error says that it is not `what`, and suggests `formats`."""
    unreadable = f"{name or source}: this is not {what} that can be read"
    try:
        import av
    except ImportError as error:
        raise DataError(f"{unreadable} without PyAV. Install `av`.") from error
    local = isinstance(source, Path)
    if not local:
        source.seek(0)
    try:
        # A playlist posing as a recording must not make FFmpeg open anything but local files.
        options = {"protocol_whitelist": "file" if local else "none"}
        with av.open(
            str(source.absolute()) if local else source, "r", options=options, metadata_errors="ignore"
        ) as file:
            yield file
        raise_failure(source)
    except (av.FFmpegError, ValueError) as error:
        raise_failure(source)
        if console.verbose():
            console.say(f"FFmpeg: {error}")
        raise DataError(f"{unreadable}. Convert it to {formats}.") from error


def ffmpeg_blocks(source: Any, name: str, seconds: float) -> Iterator[tuple[np.ndarray, int, float | None]]:
    """Blocks [N, channels] of the first sound track, each with the rate and the file's stated length."""
    with opened(source, "audio", "WAV or FLAC", name) as file:
        from av import AudioResampler

        if not file.streams.audio:
            raise DataError(f"{name}: the file has no sound track.")
        length = file.duration / _MICROSECONDS if file.duration and file.duration > 0 else None
        parts, size = [], 0
        for samples, rate in _decoded(file, AudioResampler(format="fltp")):
            parts.append(samples)
            if (size := size + len(samples)) >= seconds * rate:
                yield np.concatenate(parts), rate, length
                parts, size = [], 0
        if size:
            yield np.concatenate(parts), rate, length


def _decoded(file: Any, to_float: Any) -> Iterator[tuple[np.ndarray, int]]:
    for count, frame in enumerate(itertools.chain(file.decode(file.streams.audio[0]), [None])):
        if not count and frame and frame.time and file.streams.video:
            # Subtitles count from the first picture, which may come before the sound.
            late = round((frame.time - (file.start_time or 0) / _MICROSECONDS) * frame.sample_rate)
            for left in range(late, 0, -frame.sample_rate):
                yield np.zeros((min(left, frame.sample_rate), frame.layout.nb_channels), np.float32), frame.sample_rate
        for converted in to_float.resample(frame):
            yield converted.to_ndarray().T, converted.sample_rate

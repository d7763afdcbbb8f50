"""Videos and folders of frames, as RGB arrays."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kasr.data.ffmpeg import opened
from kasr.errors import DataError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
#: Images do not say how fast they follow each other. This rate only gives a folder a length in seconds.
FOLDER_FRAME_RATE = 25.0
#: A translator takes one sentence, and a whole film would not fit in memory.
MAX_SECONDS = 300


def natural_order(name: object) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def _images(path: Path) -> list[Path] | None:
    """The frames of a folder or of a pattern such as `clip/*.png`; None for a video file."""
    if path.is_file():
        return None
    if not path.is_dir() and "*" not in path.name:
        raise DataError(f"{path}: no such video or folder of frames.")
    found = path.glob("*") if path.is_dir() else path.parent.glob(path.name)
    images = [each for each in found if each.suffix.lower() in IMAGE_SUFFIXES and not each.name.startswith(".")]
    if not images:
        raise DataError(f"{path}: there are no frames in it. Expected files that end in {', '.join(IMAGE_SUFFIXES)}.")
    return sorted(images, key=natural_order)


@contextlib.contextmanager
def _stream(path: Path) -> Iterator[Any]:
    with opened(path, "a video", "MP4") as file:
        if not file.streams.video:
            raise DataError(f"{path}: the file has no picture.")
        yield file.streams.video[0]


def _rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or FOLDER_FRAME_RATE)


def _limited(path: Path, frames: int, seconds: float) -> tuple[int, float]:
    if not frames:
        raise DataError(f"{path}: the video has no frames.")
    if seconds > MAX_SECONDS:
        raise DataError(f"{path}: it lasts {seconds:.0f} s, and the limit is {MAX_SECONDS}. Cut it into sentences.")
    return frames, seconds


def measure_video(path: Path) -> tuple[int, float]:
    """Its frames and seconds, without decoding it."""
    if images := _images(path):
        return _limited(path, len(images), len(images) / FOLDER_FRAME_RATE)
    with _stream(path) as stream:
        frames = stream.frames or sum(packet.size > 0 for packet in stream.container.demux(stream))
        return _limited(path, frames, frames / _rate(stream))


def read_video(path: Path, size: int, frame_rate: float) -> np.ndarray:
    """uint8 [T, size, size, 3], upright. A video file's frames are dropped or repeated to match `frame_rate`."""
    from PIL import Image, ImageOps

    def square(image: Any) -> np.ndarray:
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))

    measure_video(path)
    frames, times = [], []
    if images := _images(path):
        for file in images:
            try:
                with Image.open(file) as image:
                    frames.append(square(ImageOps.exif_transpose(image)))
            except (OSError, Image.DecompressionBombError) as error:
                raise DataError(f"{file}: this is not an image that can be read.") from error
        return np.stack(frames)
    with _stream(path) as stream:
        rate = _rate(stream)
        for frame in stream.container.decode(stream):
            times.append(len(frames) / rate if frame.time is None else frame.time)
            frames.append(np.rot90(square(frame.to_image()), round(frame.rotation / 90)))
    _, seconds = _limited(path, len(frames), times[-1] - times[0] + 1 / rate if frames else 0)
    wanted = times[0] + (np.arange(max(1, round(seconds * frame_rate))) + 0.5) / frame_rate
    return np.stack([frames[place] for place in np.searchsorted(times, wanted, "right") - 1])

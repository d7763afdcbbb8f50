"""Videos and folders of frames, as RGB arrays."""

import contextlib
import hashlib
import itertools
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from kasr.data.containers import open_bytes, parts_of
from kasr.data.ffmpeg import Frames, opened
from kasr.data.records import digest_of
from kasr.errors import DataError, require_packages
from kasr.io import console, storage

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
#: A folder of images has no frame rate. This one is only used to give it a duration.
FOLDER_FRAME_RATE = 25.0
#: A translator takes one sentence, and a whole film would not fit in memory.
MAX_SECONDS = 300
#: A decoder holds back at most this many frames to reorder them.
_REORDERED = 16


@dataclass(frozen=True, slots=True)
class VideoSegment:
    """The frames that are shown from `start` until `end`, in seconds."""

    path: Path
    start: float
    end: float | None

    def __str__(self) -> str:
        return f"{self.path}@{self.start:g}"


Video: TypeAlias = Path | VideoSegment


def natural_order(name: object) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def files_of(video: Video) -> list[Path]:
    """The video's file, or its frames' files."""
    path = video.path if isinstance(video, VideoSegment) else video
    return _images(path) or [path]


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
    # In t_0.04 and t_0.2 the digits after the point are a fraction, but in take1.9 and take1.10 they are a counter.
    counts = sorted(int(digits) for each in images for digits in re.findall(r"\d\.(\d+)", each.stem)[-1:])
    if all(after == before + 1 for before, after in itertools.pairwise(counts)):
        return sorted(images, key=natural_order)

    def padded(number: re.Match[str]) -> str:
        return f"{number[1].zfill(20)}.{(number[2] or '').ljust(20, '0')}"

    return sorted(images, key=lambda each: re.sub(r"(\d+)(?:\.(\d+))?", padded, each.stem))


def measure_video(video: Video) -> tuple[int, float, int]:
    """The number of frames that are shown, their duration in seconds, and the video's identity."""
    if isinstance(video, Path) and (images := _images(video)):
        _check_length(video, len(images), len(images) / FOLDER_FRAME_RATE)
        return len(images), len(images) / FOLDER_FRAME_RATE, digest_of(*map(_checked_image, images))
    digests, times, end = _decoded(video, lambda frame, packet: hashlib.sha256(packet).digest(), warn=True)
    return len(times), end - times[0], digest_of(*sorted(digests))


def read_video(video: Video, size: int, frame_rate: float) -> np.ndarray:
    """uint8 [T, size, size, 3], as a player shows it. A file's frames are dropped or repeated to match `frame_rate`."""
    require_packages("Reading video frames", "PIL")
    from PIL import Image

    def square(image: Any) -> np.ndarray:
        return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))

    if isinstance(video, Path) and _images(video):
        return np.stack(map_pictures(video, lambda picture: square(Image.fromarray(picture))))
    frames, times, end = _decoded(video, lambda frame, packet: _upright(square(frame.to_image()), frame))
    wanted = times[0] + (np.arange(max(1, round((end - times[0]) * frame_rate))) + 0.5) / frame_rate
    return np.stack([frames[index] for index in np.searchsorted(times, wanted, "right") - 1])


def map_pictures(video: Video, keep: Callable[[np.ndarray], Any]) -> list[Any]:
    """What `keep` makes of each upright RGB picture in turn, at the video's own size and frame rate."""
    if not (isinstance(video, Path) and (images := _images(video))):
        return _decoded(video, lambda frame, packet: keep(_upright(frame.to_ndarray(format="rgb24"), frame)))[0]
    _check_length(video, len(images), len(images) / FOLDER_FRAME_RATE)
    return [keep(_picture(file)) for file in images]


def _picture(file: Path) -> np.ndarray:
    with _image(file) as image:
        from PIL import Image, ImageOps

        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image.convert("RGB"))


@contextlib.contextmanager
def _image(file: Path) -> Iterator[Any]:
    require_packages("Reading video frames", "PIL")
    from PIL import Image

    try:
        with Image.open(file) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{file}: this is not an image that can be read.") from error


def _checked_image(file: Path) -> bytes:
    with _image(file) as image:
        image.load()
    return hashlib.sha256(storage.read_bytes(file)).digest()


def _upright(picture: np.ndarray, frame: Any) -> np.ndarray:
    """Applies the display matrix, which takes the point (x, y) to (a x + c y, b x + d y)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return picture
    a, b, _, c, d = struct.unpack_from("=5i", matrix)
    if abs(b) > abs(a):
        picture, a, d = picture.swapaxes(0, 1), c, b
    return picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _decoded(video: Video, keep: Callable[[Any, Any], Any], warn: bool = False) -> tuple[list[Any], list[float], float]:
    """What `keep` makes of each frame and its packet, the frames' times, and when the last of them ends."""
    segment = video if isinstance(video, VideoSegment) else VideoSegment(video, 0.0, None)
    path, kept, times = segment.path, [], list[float]()
    if not path.is_file() and _images(path):
        raise DataError(f"{path}: a folder of frames has no times to cut by. Give each sentence a folder of its own.")
    with open_bytes(path, None, path, "video") as file:
        if len(parts_of(file, path)) > 1:
            raise DataError(f"{path}: this is several videos joined byte by byte. Join them with ffmpeg's concat.")
        with opened(file, f"{path}: this is not a video that can be read. Convert it to MP4.") as container:
            if not container.streams.video:
                raise DataError(f"{path}: the file has no picture.")
            frames = Frames(container.streams.video[0], file, path)
            end = 0.0
            for time, end, frame, packet in _timed(frames, segment.start):
                middle = (time + end) / 2
                if segment.end is not None and middle >= segment.end:
                    break
                if middle >= segment.start:
                    times.append(time)
                    kept.append(keep(frame, packet))
                    last = end
                    _check_length(video, 1, end - times[0])
            else:
                stop = segment.start if segment.end is None else segment.end
                if end and (not times or stop > end + max(0.05, last - times[-1])):
                    raise DataError(
                        f"{path}: {segment.start:g} s to {stop:g} s is not inside the video's {end:.2f} s. "
                        "Correct the times, or remove them if the file is already cut."
                    )
    _check_length(video, len(times), 0)
    if warn and frames.damaged:
        console.warn(f"{video}: {frames.damaged} of its frames are damaged. The previous frame replaces each.")
    return kept, times, last


def _timed(frames: Frames, start: float) -> Iterator[tuple[float, float, Any, Any]]:
    """Yields each frame's start and end time, the frame and its packet, from a key frame before `start`."""
    stream = frames.stream
    period = 1 / float(stream.guessed_rate or FOLDER_FRAME_RATE)
    # AVI counts frames as they are decoded, so the first is shown at 0 whatever its timestamp.
    first = next(iter(frames), None) if stream.container.format.name == "avi" else None
    origin = first[0].time or 0.0 if first else frames.origin
    if first or start > 1:
        stream.container.seek(int((max(0, start - 1) + frames.origin) / stream.time_base), stream=stream)
    # Frames come in the order in which they are shown, but AVI's timestamps come in the order of decoding.
    pending: list[tuple[Any, Any]] = []
    stamps: list[float] = []
    for count, pair in enumerate(itertools.chain(frames, [None])):
        if pair:
            pending.append(pair)
            stamps = sorted([*stamps, count * period if pair[0].time is None else pair[0].time - origin])
        while len(pending) > (_REORDERED if pair else 0):
            (frame, packet), time = pending.pop(0), stamps.pop(0)
            if stamps:
                period = stamps[0] - time
            elif frame.duration and frame.duration * stream.time_base > period / 2:
                period = float(frame.duration * stream.time_base)
            yield time, time + period, frame, packet


def _check_length(video: Video, frames: int, seconds: float) -> None:
    if not frames:
        raise DataError(f"{video}: the video has no frames.")
    if seconds > MAX_SECONDS:
        raise DataError(f"{video}: it lasts over the limit of {MAX_SECONDS} s. List its sentences, with start and end.")

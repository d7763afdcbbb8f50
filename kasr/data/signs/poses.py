"""pose-format's `.pose` files, and what their headers say of the points."""

import contextlib
import functools
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kasr.errors import DataError, require_extra

SUFFIX, HAND_POINTS = ".pose", 21
#: A file is read whole. An hour of MediaPipe's 576 points is about 1 GB.
MAX_BYTES = 2_000_000_000
#: The body's points that take part in signing.
_SIGNING = re.compile(r"nose|shoulder|elbow|wrist", re.IGNORECASE)
_READING = threading.Lock()  # pose-format keeps the last header in a global.


@dataclass(frozen=True)
class Poses:
    """The first person's `points` [frames, points, dimensions], with NaN for those that were not found."""

    points: np.ndarray
    frame_rate: float
    #: Each component's name, and the names of its points.
    components: dict[str, list[str]]

    @property
    def estimator(self) -> str:
        return "pose:" + "+".join(self.components)

    def roles(self) -> dict[str, Any]:
        """The keys of `features` that say which points are which."""
        hands, body, start = {}, dict[str, int](), 0
        for component, names in self.components.items():
            if "hand" in component.lower() and len(names) == HAND_POINTS:
                hands["right" in component.lower()] = start
            elif not body and any("shoulder" in name.lower() for name in names):
                body = {name.lower(): start + place for place, name in enumerate(names) if _SIGNING.search(name)}
            start += len(names)
        others = {name: re.sub("^left|^l", lambda side: "right" if side[0] == "left" else "r", name) for name in body}
        pairs = {name: (body[name], body[other]) for name, other in others.items() if other != name and other in body}
        return {
            "hands": (hands[False], hands[True]) if len(hands) == 2 else None,
            "points": tuple(body.values()) or None,
            "shoulders": next((pair for name, pair in pairs.items() if "shoulder" in name), None),
            "pairs": tuple(pairs.values()),
        }


def read_poses(path: Path) -> Poses:
    try:
        status = path.stat()
        if status.st_size > MAX_BYTES:
            raise DataError(f"{path}: this has over {MAX_BYTES / 1e9:g} GB, which is the limit. Divide it.")
        with _READING:
            return _read(path, (status.st_ino, status.st_mtime_ns))
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error


@functools.lru_cache(2)
def _read(path: Path, version: tuple[int, int]) -> Poses:
    require_extra("signs", "pose_format")
    from pose_format import Pose

    content = path.read_bytes()
    with contextlib.suppress(Exception):  # It has no exception of its own for a damaged file.
        pose = Pose.read(content)
        found = pose.body.confidence[:, 0, :, None] > 0
        points = np.where(found, np.ma.getdata(pose.body.data)[:, 0], np.nan).astype(np.float32)
        return Poses(points, float(pose.body.fps), {each.name: list(each.points) for each in pose.header.components})
    raise DataError(f"{path}: this is not a complete .pose file with a person in it. Write it again.")

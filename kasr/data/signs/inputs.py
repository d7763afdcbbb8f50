"""Sign features and landmarks in `.npy`, HDF5 and `.pose` files."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kasr.data.records import Dataset, Record, digest_of
from kasr.data.signs import poses
from kasr.data.signs.video import natural_order
from kasr.errors import DataError, require_packages, some_of
from kasr.io import storage

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
FEATURE_SUFFIXES = (".npy", poses.SUFFIX, *HDF5_SUFFIXES)
#: The limits for one sentence. Attention's memory grows with the square of the number of frames.
MAX_FRAMES, MAX_VALUES = 8192, 2**25


@dataclass(frozen=True, slots=True)
class FeatureFile:
    """A `.npy` or `.pose` file, or `key` of an HDF5 file, which may hold augmented copies as `key_0` and so on.

    A segment lasts from `start` to `end`, in seconds. Only a `.pose` file knows its own `frame_rate`.
    """

    path: Path
    key: str | None = None
    start: float | None = None
    end: float | None = None
    frame_rate: float | None = None

    def __str__(self) -> str:
        key, start = "" if self.key is None else f":{self.key}", "" if self.start is None else f"@{self.start:g}"
        return f"{self.path}{key}{start}"

    @property
    def poses(self) -> poses.Poses | None:
        return poses.read_poses(self.path) if self.path.suffix.lower() == poses.SUFFIX else None


class _Hdf5:
    def __init__(self, path: Path) -> None:
        require_packages("Reading HDF5", "h5py")
        import h5py

        names: list[str] = []
        try:
            self.file = h5py.File(path, "r", locking=False)
            self.file.visit_links(names.append)
            self.keys = {name for name in names if not isinstance(self.file.get(name), h5py.Group)}
        except (OSError, RuntimeError) as error:
            raise DataError(f"{path}: this is not an HDF5 file that can be read ({error}).") from error
        numbered = [match for key in self.keys if (match := re.fullmatch(r"(\d+)_(\d{1,3})", key))]
        self.copies = 1 + max((int(match[2]) for match in numbered), default=-1)


@functools.lru_cache(16)
def _opened(path: Path, version: tuple[int, int]) -> _Hdf5:
    return _Hdf5(path)


def _hdf5(path: Path) -> _Hdf5:
    try:
        status = path.stat()
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error
    return _opened(path, (status.st_ino, status.st_mtime_ns))


def hdf5_keys(path: Path) -> list[str]:
    """Every array's key; or one key per video in SLTUNet's layout, where videos count from 0 and have equal copies."""
    opened = _hdf5(path)
    videos = [str(index) for index in range(len(opened.keys) // max(1, opened.copies))]
    if opened.keys == {f"{video}_{copy}" for video in videos for copy in range(opened.copies)}:
        return videos
    return sorted(opened.keys, key=natural_order)


def _copies(features: FeatureFile | np.ndarray) -> list[Any]:
    """The augmented copies of the features, as arrays that have not been read yet."""
    if isinstance(features, np.ndarray):
        return [features]
    path, key = features.path, features.key
    if found := features.poses:
        return [found.points]
    if key is None:
        if path.suffix.lower() in HDF5_SUFFIXES:
            raise DataError(f"{path}: an HDF5 file holds many sentences. Give the row a key.")
        try:
            return [storage.despite_parser_race(lambda: np.lib.format.open_memmap(path, "r"))]
        except OSError as error:
            raise DataError(f"{path}: cannot be read: {error.strerror}.") from error
        except (ValueError, EOFError) as error:
            raise DataError(f"{path}: this is not a complete .npy file of numbers. Use numpy.save.") from error
    opened = _hdf5(path)
    keys = [key] if key in opened.keys or not opened.copies else [f"{key}_{copy}" for copy in range(opened.copies)]
    if missing := [each for each in keys if each not in opened.keys]:
        raise DataError(f"{path} has no key {some_of(map(repr, missing), 3)}. Embed that video, or remove the row.")
    try:
        return [opened.file[each] for each in keys]
    except (KeyError, OSError) as error:
        raise DataError(f"{features}: this cannot be read ({error}).") from error


def _is_landmarks(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and shape[-1] in (2, 3)


def _segment(features: FeatureFile | np.ndarray, frames: int) -> slice:
    if isinstance(features, np.ndarray) or features.start is None:
        return slice(0, frames)
    rate = found.frame_rate if (found := features.poses) else features.frame_rate or 0
    first, after = round(features.start * rate), frames if features.end is None else round(features.end * rate)
    if first >= frames or after > frames + 2:
        raise DataError(
            f"{features}: that is not inside its {frames:,} frames at {rate:g} a second. "
            "Correct the times, or remove them if the file is already cut."
        )
    return slice(first, min(frames, max(after, first + 1)))


def _read(array: Any, features: FeatureFile | np.ndarray) -> np.ndarray:
    """Landmarks are flattened, and keep NaN for a missing point."""
    name = "The array" if isinstance(features, np.ndarray) else features
    shape: Any = getattr(array, "shape", None) or ()
    if not (len(shape) == 2 or _is_landmarks(shape)) or not all(shape) or array.dtype.kind not in "fiub":
        raise DataError(
            f"{name}: expected numbers of the shape (frames, size) or (frames, ..., points, 2 or 3), "
            f"found the shape {shape}."
        )
    segment = _segment(features, shape[0])
    frames, size = segment.stop - segment.start, math.prod(shape[1:])
    if frames > MAX_FRAMES:
        raise DataError(f"{name} has {frames:,} frames, and the limit is {MAX_FRAMES:,}. Cut it into sentences.")
    if frames * size > MAX_VALUES:
        raise DataError(f"{name} has {frames * size:,} values, and the limit is {MAX_VALUES:,}. Use fewer.")
    try:
        with np.errstate(over="ignore"):
            values = np.array(array[segment], np.float32)
    except OSError as error:
        raise DataError(f"{name}: this cannot be read ({error}).") from error
    if _is_landmarks(shape):
        # Many tools write zeros for a point that they did not find.
        values[~(np.isfinite(values).all(-1) & values.any(-1))] = np.nan
        if np.isnan(values).all():
            raise DataError(f"{name}: no point was found in any frame. Check that the signer is in the picture.")
    elif not (finite := np.isfinite(values).all(1)).all():
        raise DataError(
            f"{name} has values that are not finite, in {np.count_nonzero(~finite):,} of its {len(values):,} frames. "
            "Fill in the missing ones. If they are landmarks, save them as (frames, points, 2 or 3)."
        )
    return values.reshape(frames, size)


def landmark_shape(features: FeatureFile | np.ndarray) -> tuple[int, ...] | None:
    """The shape of one frame, if the features are landmarks."""
    shape = getattr(_copies(features)[0], "shape", None) or ()
    return tuple(shape[1:]) if _is_landmarks(shape) else None


def read_features(features: FeatureFile | np.ndarray, copy: int = 0) -> np.ndarray:
    """Checked float32 features [T, size]. `copy` picks an augmented copy, modulo the number of copies."""
    copies = _copies(features)
    return _read(copies[copy % len(copies)], features)


def measure_features(features: FeatureFile | np.ndarray) -> tuple[int, int, int]:
    """The number of frames, the feature size, and the identity of the features. Every copy is checked."""
    first, *others = _copies(features)
    values = _read(first, features)
    if len(sizes := {values.shape[1], *(_read(array, features).shape[1] for array in others)}) > 1:
        raise DataError(f"{features}: its copies have the feature sizes {some_of(sorted(sizes))}. Embed it again.")
    return len(values), values.shape[1], digest_of(values.shape, values.tobytes())


def common_size(records: Iterable[Record]) -> int | None:
    sizes = Counter(record.shape[1] for record in records if "features" in record.inputs)
    return max(sizes, key=sizes.__getitem__, default=None)


def check_sizes(dataset: Dataset, size: int | None) -> None:
    """Moves the rows whose features have another size from the dataset's records to its problems."""
    kept = []
    for record in dataset.records:
        if size and "features" in record.inputs and record.shape[1] != size:
            message = f"{record.id} has the feature size {record.shape[1]}, expected {size}. Make all features alike."
            dataset.problems.append(record.problem(message))
        else:
            kept.append(record)
    dataset.records[:] = kept

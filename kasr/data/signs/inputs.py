"""Sign features in `.npy` and HDF5 files."""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kasr.data.records import Dataset, Record, digest_of
from kasr.data.signs.video import natural_order
from kasr.errors import DataError, require_packages, some_of

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
#: Of one sentence. Attention takes memory in the square of the frames.
MAX_FRAMES, MAX_VALUES = 8192, 2**25


@dataclass(frozen=True, slots=True)
class FeatureFile:
    """A `.npy` file, or `key` of an HDF5 file, which may hold augmented copies as `key_0`, `key_1` and so on."""

    path: Path
    key: str | None = None

    def __str__(self) -> str:
        return str(self.path) + ("" if self.key is None else f":{self.key}")


class _Hdf5:
    def __init__(self, path: Path) -> None:
        require_packages("Reading HDF5", "h5py")
        import h5py

        self.keys: set[str] = set()
        try:
            self.file = h5py.File(path, "r", locking=False)
            self.file.visititems_links(self._note)
        except (OSError, RuntimeError) as error:
            raise DataError(f"{path}: this is not an HDF5 file that can be read ({error}).") from error
        numbered = [match for key in self.keys if (match := re.fullmatch(r"(\d+)_(\d{1,3})", key))]
        self.copies = 1 + max((int(match[2]) for match in numbered), default=-1)

    def _note(self, name: str, link: Any) -> None:
        import h5py

        if not isinstance(self.file.get(name), h5py.Group):
            self.keys.add(name)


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
    """Every array's key. In SLTUNet's layout, where videos count from 0 and each has the same copies, one a video."""
    opened = _hdf5(path)
    videos = [str(index) for index in range(len(opened.keys) // max(1, opened.copies))]
    if opened.keys == {f"{video}_{copy}" for video in videos for copy in range(opened.copies)}:
        return videos
    return sorted(opened.keys, key=natural_order)


def _copies(features: FeatureFile | np.ndarray) -> list[Any]:
    """Arrays that have not been read yet."""
    if isinstance(features, np.ndarray):
        return [features]
    path, key = features.path, features.key
    if key is None:
        if path.suffix.lower() in HDF5_SUFFIXES:
            raise DataError(f"{path}: an HDF5 file holds many sentences. Give the row a key.")
        try:
            return [np.lib.format.open_memmap(path, "r")]
        except OSError as error:
            raise DataError(f"{path}: cannot be read: {error.strerror}.") from error
        except (ValueError, EOFError) as error:
            raise DataError(f"{path}: this is not a whole .npy file of numbers. Write it with numpy.save.") from error
    opened = _hdf5(path)
    keys = [key] if key in opened.keys or not opened.copies else [f"{key}_{copy}" for copy in range(opened.copies)]
    if missing := [each for each in keys if each not in opened.keys]:
        raise DataError(f"{path} has no key {some_of(map(repr, missing), 3)}. Embed that video, or remove the row.")
    try:
        return [opened.file[each] for each in keys]
    except (KeyError, OSError) as error:
        raise DataError(f"{features}: this cannot be read ({error}).") from error


def _read(array: Any, features: FeatureFile | np.ndarray) -> np.ndarray:
    name = "The array" if isinstance(features, np.ndarray) else features
    shape: Any = getattr(array, "shape", None) or ()
    if len(shape) != 2 or not all(shape) or array.dtype.kind not in "fiub":
        raise DataError(f"{name}: expected numbers of the shape (frames, size), found the shape {shape}.")
    if shape[0] > MAX_FRAMES:
        raise DataError(f"{name} has {shape[0]:,} frames, and the limit is {MAX_FRAMES:,}. Cut it into sentences.")
    if shape[0] * shape[1] > MAX_VALUES:
        raise DataError(f"{name} has {shape[0] * shape[1]:,} values, and the limit is {MAX_VALUES:,}. Use fewer.")
    try:
        with np.errstate(over="ignore"):
            values = np.array(array, np.float32)
    except OSError as error:
        raise DataError(f"{name}: this cannot be read ({error}).") from error
    if not (finite := np.isfinite(values).all(1)).all():
        raise DataError(
            f"{name} has values that are not finite, in {np.count_nonzero(~finite):,} of its {len(values):,} frames. "
            "Fill in the missing ones."
        )
    return values


def read_features(features: FeatureFile | np.ndarray, copy: int = 0) -> np.ndarray:
    """float32 [T, size], checked. `copy` counts round the augmented copies, if there are any."""
    copies = _copies(features)
    return _read(copies[copy % len(copies)], features)


def measure_features(features: FeatureFile | np.ndarray) -> tuple[int, int, int]:
    """Its frames, their size, and its identity. Every copy is checked."""
    first, *others = _copies(features)
    values = _read(first, features)
    if len(sizes := {values.shape[1], *(_read(array, features).shape[1] for array in others)}) > 1:
        raise DataError(f"{features}: its copies have the feature sizes {some_of(sorted(sizes))}. Embed it again.")
    return len(values), values.shape[1], digest_of(values.shape, values.tobytes())


def common_size(records: Iterable[Record]) -> int | None:
    sizes = Counter(record.shape[1] for record in records if "features" in record.inputs)
    return max(sizes, key=sizes.__getitem__, default=None)


def of_size(dataset: Dataset, size: int | None) -> Dataset:
    """The same data, in which rows with features of another size are problems."""
    checked = Dataset(dataset.name, [], list(dataset.problems))
    for record in dataset.records:
        if size and "features" in record.inputs and record.shape[1] != size:
            message = f"{record.id} has the feature size {record.shape[1]}, expected {size}. Make all features alike."
            checked.problems.append(record.problem(message))
        else:
            checked.records.append(record)
    return checked

"""Sign features in `.npy` and HDF5 files, and the measuring of a row's features or video."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kasr.data.records import Dataset, Record
from kasr.data.signs.video import measure_video, natural_order
from kasr.errors import DataError, some_of

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")


@dataclass(frozen=True, slots=True)
class FeatureFile:
    """A `.npy` file, or `key` of an HDF5 file, which may hold augmented copies as `key_0`, `key_1` and so on."""

    path: Path
    key: str | None = None

    def __str__(self) -> str:
        return str(self.path) + ("" if self.key is None else f":{self.key}")


class _Hdf5:
    def __init__(self, path: Path) -> None:
        import h5py

        try:
            self.file = h5py.File(path, "r", locking=False)
            self.keys = set(self.file)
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
    """One for each sentence, however many copies it has."""
    return sorted({re.sub(r"^(\d+)_\d{1,3}$", r"\1", key) for key in _hdf5(path).keys}, key=natural_order)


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


def _shape(array: Any, features: FeatureFile | np.ndarray) -> tuple[int, int]:
    shape: Any = getattr(array, "shape", None) or ()
    if len(shape) != 2 or not all(shape) or array.dtype.kind not in "fiub":
        name = "the array" if isinstance(features, np.ndarray) else features
        raise DataError(f"{name}: expected numbers of the shape (frames, size), found the shape {shape}.")
    return shape


def read_features(features: FeatureFile | np.ndarray, copy: int = 0) -> np.ndarray:
    """float32 [T, size]. `copy` counts round the augmented copies, if there are any."""
    copies = _copies(features)
    array = copies[copy % len(copies)]
    _shape(array, features)
    return np.array(array, np.float32)


def measure_signs(record: Record) -> Record:
    if "features" in record.inputs:
        features = record.inputs["features"]
        shapes = [_shape(array, features) for array in _copies(features)]
        if len(sizes := sorted({size for _, size in shapes})) > 1:
            raise DataError(f"{features}: its copies have the feature sizes {some_of(sizes)}. Embed it again.")
        record = dataclasses.replace(record, shape=shapes[0])
    elif "video" in record.inputs:
        frames, seconds = measure_video(record.inputs["video"])
        record = dataclasses.replace(record, shape=(frames,), seconds=seconds)
    for target, spans in (record.spans or {}).items():
        if not record.shape or max(end for _, end in spans) > record.shape[0]:
            raise DataError(
                f"{target}_spans go past the row's {sum(record.shape[:1])} frames. Count in frames, from 0."
            )
    return record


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

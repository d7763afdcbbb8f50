"""Keeps what is computed from a clip before anything random touches it."""

import contextlib
import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kasr.data.records import Audio
from kasr.data.signs.video import Video
from kasr.data.versions import Versions
from kasr.io import storage
from kasr.recipe import Data


def cache_folder(data: Data) -> Path | None:
    """Where a recipe's cache lies; None unless it is on disk."""
    if data.cache != "disk":
        return None
    return data.cache_dir or storage.cache_folder("features")


class ClipCache:
    """In memory, or on disk under `folder`. A changed file or `settings` never find an old entry."""

    def __init__(self, compute: Callable[..., np.ndarray], settings: str, folder: Path | None) -> None:
        self._compute, self._settings, self._folder = compute, settings, folder
        self._memory: dict[str, np.ndarray] = {}
        self._versions = Versions()

    def __call__(self, clip: Audio | Video, *more: int) -> np.ndarray:
        if (version := self._versions.key(clip)) is None:
            return self._compute(clip, *more)  # which says what is wrong with the file
        key = hashlib.sha256(ascii((self._settings, version, more)).encode()).hexdigest()
        if self._folder is None:
            if key not in self._memory:
                self._memory[key] = self._compute(clip, *more)
            return self._memory[key]

        path = self._folder / key[:2] / f"{key[2:]}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):  # A damaged entry is made again.
            return np.load(path, allow_pickle=False)
        array, buffer = self._compute(clip, *more), io.BytesIO()
        np.save(buffer, array)
        storage.write_bytes(path, buffer.getvalue(), durable=False)
        return array

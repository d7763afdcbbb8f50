"""Keeps what is computed from a clip before anything random touches it."""

import contextlib
import dataclasses
import hashlib
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kasr import storage
from kasr.data.records import Audio
from kasr.data.versions import Versions
from kasr.recipe import Data


def cache_folder(data: Data) -> Path | None:
    """Where a recipe's cache lies; None unless it is on disk."""
    if data.cache != "disk":
        return None
    return data.cache_dir or storage.cache_folder("features")


class ClipCache:
    """In memory, or on disk under `folder`. Changed audio or `settings` never find an old entry."""

    def __init__(self, compute: Callable[[Audio], np.ndarray], settings: str, folder: Path | None) -> None:
        self._compute, self._settings, self._folder = compute, settings, folder
        self._memory: dict[str, np.ndarray] = {}
        self._versions = Versions()

    def __call__(self, audio: Audio) -> np.ndarray:
        if (version := self._versions.of(audio.path)) is None:
            return self._compute(audio)  # which says what is wrong with the file
        identity = (self._settings, dataclasses.replace(audio, path=audio.path.absolute()), version)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()
        if self._folder is None:
            if key not in self._memory:
                self._memory[key] = self._compute(audio)
            return self._memory[key]

        path = self._folder / key[:2] / f"{key[2:]}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):  # A damaged entry is made again.
            return np.load(path, allow_pickle=False)
        array, buffer = self._compute(audio), io.BytesIO()
        np.save(buffer, array)
        storage.write_bytes(path, buffer.getvalue(), durable=False)
        return array

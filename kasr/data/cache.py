"""Caches of what is computed from a clip before augmentation, and the file versions that tell when they are stale."""

import contextlib
import dataclasses
import hashlib
import io
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kasr.data.records import Audio
from kasr.data.signs.inputs import FeatureFile
from kasr.data.signs.video import Video, files_of
from kasr.errors import DataError, StoreError
from kasr.io import storage
from kasr.io.remote import Location, Url, version_of
from kasr.recipe import Data
from kasr.version import __version__

#: File times can be this coarse, so a file that is more recent could change again and keep its version.
SETTLED_SECONDS = 2.0
#: A remote folder is listed once this many of its files have been looked up, since one request lists a thousand.
LIST_AFTER = 8


def cache_folder(data: Data) -> Path | None:
    """The folder of a recipe's cache, or None unless the cache is on disk."""
    if data.cache != "disk":
        return None
    return data.cache_dir or storage.cache_folder("features")


class ClipCache:
    """A cache in memory, or on disk under `folder`. A change to a file or to `settings` invalidates its entries."""

    def __init__(self, compute: Callable[..., np.ndarray], settings: str, folder: Path | None) -> None:
        self._compute, self._settings, self._folder = compute, settings, folder
        self._memory: dict[str, np.ndarray] = {}
        self._versions = Versions()

    def __call__(self, clip: Audio | Video, *more: int) -> np.ndarray:
        if (version := self._versions.key(clip)) is None:
            return self._compute(clip, *more)  # This raises the error that explains what is wrong with the file.
        key = hashlib.sha256(ascii((self._settings, version, more)).encode()).hexdigest()
        if self._folder is None:
            if key not in self._memory:
                self._memory[key] = self._compute(clip, *more)
            return self._memory[key]

        path = self._folder / key[:2] / f"{key[2:]}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):  # A damaged entry is recomputed.
            return storage.despite_parser_race(lambda: np.load(path, allow_pickle=False))
        array, buffer = self._compute(clip, *more), io.BytesIO()
        np.save(buffer, array)
        storage.write_bytes(path, buffer.getvalue(), durable=False)
        return array


class Versions:
    """Looks up file versions: once for a remote file, and every time for a local one."""

    def __init__(self) -> None:
        self._known: dict[Url, dict[str, str]] = {}
        self._lookups: Counter[Url] = Counter()

    def of(self, path: Location) -> str | None:
        """The file's version, or None if there is no such file."""
        try:
            return self._remote(path) if isinstance(path, Url) else version_of(path)
        except (OSError, ValueError):
            return None

    def settled(self, path: Location) -> str | None:
        """The file's version, or None if it is missing or has only just been written."""
        if (version := self.of(path)) is None or isinstance(path, Url):
            return version
        age = time.time() - int(version.rpartition(" ")[2]) / 1e9
        return None if abs(age) < SETTLED_SECONDS else version

    def key(self, clip: Audio | Video | FeatureFile, settled: bool = False) -> bytes | None:
        """A digest of a clip and its files' versions. None if a file is missing or, with `settled`, too recent."""
        try:
            files = [clip.path] if isinstance(clip, Audio | FeatureFile) else files_of(clip)
        except DataError:
            return None
        versions = [(str(file.absolute()), self.settled(file) if settled else self.of(file)) for file in files]
        if any(version is None for _, version in versions):
            return None
        rest = () if isinstance(clip, Path) else [getattr(clip, each.name) for each in dataclasses.fields(clip)[1:]]
        return hashlib.sha256(ascii((__version__, versions, rest)).encode()).digest()

    def _remote(self, url: Url) -> str:
        folder = url.parent
        known = self._known.setdefault(folder, {})
        if url.name not in known:
            self._lookups[folder] += 1
            if self._lookups[folder] == LIST_AFTER:
                with contextlib.suppress(StoreError):  # Some buckets may be read, but not listed.
                    known |= folder.versions(deep=False)
        if url.name not in known:
            known[url.name] = url.version()
        return known[url.name]

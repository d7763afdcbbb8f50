"""Whether a file has changed, for caches."""

import contextlib
import dataclasses
import hashlib
import time
from collections import Counter
from pathlib import Path

from kasr.data.records import Audio
from kasr.data.signs.inputs import FeatureFile
from kasr.data.signs.video import Video, files_of
from kasr.errors import DataError, StoreError
from kasr.io.remote import Location, Url, version_of
from kasr.version import __version__

#: File systems count time in steps of up to this, so a younger file could change again and look the same.
SETTLED_SECONDS = 2.0
#: A remote folder is listed once so many of its files have been asked for, since a request lists a thousand.
LIST_AFTER = 8


class Versions:
    """A remote file's version is asked for once; a local one's every time."""

    def __init__(self) -> None:
        self._known: dict[Url, dict[str, str]] = {}
        self._asked: Counter[Url] = Counter()

    def of(self, path: Location) -> str | None:
        """None if there is no such file."""
        try:
            return self._remote(path) if isinstance(path, Url) else version_of(path)
        except (OSError, ValueError):
            return None

    def settled(self, path: Location) -> str | None:
        """The same, but also None for a file that has only just been written."""
        if (version := self.of(path)) is None or isinstance(path, Url):
            return version
        age = time.time() - int(version.rpartition(" ")[2]) / 1e9
        return None if abs(age) < SETTLED_SECONDS else version

    def key(self, clip: Audio | Video | FeatureFile, settled: bool = False) -> bytes | None:
        """A digest of a clip's place and its files' versions. None if one is missing or, with `settled`, too young."""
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
            self._asked[folder] += 1
            if self._asked[folder] == LIST_AFTER:
                with contextlib.suppress(StoreError):  # Some buckets may be read, but not listed.
                    known |= folder.versions(deep=False)
        if url.name not in known:
            known[url.name] = url.version()
        return known[url.name]

"""Decodes every clip once, to learn its length and sound, and remembers that for as long as its file is unchanged."""

import contextlib
import dataclasses
import hashlib
import io
import os
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import soundfile

from kasr import console, storage
from kasr.data.audio import read_blocks
from kasr.data.records import Audio, Problem, Record
from kasr.data.versions import Versions
from kasr.errors import DataError, KasrError
from kasr.remote import Url
from kasr.version import __version__

#: A clip whose samples all lie within this of each other is silent: -80 dBFS, or three steps of 16 bits, either way.
SILENT_RANGE = 2e-4
MAX_CLIP_SECONDS = 24 * 3600
REMOTE_THREADS = 16
SAVE_EVERY_SECONDS = 120
_BLOCK_SECONDS, _ROWS_AT_ONCE = 30, 512
_DECODERS = f"{__version__} {soundfile.__libsndfile_version__}"
_ENTRY = np.dtype([("key", "S16"), ("seconds", "<f8"), ("sound", "<u8")])


def scan(audio: Audio) -> tuple[float, int]:
    """The clip's seconds, and a digest of its samples that is 0 for silence."""
    rate, stated, blocks = read_blocks(audio, _BLOCK_SECONDS)
    digest, frames, low, high = hashlib.sha256(), 0, np.inf, -np.inf
    for block in blocks:
        frames += len(block)
        if max(stated or 0, frames / rate) > MAX_CLIP_SECONDS:
            raise DataError(f"{audio}: the clip lasts over {MAX_CLIP_SECONDS // 3600} hours. Cut it into utterances.")
        mono = block.mean(axis=1) if block.shape[1] > 1 else np.ascontiguousarray(block[:, 0])
        digest.update(mono.data)
        low, high = min(low, mono.min()), max(high, mono.max())
    return frames / rate, 0 if high - low < SILENT_RANGE else int.from_bytes(digest.digest()[:8]) | 1


class _Memory:
    """One source's results, in the user's cache. Failures are not kept, since their causes may pass."""

    def __init__(self, source: str) -> None:
        self._path = storage.cache_folder("checks") / f"{hashlib.sha256(ascii(source).encode()).hexdigest()[:32]}.npz"
        self._versions, self._saved_at = Versions(), time.monotonic()
        self._here = os.getcwd()
        self._known, self._new = np.zeros(0, _ENTRY), list[np.ndarray]()
        # The zip's checksum finds any damage, and then the clips are read again.
        with contextlib.suppress(OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile):
            self._known = np.load(io.BytesIO(self._path.read_bytes()), allow_pickle=False)["entries"].astype(_ENTRY)
        self._keys = np.ascontiguousarray(self._known["key"])

    def key(self, audio: Audio) -> bytes:
        """Empty for a file that is missing, or too young to be trusted."""
        if (version := self._versions.settled(audio.path)) is None:
            return b""
        place = str(audio.path) if isinstance(audio.path, Url) else os.path.join(self._here, audio.path)
        identity = ascii((_DECODERS, place, version, audio.offset, audio.duration, audio.channel, audio.member))
        return hashlib.sha256(identity.encode()).digest()[:15] + b"."  # NumPy would drop a final zero.

    def find(self, keys: list[bytes]) -> list[tuple[float, int] | None]:
        if not len(self._known):
            return [None] * len(keys)
        places = np.searchsorted(self._keys, np.array(keys, "S16")).clip(max=len(self._keys) - 1)
        return [
            each[1:] if each[0] == key else None for each, key in zip(self._known[places].tolist(), keys, strict=True)
        ]

    def add(self, entries: list[tuple[bytes, float, int]]) -> None:
        if entries:
            self._new.append(np.array(entries, _ENTRY))
            if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
                self.save()

    def save(self) -> None:
        if self._new:
            entries, buffer = np.concatenate([self._known, *self._new]), io.BytesIO()
            self._keys, places = np.unique(entries["key"], return_index=True)
            self._known, self._new, self._saved_at = entries[places], [], time.monotonic()
            np.savez(buffer, entries=self._known)
            with contextlib.suppress(KasrError):  # A cache that cannot be written only costs time.
                storage.write_bytes(self._path, buffer.getvalue(), durable=False)


def scan_records(name: str, records: Sequence[Record]) -> Iterator[Record | Problem]:
    """Each record with its `seconds` and `sound`, or what is wrong with its audio, in order."""
    file = records[0].file
    memory = _Memory(file if "://" in file else os.path.abspath(file))
    threads = REMOTE_THREADS if isinstance(records[0].audio.path, Url) else _cores()
    with contextlib.ExitStack() as stack:
        stack.callback(memory.save)
        update = stack.enter_context(console.progress(f"Checking {name}", len(records)))
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        for start in range(0, len(records), _ROWS_AT_ONCE):
            yield from _scanned(records[start : start + _ROWS_AT_ONCE], memory, pool.map if threads > 1 else map)
            update(start)


def _scanned(records: Sequence[Record], memory: _Memory, mapping: Callable) -> Iterator[Record | Problem]:
    keys = [memory.key(record.audio) for record in records]
    known = memory.find(keys)
    fresh = mapping(_attempt, [record.audio for record, found in zip(records, known, strict=True) if not found])
    entries = []
    for record, key, found in zip(records, keys, known, strict=True):
        result = found or next(fresh)
        if isinstance(result, str):
            yield record.problem(result)
            continue
        if key and not found:
            entries.append((key, result[0], result[1]))
        yield dataclasses.replace(record, seconds=result[0], sound=result[1])
    memory.add(entries)


def _attempt(audio: Audio) -> tuple[float, int] | str:
    try:
        return scan(audio)
    except DataError as error:
        return str(error)


def _cores() -> int:
    return min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

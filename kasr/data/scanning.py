"""Reads every clip once to measure its duration and identity, and caches those while its files are unchanged."""

import contextlib
import dataclasses
import hashlib
import io
import os
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kasr.data.audio import blocks_of
from kasr.data.cache import Versions
from kasr.data.playback import Playback
from kasr.data.records import Audio, Problem, Record, digest_of
from kasr.data.samples import mono
from kasr.data.signs.inputs import measure_features
from kasr.data.signs.video import measure_video
from kasr.errors import DataError, KasrError
from kasr.io import console, storage
from kasr.io.process import usable_cores
from kasr.io.remote import Url

#: A clip whose samples all lie within this of each other is silent: -80 dBFS, or three steps of 16 bits, either way.
SILENT_RANGE = 2e-4
MAX_CLIP_SECONDS = 24 * 3600
REMOTE_THREADS = 16
SAVE_EVERY_SECONDS = 120
_BLOCK_SECONDS, _BATCH_ROWS = 30, 512
_ENTRY = np.dtype([("key", "S16"), ("seconds", "<f8"), ("identity", "<u8"), ("frames", "<u4"), ("size", "<u4")])


class Measured(NamedTuple):
    """A clip's measurements. A clip with a warning is not cached, so that the warning is printed every time."""

    seconds: float
    identity: int
    frames: int = 0
    size: int = 0
    warned: bool = False


def scan(audio: Audio) -> Measured:
    """The identity of lossless audio is its samples, so a WAV matches its FLAC; that of lossy audio, its packets."""
    if isinstance(audio.path, Path) and os.path.exists(audio.path) and audio.path.is_fifo():
        raise DataError(f"{audio}: this is a pipe, and data is read more than once. Write it to a file.")
    playback, digest, frames, low, high = Playback(audio), hashlib.sha256(), 0, np.inf, -np.inf
    for block in blocks_of(playback, _BLOCK_SECONDS):
        frames += len(block)
        if max(audio.duration or playback.seconds or 0, frames / playback.rate) > MAX_CLIP_SECONDS:
            raise DataError(f"{audio}: the clip lasts over {MAX_CLIP_SECONDS // 3600} hours. Cut it into utterances.")
        samples = np.ascontiguousarray(mono(block))
        digest.update(samples.data)
        low, high = min(low, samples.min()), max(high, samples.max())
    identity = digest_of(playback.packets.digest(), audio.channel) if playback.packets else digest_of(digest.digest())
    silent = high - low < SILENT_RANGE
    return Measured(frames / playback.rate, 0 if silent else identity, warned=bool(playback.warnings))


def _measure(record: Record) -> Measured | str:
    try:
        if "audio" in record.inputs:
            return scan(record.audio)
        if "features" in record.inputs:
            frames, size, identity = measure_features(record.inputs["features"])
            return Measured(0.0, identity, frames, size)
        if "video" in record.inputs:
            frames, seconds, identity = measure_video(record.inputs["video"])
            return Measured(seconds, identity, frames)
    except DataError as error:
        return str(error)
    # A row of a corpus stands for a recording of its own, even where another has the same words.
    words = [text.lower().split() for text in (*record.inputs.values(), *record.targets.values())]
    return Measured(0.0, digest_of(words, record.id if record.cleanup else ""))


class _MeasurementCache:
    """One source's measurements, in the user's cache. Failures are not cached, since they may be temporary."""

    def __init__(self, source: str) -> None:
        self._path = storage.cache_folder("checks") / f"{hashlib.sha256(ascii(source).encode()).hexdigest()[:32]}.npz"
        self._versions, self._saved_at = Versions(), time.monotonic()
        self._known, self._new = np.zeros(0, _ENTRY), list[np.ndarray]()
        # The zip's checksum finds any damage, and then the clips are read again.
        with contextlib.suppress(OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile):
            saved = self._path.read_bytes()
            clips = storage.despite_parser_race(lambda: np.load(io.BytesIO(saved), allow_pickle=False)["clips"])
            self._known = clips.astype(_ENTRY)
        self._keys = np.ascontiguousarray(self._known["key"])

    def key(self, record: Record) -> bytes:
        """The cache key. It is empty if the row has no file, or the file is missing or has only just been written."""
        clip = next(iter(record.inputs.values()), "")
        key = None if isinstance(clip, str | np.ndarray) else self._versions.key(clip, settled=True)
        return key[:15] + b"." if key else b""  # NumPy would drop a final zero.

    def find(self, keys: list[bytes]) -> list[Measured | None]:
        if not len(self._known):
            return [None] * len(keys)
        positions = np.searchsorted(self._keys, np.array(keys, "S16")).clip(max=len(self._keys) - 1)
        return [
            Measured(*each[1:]) if each[0] == key else None
            for each, key in zip(self._known[positions].tolist(), keys, strict=True)
        ]

    def add(self, entries: list[tuple[Any, ...]]) -> None:
        if entries:
            self._new.append(np.array(entries, _ENTRY))
            if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
                self.save()

    def save(self) -> None:
        if self._new:
            entries, buffer = np.concatenate([self._known, *self._new]), io.BytesIO()
            self._keys, positions = np.unique(entries["key"], return_index=True)
            self._known, self._new, self._saved_at = entries[positions], [], time.monotonic()
            np.savez(buffer, clips=self._known)
            with contextlib.suppress(KasrError):  # A cache that cannot be written only costs time.
                storage.write_bytes(self._path, buffer.getvalue(), durable=False)


def scan_records(name: str, records: Sequence[Record]) -> Iterator[Record | Problem]:
    """Each record with its `seconds`, `shape` and `identity`, or what is wrong with it, in order."""
    if not records:
        return
    file = records[0].file
    cache = _MeasurementCache(file if "://" in file else os.path.abspath(file))
    remote = "audio" in records[0].inputs and isinstance(records[0].audio.path, Url)
    threads = REMOTE_THREADS if remote else min(16, usable_cores())
    with contextlib.ExitStack() as stack:
        stack.callback(cache.save)
        update = stack.enter_context(console.progress(f"Checking {name}", len(records)))
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        for start in range(0, len(records), _BATCH_ROWS):
            yield from _scanned(records[start : start + _BATCH_ROWS], cache, pool.map if threads > 1 else map)
            update(start)


def _scanned(records: Sequence[Record], cache: _MeasurementCache, mapping: Callable) -> Iterator[Record | Problem]:
    keys = [cache.key(record) for record in records]
    known = cache.find(keys)
    fresh = mapping(_measure, [record for record, found in zip(records, known, strict=True) if not found])
    entries = []
    for record, key, found in zip(records, keys, known, strict=True):
        result = found or next(fresh)
        if isinstance(result, str):
            yield record.problem(result)
            continue
        if key and not found and not result.warned:
            entries.append((key, *result[:-1]))
        if fault := _contradiction(record, result):
            yield record.problem(fault)
            continue
        shape = tuple(filter(None, (result.frames, result.size)))
        yield dataclasses.replace(
            record, seconds=result.seconds, identity=result.identity, shape=shape, stated_seconds=None
        )
    cache.add(entries)


def _contradiction(record: Record, found: Measured) -> str | None:
    """A message if the row's duration or spans contradict what was measured."""
    low, high = record.stated_seconds or (0, np.inf)
    if not low <= found.seconds <= high:
        remedy = "Add the offset 0 to cut it there, or correct" if found.seconds > high else "Correct"
        stated = f"the row's duration is {(low + high) / 2:.6g} s"
        return f"{stated}, and {record.id} lasts {found.seconds:.2f} s. {remedy} the duration."
    for target, spans in (record.spans or {}).items():
        if max(end for _, end in spans) > found.frames:
            return f"{target}_spans go past the row's {found.frames} frames. Count in frames, from 0."
    return None

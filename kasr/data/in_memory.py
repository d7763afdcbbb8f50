"""Rows in memory, as a Hugging Face dataset gives them.

They are written once into the user's cache, as a manifest in a folder named after their content. From there on they are
data like any other, so a run can name them, resume on them, and notice when they change.
"""

import hashlib
import io
import itertools
import json
import os
import struct
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kasr.data.manifests import ANY_PATH
from kasr.data.samples import from_array
from kasr.errors import DataError, UsageError
from kasr.io import storage
from kasr.io.remote import is_url

ROLES = ("train", "dev", "test", "report")
_PATHS = (*ANY_PATH, "features", "video")
#: The columns that would name other audio, or a part of it. Audio that a dataset holds is already the whole clip.
_NOT_COPIED = (
    *ANY_PATH,
    *("offset", "duration", "channel_selector"),
    *("start", "end", "start_time", "end_time", "start_realigned", "end_realigned"),
)


def with_rows_stored(sections: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe's sections, or overrides, with the path of a manifest in place of any rows."""
    result = dict(sections)
    for role in ROLES:
        if result.get(f"data.{role}") is not None:
            result[f"data.{role}"] = as_sources(result[f"data.{role}"], role)
        if isinstance(data := result.get("data"), Mapping) and data.get(role) is not None:
            result["data"] = {**data, role: as_sources(data[role], role)}
    return result


def as_sources(data: Any, role: str) -> list[Any]:
    """Turns one source, several sources, or rows into a list of sources. An item of a list may itself be rows."""
    if _is_source(data):
        return [data]
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        remedy = f" Of a dataset with splits, pass one: dataset[{role!r}]." if isinstance(data, Mapping) else ""
        raise UsageError(f"data.{role}: expected a path, or rows that are dicts; found {type(data).__name__}.{remedy}")
    items = iter(data)
    if (first := next(items, None)) is None:
        return []
    if isinstance(first, Mapping) and not _is_source(first):
        return [str(_store(itertools.chain([first], items), role))]
    return [source for item in (first, *items) for source in as_sources(item, role)]


def _is_source(item: Any) -> bool:
    """Whether the item is a path, or a mapping that names parallel files."""
    if isinstance(item, Mapping):
        return bool(item.keys() & {"source", "target"}) and not item.keys() & {"audio", "text", "gloss"}
    return isinstance(item, str | os.PathLike)


def _store(rows: Iterable[Any], role: str) -> Path:
    home, digest, lines = storage.cache_folder("rows"), hashlib.sha256(role.encode()), []
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=home) as scratch:
        draft = Path(scratch, "draft")
        for index, row in enumerate(rows):
            try:
                fields, name, content = _converted(row, f"row-{index}")
            except (UsageError, ValueError, TypeError) as error:
                raise DataError(f"data.{role}, row {index}: {error}") from error
            if name:
                storage.write_bytes(draft / name, content, durable=False)
            lines.append(json.dumps(fields) + "\n")
            digest.update(lines[-1].encode() + content)
        manifest = home / digest.hexdigest()[:16] / f"{role}-rows.jsonl"
        storage.write_text(draft / manifest.name, "".join(lines))
        with storage.sole_writer(manifest.parent):
            if not manifest.is_file() or len(os.listdir(manifest.parent)) < len(os.listdir(draft)):
                storage.remove_folder(manifest.parent)
                draft.replace(manifest.parent)
    return manifest


def _converted(row: Any, stem: str) -> tuple[dict[str, Any], str | None, bytes]:
    """The row as a line of a manifest, and the name and content of the file that the line refers to, if any."""
    if not isinstance(row, Mapping):
        raise UsageError(f"expected a dict, found {type(row).__name__}.")
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in row.items()}
    fields = {key: value for key, value in plain.items() if isinstance(value, str | int | float)}
    if (features := row.get("features")) is not None and not isinstance(features, str | os.PathLike):
        np.save(buffer := io.BytesIO(), np.asarray(features, np.float32))
        return fields | {"features": f"{stem}.npy"}, f"{stem}.npy", buffer.getvalue()
    if (audio := row.get("audio")) is None:
        files = {key: _absolute(row[key]) for key in _PATHS if isinstance(row.get(key), str | os.PathLike)}
        if not files and not row.keys() & {"gloss", "source"}:
            raise UsageError(f"expected the key audio, found {', '.join(map(str, row))}.")
        return fields | files, None, b""
    ignored = ANY_PATH if isinstance(audio, str | os.PathLike) else _NOT_COPIED
    fields = {key: value for key, value in fields.items() if key not in (*ignored, "audio", "source", "video")}
    if isinstance(audio, Mapping) and audio.get("array") is None:
        if content := audio.get("bytes"):
            return fields | {"audio_filepath": stem}, stem, content
        audio = audio.get("path")
    if isinstance(audio, str | os.PathLike):
        return fields | {"audio_filepath": _absolute(audio)}, None, b""
    return fields | {"audio_filepath": f"{stem}.wav"}, f"{stem}.wav", _float_wav(*_samples(audio, row))


def _absolute(path: Any) -> str:
    return str(path) if is_url(path) else os.path.abspath(path)


def _samples(audio: Any, row: Mapping[str, Any]) -> tuple[np.ndarray, int]:
    """Samples and sample rate from a dict, a dict-like decoder of `datasets` 4, or an array with `sampling_rate`."""
    if isinstance(audio, Mapping):
        samples, rate = audio["array"], audio.get("sampling_rate")
    elif hasattr(audio, "get_all_samples"):
        samples, rate = audio["array"], audio["sampling_rate"]
    else:
        samples, rate = audio, row.get("sampling_rate")
    if samples is None or not isinstance(rate, int | float | np.number):
        raise UsageError('expected audio as {"array": samples, "sampling_rate": 16000}, or as a path.')
    samples = np.asarray(samples)
    channels_first = samples.ndim == 2 and len(samples) < samples.shape[1]
    return from_array(samples.T if channels_first else samples, int(rate), int(rate)), int(rate)


def _float_wav(samples: np.ndarray, rate: int) -> bytes:
    """A mono WAV file of 32-bit floats, which loses no precision. The standard library cannot write one."""
    data = samples.astype("<f4").tobytes()
    riff = struct.pack("<4sI4s", b"RIFF", 36 + len(data), b"WAVE")
    layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, 3, 1, rate, 4 * rate, 4, 32)
    return riff + layout + struct.pack("<4sI", b"data", len(data)) + data

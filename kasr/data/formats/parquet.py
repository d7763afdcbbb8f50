"""Hugging Face's Parquet shards. A row group can only be read in full, so the audio is unpacked once into the cache."""

import contextlib
import hashlib
from collections.abc import Iterator
from typing import Any

from kasr.data.manifests import ANY_TEXT, metadata_in
from kasr.data.records import Audio, Member, Problem, Record
from kasr.data.tables import key_of
from kasr.errors import DataError
from kasr.io import storage
from kasr.io.lines import CONTROL
from kasr.io.remote import Location, Url, locate, version_of

_BATCH_ROWS = 64


def read_parquet(path: Location, needs_text: bool = True) -> Iterator[Record | Problem]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError as error:
        raise DataError(f"{path}: Parquet needs pyarrow, the extra `parquet`. Run: pip install pyarrow") from error
    try:
        with path.open("rb") as file:
            shard = parquet.ParquetFile(pyarrow.BufferReader(file.read()) if isinstance(path, Url) else file)
            rows = _rows(shard, path, needs_text)
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path}: this is not a complete Parquet file ({error}). Copy it again.") from error
    for number, (audio, row) in enumerate(rows, 1):
        text = next((row[key] for key in ANY_TEXT if isinstance(row.get(key), str)), None) if needs_text else ""
        if audio is None or text is None:
            yield Problem(str(path), number, f"the row has no {'transcript' if audio else 'audio'}. Fill it in.")
        elif bad := CONTROL.search(text):
            yield Problem(str(path), number, f"the text has the control character 0x{ord(bad[0]):02X}. Remove it.")
        else:
            yield Record.speech(audio, text.strip(), file=path, line=number, **metadata_in(row))


def _rows(shard: Any, path: Location, needs_text: bool) -> list[tuple[Audio | None, dict[str, Any]]]:
    schema = shard.schema_arrow
    column = next((each.name for each in schema if "bytes: " in str(each.type)), None)
    if column is None or (needs_text and not {*map(key_of, schema.names)} & {*ANY_TEXT}):
        raise DataError(
            f"{path}: expected a column of audio, and one called {' or '.join(ANY_TEXT)}; "
            f"found {', '.join(schema.names)}."
        )
    home = storage.cache_folder("parquet") / _digest(str(path.absolute()))
    unpacked = home / _digest(version_of(path)) / path.name
    rows: list[tuple[Audio | None, dict[str, Any]]] = []
    position = 0
    with contextlib.nullcontext() if unpacked.exists() else storage.replacing_file(unpacked) as draft:
        for batch in shard.iter_batches(_BATCH_ROWS):
            for row in batch.to_pylist():
                clip, audio = row.pop(column) or {}, None
                if content := clip.get("bytes"):
                    name = clip.get("path") or f"row-{len(rows) + 1}"
                    audio = Audio(unpacked, member=Member(name, position, len(content)))
                    position += draft.write(content) if draft else len(content)
                elif clip.get("path"):
                    audio = Audio(locate(clip["path"], path.parent))
                rows.append((audio, {key_of(key): value for key, value in row.items()}))
    for older in {*home.iterdir()} - {unpacked.parent}:
        storage.remove_folder(older)
    return rows


def _digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]

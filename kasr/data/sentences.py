"""Text for a language model: plain or gzipped lines, `ID text` lines, or the transcripts of DATA."""

import gzip
import os
import re
import zlib
from pathlib import Path

from kasr import console, storage
from kasr.data.manifests import TEXT_KEYS
from kasr.data.sources import read_source
from kasr.errors import DataError, some_of
from kasr.recipe.paths import names_corpus
from kasr.remote import is_url

_MANIFEST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
#: Such as 103-1240-0000 or utt12: not a plain number, nor an ordinal.
_ID = re.compile(r"[A-Za-z][\w.-]*\d[\w.-]*|\d+[_-][\w.-]+|0\d+")


def read_sentences(source: str | os.PathLike[str], ids: bool | None = None) -> list[str]:
    """`ids` says whether each line starts with an ID to drop. By default, it does if all look so and differ."""
    path = Path(source)
    if (
        not path.exists()
        and not is_url(source)
        and not names_corpus(str(source))
        and not Path(str(source).rpartition(":")[0] or path).exists()
    ):
        raise DataError(f"{source}: no such file. Give a text file, a manifest, or CORPUS:SPLIT such as an4:train.")
    if path.is_file():
        lines = [line for line in _read_text(path).split("\n") if line.strip()]
        if not _is_manifest(path, lines):
            return _without_ids(path, lines, ids)
    dataset = read_source(source, "train")
    if dataset.problems:
        console.warn(f"{len(dataset.problems):,} rows skipped:\n  " + some_of(dataset.problems, separator="\n  "))
    return [record.text for record in dataset.records]


def _read_text(path: Path) -> str:
    try:
        text = gzip.decompress(storage.read_bytes(path)).decode("utf-8-sig") if path.suffix == ".gz" else None
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError) as error:
        raise DataError(f"{path}: this is not gzipped UTF-8 text ({error}). Unpack it and look.") from error
    text = storage.read_text(path) if text is None else text
    if "\0" in text or "\\data\\" in text[:10_000]:
        raise DataError(f"{path}: this is not plain text. Give a file with a sentence on each line.")
    return text


def _is_manifest(path: Path, lines: list[str]) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".tsv":  # It may as well hold `ID text` lines.
        return any(key in line.lower().split("\t") for line in lines[:1] for key in (*TEXT_KEYS, "sentence"))
    return suffix in _MANIFEST_SUFFIXES


def _without_ids(path: Path, lines: list[str], ids: bool | None) -> list[str]:
    if ids is None:
        ids = len(lines) > 1 and all(_ID.fullmatch(line.split(maxsplit=1)[0]) for line in lines)
        ids = ids and len({line.split(maxsplit=1)[0] for line in lines}) == len(lines)
        if ids:
            console.say(
                f"{path}: dropping the ID that starts each line, like {lines[0].split()[0]}. --no-ids keeps it."
            )
    return ["".join(line.split(maxsplit=1)[1:]) for line in lines] if ids else lines

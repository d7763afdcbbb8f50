"""Finds the importer for a source, and converts those that may stand for a MODEL, such as `hf:ORG/NAME`."""

import contextlib
import filecmp
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kasr import bundle, console, registry, storage
from kasr.contracts import Importer
from kasr.errors import KasrError
from kasr.version import __version__


def installed() -> Iterator[Importer]:
    for name in registry.names("importers"):
        with contextlib.suppress(KasrError):  # A broken plugin must not stand in the way of the others.
            yield registry.load("importers", name)()


def find(source: str) -> Importer | None:
    return next((each for each in installed() if each.recognises(source)), None)


def converted(source: str) -> Path | None:
    """A model folder for `source` in the user's cache, made on first use. None if no importer offers one."""
    importer = find(source)
    version = importer.version(source) if importer else None
    if importer is None or version is None:
        return None
    place = os.path.realpath(source) if os.path.exists(source) else source
    name = re.sub(r"[^\w.-]+", "_", Path(place).name)
    folder = _cache() / _digest(place) / _digest(f"{__version__} {version}") / name
    if bundle.is_complete(folder):
        return folder

    found = importer.read(source, {})
    console.say(f"Converting {source} once, into {folder}.")
    # Each process fills a draft of its own, so several may start at once.
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            draft = Path(scratch, name)
            storage.write_arrays(draft / bundle.WEIGHTS, found.weights)
            found.tokenizer.save(draft)
            sections = found.model, found.features, found.text, found.tokenizer.blank_id
            bundle.Bundle.describe(*sections, decode=_tuned_weights(folder, draft, place)).write(draft)
            if not bundle.is_complete(folder):
                shutil.rmtree(folder, ignore_errors=True)
                draft.replace(folder)
    except OSError as error:
        if not bundle.is_complete(folder):
            raise KasrError(f"{folder}: cannot be written: {error.strerror}. Use `kasr import` instead.") from error
    for older in {*folder.parents[1].iterdir()} - {folder.parent}:
        shutil.rmtree(older, ignore_errors=True)
    return folder


def _tuned_weights(folder: Path, draft: Path, place: str) -> dict[str, Any]:
    """What `kasr lm tune` stored with an earlier kasr's conversion. Files on disk may be another model by now."""
    for marker in folder.parents[1].glob(f"*/*/{bundle.MARKER}"):
        with contextlib.suppress(KasrError, OSError):
            same = not os.path.exists(place) or filecmp.cmp(
                marker.with_name(bundle.WEIGHTS), draft / bundle.WEIGHTS, False
            )
            if same and (decode := bundle.Bundle.read(marker.parent).decode).get("tuned_for"):
                return decode
    return {}


def is_converted(folder: Path) -> bool:
    """Whether `folder` is one of the cache's, and so no place for anything that the user wants to keep."""
    return folder.is_relative_to(_cache())


def _cache() -> Path:
    return storage.cache_folder("imported")


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]

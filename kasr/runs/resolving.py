"""Resolves a MODEL to a local folder. It may be a run, a model, an export, a URL, or a source such as `hf:ORG/NAME`."""

import contextlib
import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kasr import registry
from kasr.contracts import Importer
from kasr.errors import KasrError, StoreError, UsageError
from kasr.io import console, storage
from kasr.io.remote import Url, locate
from kasr.io.transfers import download, local_folder, short_digest
from kasr.runs import bundle
from kasr.runs.run import RECIPE, RUNS, Run
from kasr.version import __version__

DOWNLOAD_ATTEMPTS = 3
_CONVERSIONS = "imported"


def model_folder(model: str | os.PathLike[str]) -> Path:
    """Returns the folder with `kasr.json` that MODEL refers to."""
    if isinstance(url := locate(model), Url):
        model = fetch_model(url)
    folder = Path(model)
    for candidate in (folder, folder / "best"):
        storage.recover_folder(candidate)
    if folder.is_file() and bundle.is_complete(folder.parent):
        return folder.parent
    for candidate in (folder, folder / "best"):
        if bundle.is_complete(candidate):
            return candidate
    if bundle.is_complete(folder / "last"):
        console.warn(f"{folder} has no best model yet, so its last one is used.")
        return folder / "last"
    if Run(folder).exists:
        raise KasrError(f"{folder} has not saved a model yet. Run its `kasr train` command again.")
    if copy := _converted(os.fspath(model)):
        return copy
    if folder.suffix == ".keras" and folder.is_file():
        raise UsageError(
            f"{folder}: a .keras file has no tokens. Open it with keras.saving.load_model, and pass the model to "
            "kasr.export or kasr.evaluate with tokens=."
        )
    cause = f"there is no {bundle.MARKER} in it" if folder.exists() else "no such folder"
    raise UsageError(f"{folder}: {cause}. Give a run, model or export folder.")


def newest_run() -> Run:
    states = sorted(RUNS.glob("*/run.json"), key=lambda path: path.stat().st_mtime)
    if not states:
        raise UsageError(f"There is no run under {RUNS}/. Name a MODEL, or make one with `kasr train demo`.")
    return Run(states[-1].parent)


def home_of(model: Url) -> Url:
    """Returns the URL of the run that contains a remote model, or else that of the model itself."""
    return next((url for url in (model, model.parent, model.parent.parent) if (url / Run.marker).is_file()), model)


def fetch_model(url: Url) -> Path:
    """Downloads the zip, model or export at `url`, or a run's best model. The copy is reused until that changes."""
    for _ in range(DOWNLOAD_ATTEMPTS):
        source, wanted = _model_files(url)
        copy = local_folder(url, f"copy-{short_digest(repr(sorted(wanted.items())))}")
        if copy.exists():
            return copy
        console.say(f"Downloading {url}.")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=".", dir=copy.parent) as scratch,
            contextlib.suppress(FileNotFoundError),
        ):
            draft = Path(scratch, url.name)
            download(source, wanted, draft if source == url else draft.parent)
            # A run that is still training may have replaced its model meanwhile.
            if _model_files(url)[1] == wanted:
                if not copy.exists():
                    draft.replace(copy)
                for older in {*copy.parents[1].glob("copy-*")} - {copy.parent}:
                    shutil.rmtree(older, ignore_errors=True)
                return copy
    raise StoreError(f"{url}: it kept changing while it was downloaded. Try again.")


def _model_files(url: Url) -> tuple[Url, dict[str, str]]:
    """Returns the prefix to download from, and the versions of the objects under it that are needed."""
    if url.suffix.lower() == ".zip" and url.is_file():
        return url.parent, {url.name: url.version()}
    found = url.versions()
    for prefix in ("", "best/", "last/"):
        if prefix + bundle.MARKER in found:
            needed = [name for name in found if name.startswith(prefix) and not name.startswith("exports/")]
            return url, {name: found[name] for name in (*needed, Run.marker, RECIPE) if name in found}
    if Run.marker in found:
        raise KasrError(f"{url} has not saved a model yet. Run its `kasr train` command again.")
    raise UsageError(f"{url}: there is no {bundle.MARKER} there. Give a run, model or export folder.")


def installed_importers() -> Iterator[Importer]:
    for name in registry.names("importers"):
        with contextlib.suppress(KasrError):  # A broken plugin must not stand in the way of the others.
            yield registry.load("importers", name)()


def find_importer(source: str) -> Importer | None:
    return next((each for each in installed_importers() if each.recognises(source)), None)


def is_converted(folder: Path) -> bool:
    """Whether `folder` is a cached conversion, where nothing that the user wants to keep should be stored."""
    return folder.is_relative_to(storage.cache_folder(_CONVERSIONS))


def _converted(source: str) -> Path | None:
    """Converts `source` on first use, and returns its cached model folder. None if no importer can version it."""
    importer = find_importer(source)
    version = importer.version(source) if importer else None
    if importer is None or version is None:
        return None
    origin = os.path.realpath(source) if os.path.exists(source) else source
    name = re.sub(r"[^\w.-]+", "_", Path(origin).name)
    folder = storage.cache_folder(_CONVERSIONS) / short_digest(origin) / short_digest(f"{__version__} {version}") / name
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
            bundle.Bundle.of_import(found, source, decode=_tuned_weights(folder, draft, origin)).write(draft)
            if not bundle.is_complete(folder):
                shutil.rmtree(folder, ignore_errors=True)
                draft.replace(folder)
    except OSError as error:
        if not bundle.is_complete(folder):
            raise KasrError(f"{folder}: cannot be written: {error.strerror}. Use `kasr import` instead.") from error
    for older in {*folder.parents[1].iterdir()} - {folder.parent}:
        shutil.rmtree(older, ignore_errors=True)
    return folder


def _tuned_weights(folder: Path, draft: Path, origin: str) -> dict[str, Any]:
    """Returns what `kasr lm tune` stored with an earlier conversion, unless a local source's weights have changed."""
    for marker in folder.parents[1].glob(f"*/*/{bundle.MARKER}"):
        with contextlib.suppress(KasrError, OSError):
            old, new = marker.with_name(bundle.WEIGHTS), draft / bundle.WEIGHTS
            same = not os.path.exists(origin) or filecmp.cmp(old, new, shallow=False)
            if same and (decode := bundle.Bundle.read(marker.parent).decode).get("tuned_for"):
                return decode
    return {}

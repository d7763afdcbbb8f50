"""Uploads to and downloads from an object store, and the folders that hold local copies."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from kasr.errors import KasrError, StoreError
from kasr.io import storage
from kasr.io.remote import Url


def local_folder(url: Url, kind: str) -> Path:
    """Returns the cache folder for `url`. All have the same depth, so a run's relative paths hold in each copy."""
    return storage.cache_folder("remote") / short_digest(url.text) / kind / url.name


def is_copy(folder: Path) -> bool:
    return folder.is_relative_to(storage.cache_folder("remote"))


def files_in(folder: Path) -> list[str]:
    """Lists the files under `folder` by relative name, leaving out hidden ones such as drafts and locks."""
    names: list[str] = []
    for place, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        names += [Path(place, name).relative_to(folder).as_posix() for name in files if not name.startswith(".")]
    return sorted(names)


def download(url: Url, names: Iterable[str], folder: Path) -> None:
    for name in names:
        if {"", ".", ".."} & set(name.split("/")) or "\\" in name:
            raise KasrError(f"{url}: the object '{name}' has a name that is not a safe relative path. Remove it.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (url / name).store() as store:
            store.get_file((url / name).text, str(folder / name))


def put(file: Path, url: Url) -> None:
    try:
        with url.store() as store:
            store.put_file(str(file), url.text)
    except FileNotFoundError as error:
        raise StoreError(f"{url}: there is no such bucket. Create it, or correct the name.") from error


def remove(url: Url) -> None:
    with contextlib.suppress(FileNotFoundError), url.store() as store:
        store.rm_file(url.text)


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]

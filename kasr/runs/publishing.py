"""Uploads to an object store, which cannot rename: a folder is complete once its marker is there."""

import contextlib
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from kasr.errors import StoreError, UsageError
from kasr.io import console, storage, zips
from kasr.io.remote import Url
from kasr.io.transfers import download, files_in, local_folder, put, remove
from kasr.runs import bundle
from kasr.runs.run import Run

#: Lists an export's files while its marker is away, so that a broken upload can be told from the user's files.
_INTENT = ".uploading"


def upload(
    folder: Path,
    url: Url,
    changed: Collection[str],
    stale: Collection[str],
    done: Callable[[str], object] = lambda name: None,
) -> None:
    """Sends the `changed` files and removes the `stale` objects. `done` hears of each file that has arrived.

    A model's marker is taken away before any other file of it is touched, and comes last. Checkpoints go first,
    and old ones are removed only once the new are whole.
    """
    models = {posixpath.dirname(name) for name in files_in(folder) if posixpath.basename(name) == bundle.MARKER}

    def owner(name: str) -> str | None:
        return min((each for each in models if not each or name.startswith(f"{each}/")), key=len, default=None)

    def is_marker(name: str) -> bool:
        return posixpath.basename(name) == bundle.MARKER

    def send(names: Iterable[str]) -> None:
        for name in sorted(names, key=lambda name: (name == Run.marker, is_marker(name), -name.count("/"), name)):
            put(folder / name, url / name)
            done(name)

    touched = {model for name in (*changed, *stale) if (model := owner(name)) is not None}
    for model in sorted(touched, key=lambda model: (not model.startswith("checkpoints/"), model)):
        marker = posixpath.join(model, bundle.MARKER)
        remove(url / marker)
        for name in (name for name in stale if owner(name) == model):
            remove(url / name)
        send({marker, *(name for name in changed if owner(name) == model)})
    send(name for name in changed if owner(name) is None)
    for name in sorted((name for name in stale if owner(name) is None), key=lambda name: not is_marker(name)):
        remove(url / name)


def replaceable_export(url: Url) -> list[str]:
    """The objects of the export at `url`, if any. An export never replaces other files."""
    found, earlier = list(url.versions()), list[str]()
    with tempfile.TemporaryDirectory() as scratch:
        for name in {bundle.MARKER, _INTENT} & {*found}:
            download(url, [name], Path(scratch))
        if _INTENT in found:
            earlier = storage.read_text(Path(scratch, _INTENT)).split("\n")
        elif bundle.MARKER in found:
            earlier = (bundle.Bundle.read(Path(scratch)).export or {}).get("files", [])
    if others := [name for name in found if name.partition("/")[0] not in (*earlier, _INTENT)]:
        raise UsageError(f"{url} holds {others[0]}, which an export would replace. Give --out a new or empty folder.")
    return [name for name in found if name != _INTENT]


@contextlib.contextmanager
def publishing(url: Url, packed: bool) -> Iterator[Path]:
    """Yields a local place for an export, which goes to `url` if the block succeeds; if `packed`, with its zip."""
    folder, archive = local_folder(url, "export"), Url(f"{url}.zip")
    replaceable_export(url)
    if packed and archive.is_file() and not archive.read_bytes(-len(zips.SIGNATURE)).endswith(zips.SIGNATURE):
        raise UsageError(f"{archive} exists, and is not an export's zip. Move it, or give --out another name.")
    shutil.rmtree(folder.parent, ignore_errors=True)
    yield folder
    try:
        _send_export(folder, url)
        if packed:
            put(folder.with_name(archive.name), archive)
    except StoreError as error:
        raise StoreError(f"{error} The export itself is whole, in {folder}.") from error
    console.say(f"Uploaded to {url}{f' and {archive}' * packed}.")


def _send_export(folder: Path, url: Url) -> None:
    names, earlier = files_in(folder), replaceable_export(url)
    storage.write_text(folder / _INTENT, "\n".join({name.partition("/")[0] for name in (*names, *earlier)}))
    try:
        put(folder / _INTENT, url / _INTENT)
    finally:
        (folder / _INTENT).unlink()
    upload(folder, url, names, {*earlier} - {*names})
    remove(url / _INTENT)

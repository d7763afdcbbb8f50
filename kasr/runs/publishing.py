"""Uploads to an object store, which cannot rename: a folder is complete once its marker is there."""

import contextlib
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from kasr.errors import StoreError, UsageError
from kasr.io import console, storage, transfers, zips
from kasr.io.remote import Url
from kasr.runs import bundle
from kasr.runs.run import Run

#: Lists an export's files while it has no marker, so that an interrupted upload can be told from the user's files.
_UPLOAD_LIST = ".uploading"


def upload(
    folder: Path,
    url: Url,
    changed: Collection[str],
    stale: Collection[str],
    done: Callable[[str], object] = lambda name: None,
) -> None:
    """Sends the `changed` files and removes the `stale` objects. `done` is called with the name of each file sent.

    A model's marker is removed before any other file of it is touched, and is sent last. Checkpoints are sent first,
    and old ones are removed only once the new ones are complete.
    """
    models = {posixpath.dirname(name) for name in transfers.files_in(folder) if _is_marker(name)}

    def owner(name: str) -> str | None:
        return min((each for each in models if not each or name.startswith(f"{each}/")), key=len, default=None)

    def send(names: Iterable[str]) -> None:
        for name in sorted(names, key=lambda name: (name == Run.marker, _is_marker(name), -name.count("/"), name)):
            transfers.put(folder / name, url / name)
            done(name)

    touched = {model for name in (*changed, *stale) if (model := owner(name)) is not None}
    for model in sorted(touched, key=lambda model: (not model.startswith("checkpoints/"), model)):
        marker = posixpath.join(model, bundle.MARKER)
        transfers.remove(url / marker)
        for name in (name for name in stale if owner(name) == model):
            transfers.remove(url / name)
        send({marker, *(name for name in changed if owner(name) == model)})
    send(name for name in changed if owner(name) is None)
    for name in sorted((name for name in stale if owner(name) is None), key=lambda name: not _is_marker(name)):
        transfers.remove(url / name)


@contextlib.contextmanager
def publishing(url: Url, packed: bool) -> Iterator[Path]:
    """Yields a local folder for an export, and uploads it to `url` if the block succeeds. `packed` adds its zip."""
    folder, archive = transfers.local_folder(url, "export"), Url(f"{url}.zip")
    _replaceable_objects(url)
    if packed and archive.is_file() and not archive.read_bytes(-len(zips.SIGNATURE)).endswith(zips.SIGNATURE):
        raise UsageError(f"{archive} exists, and is not an export's zip. Move it, or give --out another name.")
    shutil.rmtree(folder.parent, ignore_errors=True)
    yield folder
    try:
        _send_export(folder, url)
        if packed:
            transfers.put(folder.with_name(archive.name), archive)
    except StoreError as error:
        raise StoreError(f"{error} The export itself is complete, in {folder}.") from error
    console.say(f"Uploaded to {url} and {archive}." if packed else f"Uploaded to {url}.")


def _replaceable_objects(url: Url) -> list[str]:
    """Lists the objects of any export at `url`. Raises if there are other files, which must never be replaced."""
    found, earlier = list(url.versions()), list[str]()
    with tempfile.TemporaryDirectory() as scratch:
        for name in {bundle.MARKER, _UPLOAD_LIST} & {*found}:
            transfers.download(url, [name], Path(scratch))
        if _UPLOAD_LIST in found:
            earlier = storage.read_text(Path(scratch, _UPLOAD_LIST)).split("\n")
        elif bundle.MARKER in found:
            earlier = (bundle.Bundle.read(Path(scratch)).export or {}).get("files", [])
    if others := [name for name in found if name.partition("/")[0] not in (*earlier, _UPLOAD_LIST)]:
        raise UsageError(f"{url} holds {others[0]}, which an export would replace. Give --out a new or empty folder.")
    return [name for name in found if name != _UPLOAD_LIST]


def _send_export(folder: Path, url: Url) -> None:
    names, earlier = transfers.files_in(folder), _replaceable_objects(url)
    storage.write_text(folder / _UPLOAD_LIST, "\n".join({name.partition("/")[0] for name in (*names, *earlier)}))
    try:
        transfers.put(folder / _UPLOAD_LIST, url / _UPLOAD_LIST)
    finally:
        (folder / _UPLOAD_LIST).unlink()
    upload(folder, url, names, {*earlier} - {*names})
    transfers.remove(url / _UPLOAD_LIST)


def _is_marker(name: str) -> bool:
    return posixpath.basename(name) == bundle.MARKER

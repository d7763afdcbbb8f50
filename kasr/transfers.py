"""Folders to and from an object store, which cannot rename: a folder is whole once its marker is there."""

import contextlib
import hashlib
import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from kasr import bundle, console, storage, zips
from kasr.errors import KasrError, StoreError, UsageError
from kasr.remote import Url

RUN_MARKER, RUN_RECIPE = "run.json", "recipe.yaml"
ATTEMPTS = 3
#: Lists an export's files while its marker is away, so that a broken upload can be told from the user's files.
_INTENT = ".uploading"


def local_folder(url: Url, kind: str) -> Path:
    """A place in the user's cache. All lie equally deep, so a run's relative paths hold in each copy of it."""
    return storage.cache_folder("remote") / _digest(url.text) / kind / url.name


def is_copy(folder: Path) -> bool:
    return folder.is_relative_to(storage.cache_folder("remote"))


def files_in(folder: Path) -> list[str]:
    """By their names from there, without hidden ones, such as drafts and locks."""
    names: list[str] = []
    for place, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        names += [Path(place, name).relative_to(folder).as_posix() for name in files if not name.startswith(".")]
    return sorted(names)


def download(url: Url, names: Iterable[str], folder: Path) -> None:
    for name in names:
        if {"", ".", ".."} & set(name.split("/")) or "\\" in name:
            raise KasrError(f"{url}: the object '{name}' has a name that no file inside a folder has. Remove it.")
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
        for name in sorted(names, key=lambda name: (name == RUN_MARKER, is_marker(name), -name.count("/"), name)):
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


def fetch_model(url: Url) -> Path:
    """A local copy of the zip, model or export at `url`, or of a run's best model. It is kept until that changes."""
    for _ in range(ATTEMPTS):
        source, wanted = _model_files(url)
        copy = local_folder(url, f"copy-{_digest(repr(sorted(wanted.items())))}")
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
    """The prefix to download from, and the versions of the objects under it that are needed."""
    if url.suffix.lower() == ".zip" and url.is_file():
        return url.parent, {url.name: url.version()}
    found = url.versions()
    for prefix in ("", "best/", "last/"):
        if prefix + bundle.MARKER in found:
            own = [name for name in found if name.startswith(prefix) and not name.startswith("exports/")]
            return url, {name: found[name] for name in (*own, RUN_MARKER, RUN_RECIPE) if name in found}
    if RUN_MARKER in found:
        raise KasrError(f"{url} has not saved a model yet. Run its `kasr train` command again.")
    raise UsageError(f"{url}: there is no {bundle.MARKER} there. Give a run, model or export folder.")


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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]

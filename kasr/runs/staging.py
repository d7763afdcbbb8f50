"""Runs and exports at a URL. A store cannot rename, so a folder there is complete once its marker is.

A run is trained in a local folder, the stage, which is uploaded as it changes. The store holds the name of the stage
that wrote to it last. A stage that finds its own name there is at least as new as the store; any other is replaced by a
download, and stops uploading.
"""

import contextlib
import dataclasses
import itertools
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from kasr.errors import KasrError, StoreError, UsageError
from kasr.io import console, storage, transfers, zips
from kasr.io.remote import Url
from kasr.recipe import Recipe
from kasr.runs import bundle
from kasr.runs.run import RECIPE, Run

#: Lists an export's files while it has no marker, so that an interrupted upload can be told from the user's files.
_UPLOAD_LIST = ".uploading"
WRITER = ".writer"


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


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A copy of the stage that training cannot change while it is uploaded, with each original's version."""

    folder: Path
    versions: dict[str, str]


@dataclasses.dataclass(frozen=True)
class StagedRun(Run):
    """A run that is stored at `url`. Its `folder` is the local stage."""

    url: Url

    @classmethod
    def open(cls, url: Url) -> Self:
        """Opens the run at `url`, downloading it unless the stage is current. Nothing is written to the store."""
        run = cls(transfers.local_folder(url, "stage"), url)
        with run._transfer_lock():
            found, ledger = url.versions(), run._ledger()
            if cls.marker not in found and {*found} - {WRITER, RECIPE}:
                raise UsageError(f"{url} holds files and is not a run. Give --out a new or empty folder.")
            is_current = found == ledger.get("downloaded") or (
                cls.marker in found and run._writer() == ledger.get("name")
            )
            if not is_current or (cls.marker in found and not run.exists):
                run._replace_stage(found)
        return run

    def update(self, **changes: Any) -> None:
        """Records the state and uploads it. This runs at the start, to prove write access, and at the end."""
        super().update(**changes)
        self.upload(claim=True)

    def is_finished_for(self, recipe: Recipe) -> bool:
        if self.finished and self._has_unsent_changes():
            self.upload()
        return super().is_finished_for(recipe)

    def move_aside(self) -> None:
        self.require_idle()
        if names := self.url.versions():
            candidates = (Url(f"{self.url}.old-{number}") for number in itertools.count(1))
            aside = next(url for url in candidates if not url.versions())
            if self._has_unsent_changes():
                self.upload()
                names = self.url.versions()
            for name in sorted(names, key=lambda name: name.endswith((bundle.MARKER, self.marker))):
                with self.url.store() as store:
                    store.cp_file((self.url / name).text, (aside / name).text)
            # The run's marker is removed last, so that a killed process leaves a run that can be restarted.
            for name in sorted(names, key=lambda name: (name == self.marker, not name.endswith(bundle.MARKER))):
                transfers.remove(self.url / name)
            console.say(f"Moved the old run to {aside}.")
        with self._transfer_lock():
            self._replace_stage({})

    def snapshot(self) -> Snapshot:
        """Copies the stage. This is quick, as a model's files never change in place and can be hard-linked."""
        folder = self.folder.with_name(f".snapshot-{uuid.uuid4().hex}")
        snapshot = Snapshot(folder, self._versions())
        for name in snapshot.versions:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if not name.startswith("tensorboard/") and not name.endswith(".jsonl"):  # Logs grow in place.
                with contextlib.suppress(OSError):
                    os.link(self.folder / name, folder / name)
                    continue
            shutil.copyfile(self.folder / name, folder / name)
        return snapshot

    def upload(self, snapshot: Snapshot | None = None, claim: bool = False) -> None:
        """Brings the store up to date. With `claim`, a stage that has not written yet becomes the writer."""
        snapshot = snapshot or self.snapshot()
        try:
            with self._transfer_lock():
                self._send(snapshot, claim)
        except StoreError as error:
            raise StoreError(
                f"{error} Nothing is lost: the run is in {self.folder}, and the same command uploads it."
            ) from error
        finally:
            shutil.rmtree(snapshot.folder, ignore_errors=True)

    def _send(self, snapshot: Snapshot, claim: bool) -> None:
        ledger, found = self._ledger(), self.url.versions()
        if self._writer() != ledger["name"]:
            if not claim or found != ledger["downloaded"]:
                raise KasrError(
                    f"{self.url} has been changed by another `kasr train`, or removed, so this one stops. "
                    f"Its own copy is in {self.folder}. Train one run on one machine, or group of workers, at a time."
                )
            storage.write_text(snapshot.folder / WRITER, ledger["name"])
            transfers.put(snapshot.folder / WRITER, self.url / WRITER)
        ledger["downloaded"] = None
        sent, versions = ledger["files"], snapshot.versions
        changed = [name for name, version in versions.items() if sent.get(name) != version or name not in found]
        # What others have put into the run, such as a later export, stays.
        stale = [name for name in found if name not in versions and (name in sent or name.startswith("checkpoints/"))]
        try:
            upload(snapshot.folder, self.url, changed, stale, lambda name: sent.update({name: versions[name]}))
            ledger["files"] = versions
        finally:
            storage.write_json(self._ledger_file, ledger)

    def _replace_stage(self, found: dict[str, str]) -> None:
        if self._has_unsent_changes():
            aside = self.folder.replace(self.folder.with_name(f"{self.folder.name}.old-{uuid.uuid4().hex[:8]}"))
            console.warn(f"{self.url} has changed since this machine trained it. What was not uploaded is in {aside}.")
        self._ledger_file.unlink(missing_ok=True)
        storage.remove_folder(self.folder)
        for leftover in self.folder.parent.glob(".snapshot-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        if self.marker in found:
            console.say(f"Downloading {self.url} to {self.folder}.")
            with storage.replacing_folder(self.folder) as draft:
                transfers.download(self.url, [name for name in found if _is_fully_uploaded(name, found)], draft)
        ledger = {"name": uuid.uuid4().hex, "downloaded": found, "files": self._versions()}
        storage.write_json(self._ledger_file, ledger)

    def _has_unsent_changes(self) -> bool:
        return self.exists and self._versions() != self._ledger().get("files")

    def _versions(self) -> dict[str, str]:
        found = {name: (self.folder / name).stat() for name in transfers.files_in(self.folder)}
        return {name: f"{each.st_size} {each.st_mtime_ns} {each.st_ino}" for name, each in found.items()}

    def _writer(self) -> str:
        with contextlib.suppress(FileNotFoundError):
            return (self.url / WRITER).read_bytes().decode(errors="replace")
        return ""

    @property
    def _ledger_file(self) -> Path:
        return self.folder.with_name(".ledger.json")

    def _ledger(self) -> dict[str, Any]:
        """Reads the stage's `name`, the objects `downloaded` (until it first writes) and the `files` uploaded."""
        return storage.read_json(self._ledger_file) if self._ledger_file.exists() else {}

    def _transfer_lock(self) -> FileLock:
        """Workers on one machine share the stage, so they take turns to upload or download it."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder.with_name(".transfer.lock"))


def _is_fully_uploaded(name: str, found: dict[str, str]) -> bool:
    """False for the files of a model whose upload was interrupted, and for the writer's name."""
    parts = name.split("/")
    depth = 2 if parts[0] == "checkpoints" else 1 if parts[0] in ("best", "last", "average") else 0
    return name != WRITER and (len(parts) <= depth or not depth or "/".join([*parts[:depth], bundle.MARKER]) in found)

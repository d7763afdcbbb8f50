"""Files at `s3://` and `gs://`. fsspec is imported only when one is first accessed."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from kasr.errors import AccessError, StoreError, UsageError

#: Each scheme, and the package that serves it.
BACK_ENDS = {"s3": "s3fs", "gs": "gcsfs"}
BLOCK_BYTES = 1 << 21
_PREFIXES = tuple(f"{scheme}://" for scheme in BACK_ENDS)


def is_url(name: object) -> bool:
    return isinstance(name, str) and name.startswith(_PREFIXES)


@dataclass(frozen=True, slots=True)
class Url:
    """An object or a prefix in an object store, with the methods of `Path` that readers need.

    A missing object raises `FileNotFoundError`. Any other failure is a `StoreError`, so that an outage is
    never taken for bad data.
    """

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> "Url":
        scheme, _, key = self.text.partition("://")
        return Url(f"{scheme}://{posixpath.normpath(f'{key}/{name}')}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Url":
        return Url(self.text.rpartition("/")[0]) if self.text.count("/") > 2 else self

    def absolute(self) -> "Url":
        return self

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def version(self) -> str:
        """Returns a string that changes whenever the object does."""
        with self.store() as store:
            return _version(store.info(self.text))

    def versions(self, deep: bool = True) -> dict[str, str]:
        """Maps the relative name of each object under this prefix to its version."""
        prefix = self.text.partition("://")[2] + "/"
        with contextlib.suppress(FileNotFoundError), self.store() as store:
            found = store.find(self.text, detail=True).values() if deep else store.ls(self.text, detail=True)
            files = (each for each in found if each["type"] == "file" and not each["name"].endswith("/"))
            return {each["name"][len(prefix) :]: _version(each) for each in files if each["name"].startswith(prefix)}
        return {}

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        with self.store() as store:
            return store.cat_file(self.text, start=start, end=stop)

    def open(self, mode: str = "rb") -> "RemoteFile":
        with self.store() as store:
            return RemoteFile(self, store.open(self.text, mode, block_size=BLOCK_BYTES))

    @contextlib.contextmanager
    def store(self) -> Iterator[Any]:
        """Yields fsspec's file system, and translates each back end's own exceptions into kasr's."""
        store = _file_system(self.text.partition(":")[0], os.getpid())
        try:
            yield store
        except FileNotFoundError as error:
            raise FileNotFoundError(2, "No such object or bucket", self.text) from error
        except Exception as error:
            cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            # s3fs raises `PermissionError`. gcsfs puts the HTTP status in `code`, or starts with "Forbidden".
            denied = getattr(error, "code", None) in (401, 403) or str(error).startswith("Forbidden")
            if denied or isinstance(error, PermissionError) or "Credential" in type(error).__name__:
                raise AccessError(f"{self}: the store refused ({cause}). Check the credentials and rights.") from error
            raise StoreError(f"{self}: the store failed ({cause}). Check the network.") from error

    def _kind(self) -> str | None:
        with contextlib.suppress(FileNotFoundError), self.store() as store:
            return store.info(self.text)["type"]
        return None


Location: TypeAlias = Path | Url


class RemoteFile(contextlib.AbstractContextManager):
    """An object that is open for reading, a block at a time."""

    def __init__(self, url: Url, file: Any) -> None:
        self._url, self._file = url, file
        self.seek, self.tell, self.size = file.seek, file.tell, file.size

    def read(self, size: int = -1) -> bytes:
        with self._url.store():
            return self._file.read(size)

    def __exit__(self, *error: object) -> None:
        self._file.close()


def locate(name: str | os.PathLike[str], folder: Location | None = None) -> Location:
    """Parses a URL or a path. A relative path is resolved against `folder`, which may be remote."""
    name = os.fspath(name)
    if name.startswith(_PREFIXES):
        return Url(name.rstrip("/"))
    return Path(name) if folder is None or name.startswith("/") else folder / name


def version_of(path: Location) -> str:
    """Returns a string that changes whenever the file does. Raises `OSError` if the file is missing."""
    if isinstance(path, Url):
        return path.version()
    status = path.stat()
    # The ctime changes even when a copying tool restores the modification time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def require_local(path: Path) -> None:
    """Refuses a URL. `Path` reads `s3://bucket` as a local folder named `s3:`, which must not be created."""
    if path.parts and path.parts[0].endswith(":") and path.parts[0][:-1] in BACK_ENDS:
        url = f"{path.parts[0]}//{'/'.join(path.parts[1:])}"
        raise UsageError(f"{url}: only `kasr train` and `kasr export` write to a store. Give a local path.")


def _version(details: dict[str, Any]) -> str:
    return f"{details['size']} {details.get('ETag') or details.get('generation') or details.get('updated')}"


@functools.cache
def _file_system(scheme: str, process: int) -> Any:
    """One for each process, since a connection does not survive a fork."""
    try:
        import fsspec

        # Others write to the store too, so listings are not cached.
        return fsspec.filesystem(scheme, use_listings_cache=False, skip_instance_cache=True)
    except ImportError as error:
        package = BACK_ENDS.get(scheme, "fsspec")
        raise UsageError(f"{scheme}:// needs the package {package}. Install it: pip install {package}") from error

"""Packs an export folder into a zip file, and unpacks one safely."""

import contextlib
import shutil
import tempfile
import weakref
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from kasr.errors import KasrError

#: Weights hardly compress, so a zip that expands by more than this factor is not an export.
MAX_EXPANSION, MIN_LIMIT = 50, 100_000_000
MAX_MEMBERS = 10_000
SIGNATURE = b"kasr export"


def write_zip(folder: Path, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.comment = SIGNATURE
        for file in sorted(folder.rglob("*")):
            if file.is_file():
                archive.write(file, file.relative_to(folder))


def is_export_zip(path: Path) -> bool:
    """Whether `write_zip` wrote the file at `path`."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment == SIGNATURE
    return False


class Unpacked:
    """A zip's files in a temporary `folder`, which lasts as long as this object."""

    def __init__(self, path: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="kasr-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        try:
            with zipfile.ZipFile(path) as archive:
                _require_safe(archive, path)
                archive.extractall(self.folder)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise KasrError(f"{path}: the zip is damaged ({error}). Restore it from a copy.") from error
        # People who zip a folder themselves get its name as the top level.
        inside = [each for each in self.folder.iterdir() if each.name != "__MACOSX"]
        if len(inside) == 1 and inside[0].is_dir():
            self.folder = inside[0]


def _require_safe(archive: zipfile.ZipFile, path: Path) -> None:
    members = archive.infolist()
    if sum(member.file_size for member in members) > max(MIN_LIMIT, MAX_EXPANSION * path.stat().st_size):
        raise KasrError(f"{path}: this unpacks to over {MAX_EXPANSION} times its size, which no export does.")
    if len(members) > MAX_MEMBERS:
        raise KasrError(f"{path}: this holds over {MAX_MEMBERS:,} files, which no export does.")
    for member in members:
        name = PurePosixPath(member.filename)
        if name.is_absolute() or ".." in name.parts:
            raise KasrError(f"{path}: '{member.filename}' points outside the zip, so this is not an export.")

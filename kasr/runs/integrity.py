"""Checksums. A damaged model or export is refused, and a run resumes from before a damaged checkpoint."""

import codecs
import itertools
import json
import zlib
from pathlib import Path

from kasr.errors import KasrError
from kasr.io import console, storage
from kasr.runs import bundle

CHECKSUMS = "checksums.json"
#: Users may edit cards, scripts and pages.
EDITABLE = (".md", ".py", ".html", ".css", ".js")


def checksums(folder: Path) -> dict[str, str]:
    """Returns checksums of the files that affect a model's output, apart from the lexicon, which users edit."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix not in EDITABLE)
    names = [path.relative_to(folder).as_posix() for path in paths]
    return {
        name: checksum(folder / name)
        for name in names
        if name not in (bundle.MARKER, "lexicon.txt") and not name.startswith("embedder/")
    }


def require_intact(folder: Path, stored: bundle.Bundle) -> None:
    for name, expected in (stored.checksums or {}).items():
        path = folder / name
        if not path.is_file() or ".." in Path(name).parts or Path(name).is_absolute() or checksum(path) != expected:
            raise KasrError(
                f"Damaged: {path} is {'not what was written' if path.exists() else 'missing'}. Copy the folder again, "
                f'or recreate it. If the change is intended, delete "checksums" from {bundle.MARKER}.'
            )


def checksum(path: Path) -> str:
    """Returns a file's CRC-32. In text files it ignores the BOM and line ends, which Git and editors change."""
    if path.suffix in (".txt", *EDITABLE):
        text = storage.read_bytes(path).removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").rstrip(b"\n")
        return f"{zlib.crc32(text):08x}"
    return _crc32(path)


def seal(folder: Path) -> None:
    """Records the checksums of a finished draft's files."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    storage.write_json(folder / CHECKSUMS, {path.name: _crc32(path) for path in files})


def damage(folder: Path) -> str | None:
    """Describes what is wrong with a checkpoint, if anything. One without checksums is tested by reading it."""
    try:
        if (folder / CHECKSUMS).exists():
            expected = dict(json.loads((folder / CHECKSUMS).read_bytes()))
            changed = (name for name in expected if _crc32(folder / Path(name).name) != expected[name])
            return next((f"{name} is not what was written" for name in changed), None)
        storage.read_json(folder / bundle.MARKER)
        for path in {folder / bundle.WEIGHTS, *folder.glob("*.h5")}:
            storage.read_arrays(path)
    except FileNotFoundError as error:
        return f"{Path(error.filename).name} is missing"
    except (ValueError, TypeError):
        return f"{CHECKSUMS} cannot be read"
    except (KasrError, OSError) as error:
        return str(error).removeprefix(f"{folder}/").partition(". ")[0].rstrip(".")
    return None


def newest_intact(run: Path) -> Path | None:
    """Returns the newest intact checkpoint, which the run resumes from. Raises if there are only damaged ones."""
    saved, causes = _checkpoint_folders(run, "step"), []
    for folder in reversed(saved):
        if not (cause := damage(folder)):
            return folder
        causes.append(f"  {folder.name}: {cause}\n")
    if any(map(bundle.is_complete, saved)):
        raise KasrError(
            f"Every checkpoint of {run} is damaged:\n{''.join(causes)}Restore one from a copy, or start again with "
            f"--restart. To keep the learnt weights, train into another folder with init.from={run}."
        )
    return None


def set_aside_damaged(run: Path, kind: str) -> None:
    """Renames the damaged checkpoints of one kind, with a warning. Nothing is deleted."""
    for folder in _checkpoint_folders(run, kind):
        if cause := damage(folder):
            names = (folder.with_name(f"damaged-{number}-{folder.name}") for number in itertools.count(1))
            aside = folder.replace(next(name for name in names if not name.exists()))
            console.warn(f"The checkpoint {folder} is damaged ({cause}), so it is not used. It is now {aside.name}.")


def _checkpoint_folders(run: Path, kind: str) -> list[Path]:
    return sorted(path for path in run.glob(f"checkpoints/{kind}-*") if path.is_dir())


def _crc32(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            value = zlib.crc32(block, value)
    return f"{value:08x}"

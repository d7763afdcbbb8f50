"""Write, reopen, compare, and only then keep."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kasr import bundle as bundles
from kasr import console, storage, zips
from kasr.bundle import Bundle
from kasr.contracts import Exporter
from kasr.data.records import Dataset
from kasr.errors import UsageError
from kasr.exporting.card import model_card, zip_beside
from kasr.inference import Loaded
from kasr.tasks import load_export, task_of


def export_model(model: Loaded, exporter: Exporter, out: Path, sets: Sequence[Dataset]) -> Path:
    """Exports to `out`, checked on clips from `sets`. If that fails, `out` stays as it was."""
    exporter.check(model.network.model_options, model.network.features_options, model.text)
    _require_replaceable(out)
    packed = zip_beside(out)
    if exporter.zip and packed.exists() and not zips.is_ours(packed):
        raise UsageError(f"{packed} exists, and is not an export's zip. Move it, or give --out another name.")
    model.check()
    console.say(f"Converting to {exporter.folder_name} and verifying the result.")
    with storage.replacing_folder(out) as draft, tempfile.TemporaryDirectory() as scratch:
        written = exporter.write(model, draft)
        bundle = _described(model.portable().store(draft), exporter, written, draft)
        bundle.write(draft)
        # Where a zip is asked for, it is the copy that has been through one that is run.
        trial = Path(scratch, packed.name)
        if exporter.zip:
            zips.write_zip(draft, trial)
        unpacked = zips.Unpacked(trial) if exporter.zip else None
        records = [record for dataset in sets for record in dataset.records]
        export = bundle.export or {}
        reopened = load_export(unpacked.folder if unpacked else draft, bundle)
        export |= task_of(bundle.task).verify(model, reopened, records, exporter)
        usage = exporter.usage_of(model.command)
        storage.write_text(draft / "README.md", model_card(bundle, model.kind, model.network.parameters, usage))
        export["files"] = sorted(path.name for path in draft.iterdir())
        bundle.write(draft)
        if exporter.zip:
            zips.write_zip(draft, trial)
            storage.write_bytes(packed, storage.read_bytes(trial))
    if not exporter.zip and zips.is_ours(packed):
        console.warn(f"{packed} holds the export before this one. --zip would replace it.")
    return out


def _described(bundle: Bundle, exporter: Exporter, written: dict[str, Any], folder: Path) -> Bundle:
    path, signatures = folder / written["file"], written["signatures"]
    export = {
        "format": exporter.name,
        "int8": exporter.int8,
        "file": written["file"],
        "bytes": sum(file.stat().st_size for file in (path, *path.glob("**/*")) if file.is_file()),
        "zip": exporter.zip,
        "card": exporter.card.model_dump(exclude_none=True),
    }
    chunk_size = signatures["stream"]["inputs"]["samples"]["shape"][1] if "stream" in signatures else None
    return dataclasses.replace(bundle, export=export, signatures=signatures, chunk_size=chunk_size)


def _require_replaceable(out: Path) -> None:
    """An earlier export may be replaced, but no file of the user's."""
    if out.is_file():
        raise UsageError(f"{out} is a file. Give --out a folder.")
    earlier = (Bundle.read(out).export or {}).get("files", []) if bundles.is_complete(out) else []
    if others := [path.name for path in out.glob("*") if path.name not in (*earlier, "__pycache__", ".DS_Store")]:
        raise UsageError(f"{out} holds {others[0]}, which an export would replace. Give --out a new or empty folder.")

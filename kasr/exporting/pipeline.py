"""Write, reopen, compare, and only then keep."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from kasr import bundle as bundles
from kasr import console, storage
from kasr.bundle import Bundle
from kasr.contracts import Exporter
from kasr.data.records import Dataset
from kasr.errors import UsageError
from kasr.exporting.card import model_card
from kasr.exporting.verification import verify
from kasr.inference import load_export
from kasr.tasks.model_folder import KerasRecognizer


def export_model(model: KerasRecognizer, exporter: Exporter, out: Path, sets: Sequence[Dataset]) -> Path:
    """Exports to `out`, checked on clips from `sets`. If that fails, `out` stays as it was."""
    _require_replaceable(out)
    console.say(f"Converting to {exporter.folder_name} and verifying the result.")
    with storage.replacing_folder(out) as draft:
        written = exporter.write(model.network, draft)
        model.tokenizer.save(draft)
        size = (draft / written["file"]).stat().st_size
        export = {"format": exporter.name, "int8": exporter.int8, "file": written["file"], "bytes": size}
        bundle = dataclasses.replace(model.bundle, export=export, signatures=written["signatures"])

        records = [record for dataset in sets for record in dataset.records]
        export["verification"] = dataclasses.asdict(verify(model, load_export(draft, bundle), records, exporter))
        storage.write_text(draft / "README.md", model_card(bundle, model.network.count_params()))
        export["files"] = sorted([bundles.MARKER, *(path.name for path in draft.iterdir())])
        bundle.write(draft)
    return out


def _require_replaceable(out: Path) -> None:
    """An earlier export may be replaced, but no file of the user's."""
    if out.is_file():
        raise UsageError(f"{out} is a file. Give --out a folder.")
    earlier = (Bundle.read(out).export or {}).get("files", []) if bundles.is_complete(out) else []
    if others := [path.name for path in out.glob("*") if path.name not in (*earlier, "__pycache__", ".DS_Store")]:
        raise UsageError(f"{out} holds {others[0]}, which an export would replace. Give --out a new or empty folder.")

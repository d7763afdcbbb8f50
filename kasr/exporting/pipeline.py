"""Writes an export, reopens it, compares it with its source, and only then keeps it."""

import contextlib
import dataclasses
import filecmp
import functools
import gc
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kasr.contracts import Exporter
from kasr.data import Dataset
from kasr.errors import ExportError, KasrError, UsageError
from kasr.exporting.card import CARD, model_card, with_edits, zip_beside
from kasr.inference import InferenceModel
from kasr.inference.loading import load_model
from kasr.io import console, storage, zips
from kasr.nn import backend
from kasr.nn.network import weight_view
from kasr.recipe import backends
from kasr.runs import Bundle, integrity, is_complete
from kasr.tasks import task_of
from kasr.tasks.model_folder import save_model

#: The files that an export's size leaves out.
_UNCOUNTED = ("*.md", "*.py", "*.txt", "reference.*")
#: What an export records of its test score. None of it holds text or the names of speakers.
_TEST_FIGURES = (
    *("utterances", "words", "wer", "cer", "cer_without_diacritics", "bleu", "chrf", "trained_on", "synthetic"),
    *("commands", "command_accuracy", "non_commands", "false_accepts", "model_labelled", "top_1", "top_5"),
)
#: Exports of format 1 have no checksums.
_FORMAT_1_SCRIPTS = {"transcribe.py": "175d2260"}


def export_model(
    model: InferenceModel,
    exporter: Exporter,
    out: Path,
    sets: Sequence[Dataset],
    test: Sequence[Dataset] = (),
    keep_tuning: bool = True,
) -> Path:
    """Exports to `out`, checked on clips from `sets` and scored on `test`. If that fails, `out` stays as it was.

    With `keep_tuning`, a language model that was tuned in the export that it replaces passes to the new one.
    """
    sections: tuple[Any, Any, Any] = model.network.model_options, model.network.features_options, model.text
    exporter.check(*sections)
    exporter.check_task(model.bundle.task)
    if out.is_file():
        raise UsageError(f"{out} is a file. Give --out a folder.")
    if backends.chosen_backend() != "tensorflow":
        backends.require_exportable(*sections, exporter, "Export this model")
        return _export_on_tensorflow(model, exporter, out, sets, test, keep_tuning)
    packed = zip_beside(out)
    model.check()
    with storage.replacing_folder(out) as draft, tempfile.TemporaryDirectory() as scratch:
        earlier = _replaceable(out)
        if exporter.zip and packed.exists() and not zips.is_export_zip(packed):
            raise UsageError(f"{packed} exists, and is not an export's zip. Move it, or give --out another name.")
        console.say(f"Converting to {exporter.folder_name} and verifying the result.")
        written = exporter.write(model, draft)
        gc.collect()  # A converter's graphs are cycles, and hold a gigabyte for a large model.
        stored = exporter.adapted(model.tuned_as(out) if keep_tuning else model).portable().store(draft)
        task_of(model.bundle.objective).write_reference(model, draft)
        files = (path for path in draft.rglob("*") if path.is_file())
        size = sum(path.stat().st_size for path in files if not any(map(path.match, _UNCOUNTED)))
        export = {"format": exporter.name, "int8": exporter.int8, "file": written["file"], "bytes": size}
        export |= {"zip": exporter.zip, "card": exporter.card.model_dump(exclude_none=True)}
        stream = written["signatures"].get("stream")
        bundle = dataclasses.replace(
            stored,
            export=export,
            signatures=written["signatures"],
            chunk_size=stream and stream["inputs"]["samples"]["shape"][1],
            probe=None,
            checksums=integrity.checksums(draft),
        )
        bundle.write(draft)
        # If a zip is asked for, the copy that is verified has been zipped and unpacked.
        trial = Path(scratch, packed.name)
        if exporter.zip:
            zips.write_zip(draft, trial)
        unpacked = zips.Unpacked(trial) if exporter.zip else None
        records = [record for dataset in sets for record in dataset.records]
        reopened = load_model(unpacked.folder if unpacked else draft)
        with backend.on_the_cpu():
            export |= task_of(bundle.objective).verify(model, reopened, records, exporter)
        if any(dataset.records for dataset in test):
            reopened.trained_clips = model.trained_clips
            scores = reopened.evaluate(test).to_json()
            export["test"] = {name: scores[name] for name in _TEST_FIGURES if name in scores}
        card = functools.partial(
            model_card, kind=model.kind, parameters=model.network.parameters, usage=exporter.usage_of(model.command)
        )
        storage.write_text(draft / CARD, card(bundle))
        export["editable"] = {
            path.name: integrity.checksum(path) for path in sorted(draft.iterdir()) if _is_editable(path)
        }
        if earlier:
            _keep_edits(out, earlier, draft, card)
        export["files"] = sorted(path.name for path in draft.iterdir())
        bundle.write(draft)
        if exporter.zip:
            zips.write_zip(draft, trial)
            storage.write_bytes(packed, storage.read_bytes(trial))
    if not exporter.zip and zips.is_export_zip(packed):
        console.warn(f"{packed} holds the export before this one. --zip would replace it.")
    return out


def _replaceable(out: Path) -> Bundle | None:
    """The earlier export, if there is one. No file of the user's may be replaced."""
    earlier = Bundle.read(out) if is_complete(out) else None
    files = (earlier.export or {}).get("files", []) if earlier else []
    if others := [path.name for path in out.glob("*") if path.name not in (*files, "__pycache__", ".DS_Store")]:
        raise UsageError(f"{out} holds {others[0]}, which an export would replace. Give --out a new or empty folder.")
    return earlier


def _is_editable(path: Path) -> bool:
    return path.suffix in integrity.EDITABLE or path.name == "lexicon.txt"


def _keep_edits(out: Path, earlier: Bundle, draft: Path, card: Callable[[Bundle], str]) -> None:
    """The user's edits pass into the new card. Any other file that was edited stays beside its successor."""
    pristine = (earlier.export or {}).get("editable", _FORMAT_1_SCRIPTS)
    for path in sorted(filter(_is_editable, out.iterdir())):
        if pristine.get(path.name) == integrity.checksum(path):
            continue
        if path.name == CARD:
            with contextlib.suppress(KasrError, KeyError):  # It is then kept like any other file.
                before, edited = card(earlier), storage.read_text(path)
                storage.write_text(draft / CARD, with_edits(before, edited, storage.read_text(draft / CARD)))
                continue
        names = itertools.chain(
            [path.name], (f"{path.stem}.edited-{number}{path.suffix}" for number in itertools.count(1))
        )
        kept = next(
            draft / name for name in names if not (draft / name).exists() or filecmp.cmp(path, draft / name, False)
        )
        if not kept.exists() and kept.name != path.name:
            console.say(f"{path} was edited, and is kept as {kept.name}.")
        storage.copy_file(path, kept)


def _export_on_tensorflow(model: InferenceModel, *arguments: Any) -> Path:
    """TensorFlow writes every format, and Keras has one back end in a process. So JAX exports in a second process."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        save_model(scratch / "model", model, weight_view(model.network), **model.bundle.training)
        (scratch / "call").write_bytes(
            pickle.dumps((arguments, model.trained_clips, console.logger.getEffectiveLevel()))
        )
        paths = os.pathsep.join(filter(None, sys.path))
        settings = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1", "PYTHONPATH": paths}
        status = subprocess.run([sys.executable, "-P", "-m", __name__, name], env=os.environ | settings).returncode
        if status:
            raise ExportError(f"The process that exports ended with the status {status}. --verbose shows its log.")
        result = pickle.loads((scratch / "result").read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _serve(scratch: Path) -> None:
    with console.command():
        try:
            arguments, trained_clips, level = pickle.loads((scratch / "call").read_bytes())
            console.logger.setLevel(level)
            model = load_model(scratch / "model")
            model.trained_clips = trained_clips
            result: Path | Exception = export_model(model, *arguments)
        except (KasrError, OSError) as error:
            result = error
        except KeyboardInterrupt:
            sys.exit(130)
    (scratch / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))

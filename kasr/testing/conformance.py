"""The conformance suite, which raises AssertionError; and frozen models, which prove that users' models still load."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import kasr
from kasr.data import wav_bytes
from kasr.errors import UsageError, suggest
from kasr.io import storage
from kasr.nn import get_weights
from kasr.tasks.model_folder import save_model
from kasr.testing import signs, speech
from kasr.testing.basics import TOLERANCE, NotApplicable, Task, tiny_job
from kasr.testing.synthetic import RATE, sign, speak, write_signing

#: The modules `speech` and `signs` each have a function `check_<name>(job, folder)` for every one.
CHECKS = ("lengths", "padding", "stateless", "save_and_load", "learning", "streaming", "export")


def run_check(check: str, name: str, folder: Path, options: Mapping[str, Any] | None = None, task: Task = None) -> None:
    """Runs one of `CHECKS` on the registered model `name`, in an empty folder. `options` add to its `tiny`.

    `task` is a recipe's section, such as "transducer".
    A check that does not apply to the model raises `unittest.SkipTest`.
    """
    if check not in CHECKS:
        raise UsageError(f"There is no check '{check}'. {suggest(check, CHECKS)}")
    job = tiny_job(name, folder, options, task=task)
    getattr(speech if job.recipe.model.takes == "audio" else signs, f"check_{check}")(job, folder)


def check_model(name: str, options: Mapping[str, Any] | None = None, task: Task = None) -> None:
    """Runs all of `CHECKS` that apply to the model."""
    for check in CHECKS:
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(NotApplicable):
            run_check(check, name, Path(folder), options, task)


def freeze(name: str, folder: Path, options: Mapping[str, Any] | None = None, task: Task = None) -> None:
    """Trains the model's tiny version, and writes `model/`, a `clip` and `expected.json`."""
    if folder.exists():
        raise UsageError(f"{folder} exists. A frozen model is never written again; give a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        job = tiny_job(name, Path(scratch), options, task=task)
        job.model.fit(**job.fit_args, verbose=0)
    save_model(folder / "model", job.model.inference_model, get_weights(job.model.network), step=job.model.step)
    if job.recipe.model.takes == "audio":
        storage.write_bytes(folder / "clip.wav", wav_bytes(speak("bac", seed=99), RATE))
    else:
        write_signing(folder / "clip", sign("b c", seed=99), job.recipe.model.takes)
    text, log_probs = _output(folder, folder / "model")
    storage.write_json(folder / "expected.json", {"text": text, "log_probs": log_probs.astype(float).round(6).tolist()})


def check_frozen(folder: Path, model: str = "model") -> None:
    """Raises AssertionError unless `folder/model` still gives what `freeze` recorded."""
    expected = storage.read_json(folder / "expected.json")
    text, log_probs = _output(folder, folder / model)
    np.testing.assert_allclose(log_probs, expected["log_probs"], atol=10 * TOLERANCE)
    np.testing.assert_equal(text, expected["text"])


def _output(folder: Path, model_folder: Path) -> tuple[str, np.ndarray]:
    model: Any = kasr.load(model_folder)
    clip = next(folder.glob("clip*"))
    if clip.suffix != ".wav":
        results = [model.translate(clip if task.startswith("sign") else "b c", task) for task in model.tasks]
        return " | ".join(each.text for each in results), np.array([each.score for each in results])
    return model.transcribe(clip).text, model.log_probs([model.samples(clip)])[0]

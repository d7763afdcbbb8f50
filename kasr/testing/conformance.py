"""The conformance suite. Each check builds the model with its `tiny` options and raises AssertionError."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kasr.errors import UsageError, suggest
from kasr.testing import signs, speech
from kasr.testing.basics import NotApplicable, tiny_job

CHECKS = tuple(speech.CHECKS)


def run_check(check: str, name: str, folder: Path, options: Mapping[str, Any] | None = None) -> None:
    """Runs one of `CHECKS` on the registered model `name`, in an empty folder. `options` add to its `tiny`.

    A check that does not apply to the model raises `unittest.SkipTest`.
    """
    if check not in CHECKS:
        raise UsageError(f"There is no check '{check}'. {suggest(check, CHECKS)}")
    job = tiny_job(name, folder, options)
    (speech if job.recipe.model.takes == "audio" else signs).CHECKS[check](job, folder)


def check_model(name: str, options: Mapping[str, Any] | None = None) -> None:
    """Runs all of `CHECKS` that apply to the model."""
    for check in CHECKS:
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(NotApplicable):
            run_check(check, name, Path(folder), options)

"""A model's output for a fixed input. It is stored, so that old weights never run through changed code unnoticed."""

from pathlib import Path
from typing import Any

import numpy as np

from kasr.errors import KasrError
from kasr.inference.model import InferenceModel
from kasr.runs.bundle import MARKER

VALUES = 64
#: How far the values may move, as a fraction of their spread. A stored model always runs in float32.
TOLERANCE, MIXED_PRECISION_TOLERANCE = 0.02, 0.25
_LEAST_SPREAD = 0.2


def take(model: InferenceModel) -> dict[str, Any] | None:
    if (output := model.probe()) is None or not np.isfinite(output).all():
        return None
    mixed = model.network.dtype_policy.name != "float32"
    places = np.random.RandomState(0).randint(output.size, size=VALUES)
    return {
        "shape": list(output.shape),
        "values": " ".join(f"{value:.4f}" for value in output.ravel()[places]),
        "tolerance": MIXED_PRECISION_TOLERANCE if mixed else TOLERANCE,
    }


def require_same(model: InferenceModel, stored: dict[str, Any] | None, folder: Path) -> None:
    if not stored:
        return
    if (found := take(model)) and found["shape"] == stored["shape"]:
        before, now = (np.array(each["values"].split(), float) for each in (stored, found))
        tolerance = max(stored["tolerance"], found["tolerance"])
        if np.sqrt(np.mean((now - before) ** 2)) <= tolerance * max(_LEAST_SPREAD, before.std()):
            return
    plugin = model.bundle.plugin
    raise KasrError(
        f"{folder}: these weights no longer give the output that they gave when they were saved, so the code of the "
        f"plugin '{plugin['name']}' ({plugin['package']}) has changed. Go back to that code, or train again. "
        f'To run them all the same, delete "probe" from {MARKER}.'
    )

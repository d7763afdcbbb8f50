"""An export's reference: a made-up sound, and the trained model's output for it. It holds nobody's voice."""

import json
from pathlib import Path

import numpy as np

from kasr.data.audio import wav_bytes
from kasr.errors import ExportError
from kasr.inference.speech.model import SearchRecognizer
from kasr.io import storage
from kasr.tasks.task import MAX_LOG_PROB_ERROR

AUDIO, OUTPUTS = "reference.wav", "reference.json"
HIGHEST = 4
#: Another CPU rounds differently, so a port may be N times as far from Keras as the export was when it was written.
MARGIN = 4


def write(model: SearchRecognizer, folder: Path) -> None:
    storage.write_bytes(folder / AUDIO, wav_bytes(model.probe_samples(), model.sample_rate))
    frames = model.frames([model.samples(folder / AUDIO)])[0]
    rows = [[[int(index), round(float(row[index]), 5)] for index in np.argsort(-row)[:HIGHEST]] for row in frames]
    storage.write_text(folder / OUTPUTS, json.dumps({"frames": rows}) + "\n")


def tolerance(export: SearchRecognizer, floor: float) -> float:
    """Runs the export on its reference. Returns how far from it a port may be."""
    assert export.folder
    frames = export.frames([export.samples(export.folder / AUDIO)])[0]
    rows = np.array(storage.read_json(export.folder / OUTPUTS)["frames"])
    if len(rows) != len(frames):
        raise ExportError(f"On {AUDIO}, the export gives {len(frames)} frames and Keras {len(rows)}.")
    error = np.abs(np.take_along_axis(frames, rows[..., 0].astype(int), 1) - np.maximum(rows[..., 1], floor)).max()
    return float(f"{max(MAX_LOG_PROB_ERROR, MARGIN * error):.1g}")

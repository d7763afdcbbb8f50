"""The TFLite format. `kasr.inference.runners.LiteRtRunner` opens what it writes."""

from pathlib import Path
from typing import Any, ClassVar

from kasr.contracts import Exporter
from kasr.inference.runners import TFLITE_FILE
from kasr.io import storage
from kasr.tasks import task_of


class Tflite(Exporter):
    """Inputs of any length in, log-probabilities out, with built-in operations only."""

    quantises: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("audio", "features")

    def usage_of(self, command: str) -> str:
        if command == "transcribe":
            return "pip install numpy ai-edge-litert\npython transcribe.py clip.wav"
        return f"kasr {command} . INPUT"

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        from kasr.exporting.conversion import convert

        content, signatures = convert(model.network, self.signatures(model), self.int8)
        storage.write_bytes(folder / TFLITE_FILE, content)
        for name, script in task_of(model.bundle.objective).scripts.items():
            storage.copy_file(script, folder / name)
        return {"file": TFLITE_FILE, "signatures": signatures}

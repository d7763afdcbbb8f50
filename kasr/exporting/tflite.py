"""The TFLite format. Opening an export passes through here, so Keras is imported only to write one."""

from pathlib import Path
from typing import Any, ClassVar

from kasr import storage
from kasr.contracts import Exporter
from kasr.inference.litert import LiteRtRunner
from kasr.tasks import task_of

MODEL_FILE = "model.tflite"


class Tflite(Exporter):
    """Inputs of any length in, log-probabilities out, with built-in operations only."""

    quantises: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("audio", "features")

    def usage_of(self, command: str) -> str:
        if command == "transcribe":
            return "pip install numpy ai-edge-litert\npython transcribe.py clip.wav"
        return f"kasr {command} . INPUT"

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        from kasr.exporting.tflite_conversion import convert

        content, signatures = convert(model.network, self.signatures(model), self.int8)
        storage.write_bytes(folder / MODEL_FILE, content)
        for name, script in task_of(model.bundle.task).scripts().items():
            storage.copy_file(script, folder / name)
        return {"file": MODEL_FILE, "signatures": signatures}

    def open(self, folder: Path) -> LiteRtRunner:
        return LiteRtRunner(folder / MODEL_FILE)

"""The TFLite format. Opening an export passes through here, so Keras is imported only to write one."""

from pathlib import Path
from typing import Any, ClassVar

from kasr import storage
from kasr.contracts import Exporter
from kasr.inference.litert import LiteRtRunner

MODEL_FILE = "model.tflite"


class Tflite(Exporter):
    """Raw samples of any length in, log-probabilities out, with built-in operations only."""

    quantises: ClassVar[bool] = True
    usage: ClassVar[str] = "pip install numpy ai-edge-litert\npython transcribe.py clip.wav"

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        from kasr.exporting.tflite_conversion import convert

        content, signatures = convert(model.network, self.signatures(model), self.int8)
        storage.write_bytes(folder / MODEL_FILE, content)
        storage.write_bytes(folder / "transcribe.py", storage.read_bytes(Path(__file__).with_name("standalone.py")))
        return {"file": MODEL_FILE, "signatures": signatures}

    def open(self, folder: Path) -> LiteRtRunner:
        return LiteRtRunner(folder / MODEL_FILE)

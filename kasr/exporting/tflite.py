"""The TFLite format. `kasr.inference.runners.LiteRtRunner` opens what it writes."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from kasr.contracts import Exporter, Features, Model, Text
from kasr.errors import UsageError
from kasr.inference.runners import TFLITE_FILE
from kasr.io import storage
from kasr.tasks import task_of


class Tflite(Exporter):
    """Inputs of any length in, log-probabilities out, with built-in operations only."""

    quantises: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("audio", "features")

    window_seconds: float = Field(10.0, ge=0.1)

    def check(self, model: Model, features: Features, text: Text) -> None:
        super().check(model, features, text)
        if "window_seconds" in self.model_fields_set and self.window_seconds > model.whole_seconds:
            raise UsageError(f"window_seconds: {model.name} takes at most {model.whole_seconds:g} s at once.")

    def signatures(self, model: Any) -> dict[str, Any]:
        return super().signatures(model) | model.network.fixed_signatures(self.chunk_frames, self.window_seconds)

    def usage_of(self, command: str) -> str:
        example = "clip.wav" if command == "transcribe" else "INPUT"
        return f"pip install numpy ai-edge-litert\npython {command}.py {example}"

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        from kasr.exporting.conversion import convert

        content, signatures = convert(model.network, self.signatures(model), self.int8)
        storage.write_bytes(folder / TFLITE_FILE, content)
        for name, script in task_of(model.bundle.objective).scripts.items():
            storage.copy_file(script, folder / name)
        return {"file": TFLITE_FILE, "signatures": signatures}

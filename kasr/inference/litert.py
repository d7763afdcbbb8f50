"""Runs a `.tflite` file in LiteRT."""

from pathlib import Path

import numpy as np

from kasr import console, storage
from kasr.errors import KasrError
from kasr.inference.runner import Runner, Specs, thread_count


class LiteRtRunner(Runner):
    def __init__(self, path: Path) -> None:
        try:
            with console.silenced():
                from ai_edge_litert.interpreter import Interpreter

                self._interpreter = Interpreter(model_content=storage.read_bytes(path), num_threads=thread_count())
                names = self._interpreter.get_signature_list()
                self._signatures = {name: self._interpreter.get_signature_runner(name) for name in names}
        except (ValueError, RuntimeError) as error:
            raise KasrError(f"{path}: LiteRT cannot open this ({error}). Export the model again.") from error
        self._announced = False

    def inputs(self, signature: str) -> Specs | None:
        if signature not in self._signatures:
            return None
        details = self._signatures[signature].get_input_details()
        return {name: {"dtype": each["dtype"], "shape": each["shape_signature"]} for name, each in details.items()}

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        if self._announced:
            return self._signatures[signature](**inputs)
        self._announced = True
        with console.silenced():  # The first call announces its delegate.
            return self._signatures[signature](**inputs)

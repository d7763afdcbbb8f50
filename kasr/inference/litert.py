"""Runs a `.tflite` file in LiteRT."""

import contextlib
import threading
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
        self._announced, self._lock = False, threading.Lock()  # An interpreter serves one thread at a time.

    def inputs(self, signature: str) -> Specs | None:
        if signature not in self._signatures:
            return None
        with self._lock:
            details = self._signatures[signature].get_input_details()
        return {name: {"dtype": each["dtype"], "shape": each["shape_signature"]} for name, each in details.items()}

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        # The first call announces its delegate.
        with self._lock, contextlib.nullcontext() if self._announced else console.silenced():
            self._announced = True
            return self._signatures[signature](**inputs)

"""Runs an export's `fixed` signatures as an Android app does: in LiteRT's `CompiledModel`, with no tensor resized."""

import math
from pathlib import Path

import numpy as np

from kasr.inference.runners import TFLITE_FILE, Runner, Specs
from kasr.io import console
from kasr.runs import Bundle


class CompiledRunner(Runner):
    """It offers each under the name of the signature that it stands in for."""

    def __init__(self, folder: Path) -> None:
        self._signatures = signatures = Bundle.read(folder).signatures or {}
        fixed = signatures["fixed"]
        own = "stream" if "final" in fixed["inputs"] else "encoder" if "encoded" in fixed["outputs"] else "transcribe"
        self._names = {own: "fixed"} | {name[6:]: name for name in signatures if name.startswith("fixed_")}
        #: The most samples that a clip may have.
        self.longest = math.inf if own == "stream" else fixed["inputs"]["samples"]["shape"][1]
        with console.silenced():
            from ai_edge_litert.compiled_model import CompiledModel

            self._model = CompiledModel.from_file(str(folder / TFLITE_FILE))

    def inputs(self, signature: str) -> Specs | None:
        return self._signatures[self._names[signature]]["inputs"] if signature in self._names else None

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        rows = range(len(next(iter(inputs.values()))))
        results = [self._run(self._names[signature], {name: x[row] for name, x in inputs.items()}) for row in rows]
        return {name: np.concatenate([each[name] for each in results]) for name in results[0]}

    def _run(self, name: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        model, sides = self._model, self._signatures[name]
        given = {key: model.create_input_buffer_by_name(name, key) for key in sides["inputs"]}
        taken = {key: model.create_output_buffer_by_name(name, key) for key in sides["outputs"]}
        for key, spec in sides["inputs"].items():
            values = inputs[key].astype(spec["dtype"]).ravel()
            given[key].write(np.pad(values, (0, math.prod(spec["shape"]) - len(values))))
        model.run_by_name(name, given, taken)
        return {
            key: np.reshape(taken[key].read(math.prod(spec["shape"]), np.dtype(spec["dtype"])), spec["shape"])
            for key, spec in sides["outputs"].items()
        }

"""Runs an export's `fixed` signatures as an Android app does: in LiteRT's `CompiledModel`, with no tensor resized."""

import math
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kasr.errors import ExportError
from kasr.inference.runners import TFLITE_FILE, Runner, Specs
from kasr.io import console
from kasr.runs import Bundle


class CompiledRunner(Runner):
    """It offers each under the name of the signature that it stands in for.

    LiteRT runs in a second process until `close`, since a wrong shape kills a process, and its log cannot be silenced.
    """

    def __init__(self, folder: Path) -> None:
        self._signatures = signatures = Bundle.read(folder).signatures or {}
        fixed = signatures["fixed"]
        own = "stream" if "final" in fixed["inputs"] else "encoder" if "encoded" in fixed["outputs"] else "transcribe"
        self._names = {own: "fixed"} | {name[6:]: name for name in signatures if name.startswith("fixed_")}
        #: The most samples that a clip may have.
        self.longest = math.inf if own == "stream" else fixed["inputs"]["samples"]["shape"][1]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, folder / TFLITE_FILE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if console.verbose() else subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def inputs(self, signature: str) -> Specs | None:
        return self._signatures[self._names[signature]]["inputs"] if signature in self._names else None

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        rows = range(len(next(iter(inputs.values()))))
        results = [self._run(self._names[signature], {name: x[row] for name, x in inputs.items()}) for row in rows]
        return {name: np.concatenate([each[name] for each in results]) for name in results[0]}

    def _run(self, name: str, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((name, self._signatures[name], inputs), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError) as error:
            raise ExportError(f"LiteRT's CompiledModel fails on the signature {name}. --verbose shows why.") from error


def _run(model: Any, name: str, sides: Mapping[str, Specs], inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    given = {key: model.create_input_buffer_by_name(name, key) for key in sides["inputs"]}
    taken = {key: model.create_output_buffer_by_name(name, key) for key in sides["outputs"]}
    for key, spec in sides["inputs"].items():
        values = inputs[key].astype(spec["dtype"]).ravel()[: (size := math.prod(spec["shape"]))]
        given[key].write(np.pad(values, (0, size - len(values))))
    model.run_by_name(name, given, taken)
    return {
        key: np.reshape(taken[key].read(math.prod(spec["shape"]), np.dtype(spec["dtype"])), spec["shape"])
        for key, spec in sides["outputs"].items()
    }


def _serve(path: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code may print.
    from ai_edge_litert.compiled_model import CompiledModel

    model = CompiledModel.from_file(path)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        pickle.dump(_run(model, *pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])

"""Runners: the boundary between decoding and whatever executes a network, such as LiteRT or ONNX Runtime."""

import contextlib
import os
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kasr.errors import KasrError, require_packages
from kasr.io import console, storage
from kasr.runs import Bundle

if TYPE_CHECKING:
    from kasr.nn import Network

#: A signature's inputs or outputs by name, each with its `dtype` and `shape`, as in `kasr.json`.
Specs = Mapping[str, Mapping[str, Any]]
MAX_THREADS = 4
TFLITE_FILE, ONNX_FILE = "model.tflite", "model.onnx"
#: How the names of the signatures with static shapes begin.
FIXED = "fixed"
_OPERATORS_FIELD = 10
#: ONNX lets no output have an input's name.
NEW_STATE = "new_"
_ONNX_DTYPES = {"tensor(float)": "float32", "tensor(int32)": "int32", "tensor(bool)": "bool"}


class Runner(ABC):
    """Calls a network's named signatures: arrays in, arrays out."""

    #: The Keras network that it runs. A runner of an export has none.
    network: "Network | None" = None

    @abstractmethod
    def inputs(self, signature: str) -> Specs | None:
        """What the signature takes, or None if there is no such signature."""

    @abstractmethod
    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Runs a signature. docs/export.md and docs/signs.md describe them."""


class LiteRtRunner(Runner):
    def __init__(self, folder: Path) -> None:
        path = folder / TFLITE_FILE
        try:
            with console.silenced():
                from ai_edge_litert.interpreter import Interpreter

                self._interpreter = Interpreter(model_content=_without_fixed(path), num_threads=thread_count())
                names = [name for name in self._interpreter.get_signature_list() if not name.startswith(FIXED)]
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


def _without_fixed(path: Path) -> bytes:
    """The file with the signatures for apps cut short, since LiteRT packs the weights anew for every signature.

    Each keeps its first operation. With none, XNNPACK would give up the whole file.
    """
    from ai_edge_litert.schema_py_generated import Model

    content = bytearray(storage.read_bytes(path))
    with contextlib.suppress(struct.error, TypeError):  # The interpreter says what is wrong with a damaged file.
        model = Model.GetRootAs(content)
        for signature in map(model.SignatureDefs, range(model.SignatureDefsLength())):
            if signature.SignatureKey().startswith(FIXED.encode()):
                graph = model.Subgraphs(signature.SubgraphIndex())._tab
                struct.pack_into("<I", content, graph.Vector(graph.Offset(_OPERATORS_FIELD)) - 4, 1)
    return bytes(content)


class OnnxRunner(Runner):
    def __init__(self, folder: Path) -> None:
        require_packages("ONNX", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 2 if console.verbose() else 4
        options.intra_op_num_threads = thread_count()
        self._sessions = {}
        for name, file in onnx_files(Bundle.read(folder).signatures or ()).items():
            try:
                session = onnxruntime.InferenceSession(str(path := folder / file), options, ["CPUExecutionProvider"])
            except Exception as error:  # Its exceptions share no other base.
                raise KasrError(f"{path}: ONNX Runtime cannot open this ({error}). Export the model again.") from error
            self._sessions[name] = session

    def inputs(self, signature: str) -> Specs | None:
        session = self._sessions.get(signature)
        return session and {
            each.name: {"dtype": _ONNX_DTYPES[each.type], "shape": each.shape} for each in session.get_inputs()
        }

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        session = self._sessions[signature]
        try:
            arrays = session.run(None, inputs)
        except Exception as error:
            raise RuntimeError(str(error)) from error
        names = [each.name.removeprefix(NEW_STATE) for each in session.get_outputs()]
        return dict(zip(names, arrays, strict=True))


def onnx_files(signatures: Iterable[str]) -> dict[str, str]:
    """The file that holds each signature."""
    return {name: Path(f"{name}.onnx").name if index else ONNX_FILE for index, name in enumerate(signatures)}


def thread_count() -> int:
    """How many threads an export's runtime gets: one for each core that this process may use, up to a few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(MAX_THREADS, cores or 1)

"""Runners: the boundary between decoding and whatever executes a network, such as LiteRT or ONNX Runtime."""

import contextlib
import mmap
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kasr.errors import KasrError, require_packages
from kasr.io import console
from kasr.io.process import usable_cores
from kasr.runs import Bundle

if TYPE_CHECKING:
    from kasr.nn import Network

#: A signature's inputs or outputs by name, each with its `dtype` and `shape`, as in `kasr.json`.
Specs = Mapping[str, Mapping[str, Any]]
MAX_THREADS = 4
TFLITE_FILE, ONNX_FILE = "model.tflite", "model.onnx"
#: How the names of the signatures with static shapes begin.
FIXED = "fixed"
#: In TFLite's schema: two fields of a model, two of a signature, and one of a subgraph.
_SUBGRAPHS, _SIGNATURES, _KEY, _SUBGRAPH, _OPERATORS = 8, 18, 8, 12, 10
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
        except (OSError, ValueError, RuntimeError) as error:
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
    from flatbuffers.table import Table  # TFLite's own schema takes 10 MB to import.

    def tables(table: Any, field: int) -> list[Any]:
        places = range(table.VectorLen(offset)) if (offset := table.Offset(field)) else ()
        return [Table(content, table.Indirect(table.Vector(offset) + 4 * place)) for place in places]

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as content:
        with contextlib.suppress(struct.error, TypeError, IndexError):  # The interpreter names the damage.
            model = Table(content, struct.unpack_from("<I", content)[0])
            for signature in tables(model, _SIGNATURES) if content[4:8] == b"TFL3" else ():
                if signature.String(signature.Pos + signature.Offset(_KEY)).startswith(FIXED.encode()):
                    offset = signature.Offset(_SUBGRAPH)
                    index = struct.unpack_from("<I", content, signature.Pos + offset)[0] if offset else 0
                    graph = tables(model, _SUBGRAPHS)[index]
                    struct.pack_into("<I", content, graph.Vector(graph.Offset(_OPERATORS)) - 4, 1)
        return content[:]


class OnnxRunner(Runner):
    def __init__(self, folder: Path) -> None:
        require_packages("ONNX", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 2 if console.verbose() else 4
        options.intra_op_num_threads = thread_count()
        options.enable_mem_pattern = False  # It would hold a second copy of the working memory.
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
    return min(MAX_THREADS, usable_cores())

"""The ONNX format. A file holds one function, so a model that also streams has two."""

import importlib.util
import logging
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr import console, storage
from kasr.contracts import Exporter, Features, Model, Text
from kasr.errors import ExportError, KasrError, some_of
from kasr.inference.runner import Runner, Specs, thread_count

MODEL_FILE, STREAM_FILE = "model.onnx", "stream.onnx"
OPSET = 17
#: ONNX lets no output have an input's name.
NEW = "new_"
_DTYPES = {"tensor(float)": "float32", "tensor(int32)": "int32", "tensor(bool)": "bool"}


def _require(*packages: str) -> None:
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise KasrError(f"ONNX needs {' and '.join(missing)}. Run: pip install {' '.join(missing)}")


class OnnxRunner(Runner):
    def __init__(self, folder: Path) -> None:
        _require("onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 2 if console.verbose() else 4
        options.intra_op_num_threads = thread_count()
        self._sessions = {}
        for path in (folder / MODEL_FILE, *folder.glob(STREAM_FILE)):
            content = storage.read_bytes(path)
            try:
                session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            except Exception as error:  # Its exceptions share no other base.
                raise KasrError(f"{path}: ONNX Runtime cannot open this ({error}). Export the model again.") from error
            streams = any(each.name == "final" for each in session.get_inputs())
            self._sessions["stream" if streams else "transcribe"] = session

    def inputs(self, signature: str) -> Specs | None:
        session = self._sessions.get(signature)
        return session and {
            each.name: {"dtype": _DTYPES[each.type], "shape": each.shape} for each in session.get_inputs()
        }

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        session = self._sessions[signature]
        try:
            arrays = session.run(None, inputs)
        except Exception as error:
            raise RuntimeError(str(error)) from error
        return {each.name.removeprefix(NEW): array for each, array in zip(session.get_outputs(), arrays, strict=True)}


class Onnx(Exporter):
    """Through tf2onnx, for ONNX Runtime."""

    quantises: ClassVar[bool] = True
    usage: ClassVar[str] = (
        "import onnxruntime\n"
        f'session = onnxruntime.InferenceSession("{MODEL_FILE}")  # of two signatures, {STREAM_FILE} has stream\n'
        "outputs = session.run(None, inputs)  # inputs is a dict; new_state_* is the next call's state_*"
    )

    def check(self, model: Model, features: Features, text: Text) -> None:
        super().check(model, features, text)
        _require("tf2onnx", "onnxruntime")

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        signatures = {}
        functions = self.signatures(model).items()
        for file, (name, (function, inputs)) in zip((MODEL_FILE, STREAM_FILE), functions, strict=False):
            content, signatures[name] = _convert(function, inputs, self.int8)
            storage.write_bytes(folder / file, content)
        return {"file": MODEL_FILE, "signatures": signatures}

    def open(self, folder: Path) -> OnnxRunner:
        return OnnxRunner(folder)


def _convert(function: Any, inputs: list[Any], int8: bool) -> tuple[bytes, dict[str, Any]]:
    from kasr.exporting.archive import trace
    from kasr.exporting.onnx_rewriting import expose_gelus, quantise
    from kasr.nn.backend.tensorflow import traced_for

    def renamed(*tensors: Any) -> dict[str, Any]:
        taken = {spec.name for spec in inputs}
        return {NEW * (name in taken) + name: tensor for name, tensor in function(*tensors).items()}

    with console.silenced(), traced_for("onnx"):
        import tf2onnx
        from onnx.defs import has as known

        if not console.verbose():
            logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        traced, described = trace((renamed, inputs))
        try:
            proto, _ = tf2onnx.convert.from_function(traced, traced.input_signature, opset=OPSET)
        except Exception as error:
            raise ExportError(f"tf2onnx failed: {str(error)[:300]} --verbose shows its log.") from error
    if unknown := {f"{node.op_type} in {node.name}": None for node in proto.graph.node if not known(node.op_type)}:
        raise ExportError(f"ONNX has no operation for {some_of(unknown)}. Rewrite the layer with other operations.")
    expose_gelus(proto.graph)
    if int8:
        quantise(proto.graph)
    return proto.SerializeToString(), described

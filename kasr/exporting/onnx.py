"""The ONNX format. A file holds one function, so each signature has its own."""

import logging
from pathlib import Path
from typing import Any, ClassVar

from kasr.contracts import Exporter, Features, Model, Text
from kasr.errors import ExportError, require_packages, some_of
from kasr.inference.runners import NEW_STATE, ONNX_FILE, onnx_files
from kasr.io import console, storage

OPSET = 17


class Onnx(Exporter):
    """Through tf2onnx, for ONNX Runtime."""

    quantises: ClassVar[bool] = True
    usage: ClassVar[str] = (
        "import onnxruntime\n"
        f'session = onnxruntime.InferenceSession("{ONNX_FILE}")  # the first signature; NAME.onnx has each other\n'
        "outputs = session.run(None, inputs)  # inputs is a dict; new_state_* is the next call's state_*"
    )

    def check(self, model: Model, features: Features, text: Text) -> None:
        super().check(model, features, text)
        require_packages("ONNX", "tf2onnx", "onnxruntime")

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        from kasr.exporting.large_models import LargeMatrices

        signatures, described = self.signatures(model), {}
        large = LargeMatrices(model.network, signatures, self.int8)
        for name, file in onnx_files(signatures).items():
            content, found = _convert(*large.as_inputs(signatures[name]), large.arrays, self.int8)
            storage.write_bytes(folder / file, content)
            described[name] = large.without_inputs(found) | {"file": file}
        return {"file": ONNX_FILE, "signatures": described}


def _convert(function: Any, inputs: list[Any], matrices: storage.Arrays, int8: bool) -> tuple[bytes, dict[str, Any]]:
    """`matrices` are the values of some of the inputs."""
    from kasr.exporting.conversion import trace
    from kasr.exporting.onnx_rewriting import expose_gelus, quantise, serialised
    from kasr.nn.backend.tensorflow import traced_for

    def renamed(*tensors: Any) -> dict[str, Any]:
        taken = {spec.name for spec in inputs}
        return {NEW_STATE + name if name in taken else name: tensor for name, tensor in function(*tensors).items()}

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
    return serialised(proto, quantise(proto.graph, matrices) if int8 else {}, matrices), described

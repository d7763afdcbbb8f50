"""Exports of large models. A converter holds every weight several times over, so it gets the graph alone.

The matrices are inputs of that graph, and are put into the converted file one at a time.
"""

import math
import mmap
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from keras import ops

from kasr.contracts import Tensor
from kasr.errors import ExportError
from kasr.io import console
from kasr.io.storage import Arrays, LazyArrays
from kasr.nn import Signature, Tensors, named_weights, spec

#: A model with more weights than this is large, and so is such a matrix of it.
LARGE_MODEL, LARGE_MATRIX = 150_000_000, 2**16
#: Both a flatbuffer and a protocol buffer end at 2 GiB.
MAX_FILE_BYTES = 2_000_000_000
#: The version of TFLite's fully connected operation that takes int8 weights with a scale for each output.
_HYBRID_VERSION = 12


class LargeMatrices:
    """The matrices that a converter does not get. A small model has none, nor has a stream, whose loop needs them."""

    def __init__(self, network: Any, signatures: Collection[str], int8: bool, transposed: bool = False) -> None:
        weights = named_weights(network)
        total = sum(math.prod(weight.shape) for weight in weights.values())
        if (size := total * (1 if int8 else 4)) > MAX_FILE_BYTES:
            remedy = "Export it with --saved-model" if int8 else "Add --int8, or export it with --saved-model"
            raise ExportError(f"This model would take {console.format_size(size)}, and one file holds 2 GB. {remedy}.")
        chosen = [
            weight
            for name, weight in weights.items()
            if name.endswith("kernel") and len(weight.shape) == 2 and math.prod(weight.shape) >= LARGE_MATRIX
        ]
        large = total > LARGE_MODEL and "stream" not in signatures
        self._weights = {f"matrix_{index}": weight for index, weight in enumerate(chosen if large else ())}
        self._axes = (1, 0) if transposed else (0, 1)
        #: By the name of its input, each matrix in the layout that the input has.
        self.arrays = LazyArrays({name: self._reader(weight) for name, weight in self._weights.items()})

    def as_inputs(self, signature: Signature) -> Signature:
        if not self._weights:
            return signature
        function, inputs = signature
        shapes = [[weight.shape[axis] for axis in self._axes] for weight in self._weights.values()]

        def skeleton(*tensors: Tensor) -> Tensors:
            for x, shape in zip(tensors[len(inputs) :], shapes, strict=True):
                x.set_shape(shape)
            given = (x if self._axes == (0, 1) else ops.transpose(x) for x in tensors[len(inputs) :])
            with keras.StatelessScope(list(zip(self._weights.values(), given, strict=True))):
                return function(*tensors[: len(inputs)])

        # The ONNX converter would fill an input of a known size with made-up values, and never free them.
        stated = [[None, None]] * len(shapes) if self._axes == (0, 1) else shapes
        added = [spec(name, *shape) for name, shape in zip(self._weights, stated, strict=True)]
        return skeleton, [*inputs, *added]

    def without_inputs(self, described: Mapping[str, Any]) -> dict[str, Any]:
        """A signature's description, as it is once the matrices are in the file."""
        return {
            **described,
            "inputs": {name: x for name, x in described["inputs"].items() if name not in self._weights},
        }

    def _reader(self, weight: Any) -> Any:
        return lambda: weight.numpy().transpose(self._axes)


def fill_tflite(model: Any, matrices: Arrays, int8: bool) -> None:
    """In a `schema.ModelT`, turns those inputs into constants. Each is [outputs, inputs], as LiteRT takes it."""
    buffers = dict[tuple[str, bool], int]()
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    for signature in model.signatureDefs:
        graph = model.subgraphs[signature.subgraphIndex]
        places = {each.tensorIndex: each.name.decode() for each in signature.inputs if each.name.decode() in matrices}
        signature.inputs = [each for each in signature.inputs if each.tensorIndex not in places]
        graph.inputs = [index for index in graph.inputs if index not in places]
        users = {index: list[Any]() for index in places}
        for operator in graph.operators:
            for index in users.keys() & {*operator.inputs}:
                users[index].append(operator)
        for index, operators in users.items():
            if not operators:
                continue
            tensor, matrix = graph.tensors[index], matrices[places[index]]
            dense = [codes[each.opcodeIndex] == schema.BuiltinOperator.FULLY_CONNECTED for each in operators]
            if quantised := int8 and all(dense) and all(each.inputs[1] == index for each in operators):
                matrix = _quantise(tensor, matrix)
                for operator in operators:
                    operator.builtinOptions.asymmetricQuantizeInputs = True
                    model.operatorCodes[operator.opcodeIndex].version = _HYBRID_VERSION
            if (key := (places[index], quantised)) not in buffers:
                buffers[key] = len(model.buffers)
                model.buffers.append(buffer := schema.BufferT())
                # Memory of its own returns to the system once it is freed, which that of the heap does not.
                buffer.data = np.frombuffer(mmap.mmap(-1, matrix.nbytes), np.uint8)
                buffer.data.view(matrix.dtype).reshape(matrix.shape)[:] = matrix
            tensor.buffer = buffers[key]


def _quantise(tensor: Any, matrix: np.ndarray) -> np.ndarray:
    """Returns the matrix in int8, and notes the scale of each of its rows in the tensor."""
    scale = np.maximum(np.abs(matrix).max(1) / 127, np.finfo(np.float32).tiny)
    tensor.type, tensor.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
    tensor.quantization.scale, tensor.quantization.zeroPoint = scale, np.zeros(len(scale), np.int64)
    return np.round(matrix / scale[:, None]).astype(np.int8)

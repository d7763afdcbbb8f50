"""Changes to a converted ONNX graph: 8-bit weights, and the form in which ONNX Runtime recognises a GELU."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from kasr.io.storage import Arrays, LazyArrays

#: Smaller weights stay in float, as in TFLite.
MIN_WEIGHTS = 1024
#: In a protocol buffer, this byte and then a length start the seventh field, which in a model is its graph.
_GRAPH_TAG = bytes([7 << 3 | 2])
#: For the operations that stay in float, the axis along which each weight's outputs lie. A stream's weights are
#: all inputs of a loop.
_OUTPUT_AXIS = {"Conv": 0, "Gemm": -1, "GRU": 1, "Loop": -1, "LSTM": 1, "MatMul": -1}


def expose_gelus(graph: Any) -> None:
    """ONNX Runtime fuses a GELU only if it divides by the square root of 2, but the converter multiplies."""
    makers = {name: node for node in graph.node for name in node.output}
    scalars = {each.name: numpy_helper.to_array(each) for each in graph.initializer if not each.dims}
    for erf in (node for node in graph.node if node.op_type == "Erf"):
        node = makers.get(erf.input[0])
        if node is not None and node.op_type == "Mul" and scalars.get(node.input[1]) == np.float32(0.5**0.5):
            node.op_type, node.input[1] = "Div", f"{node.name}/root_2"
            graph.initializer.append(numpy_helper.from_array(np.array(2**0.5, np.float32), node.input[1]))
    _drop_unused(graph)


def quantise(graph: Any, inputs: Arrays) -> Arrays:
    """Makes the weights 8 bits, and multiplies the matrices among them as integers. Only standard operations.

    `inputs` are further weights, which the graph has as inputs. Returns the new constants, for `serialised`.
    """
    constants = _Quantiser(graph, inputs).run()
    _drop_unused(graph)
    return constants


def serialised(model: Any, *constants: Arrays) -> bytes:
    """The file of a model, with those of the constants that it uses. An input of the same name gives way to each.

    A message's fields may follow each other in any order, so the constants are encoded one at a time.
    """
    uses, inputs = _uses(model.graph), model.graph.input
    for index in reversed(range(len(inputs))):
        if any(inputs[index].name in each for each in constants):
            del inputs[index]
    parts = [model.graph.SerializeToString()]
    for arrays in constants:
        tensors = (numpy_helper.from_array(arrays[name], name) for name in arrays if uses[name])
        parts += (GraphProto(initializer=[tensor]).SerializeToString() for tensor in tensors)
    model.ClearField("graph")
    size = sum(map(len, parts))
    rests = [size >> shift for shift in range(0, size.bit_length(), 7)]
    varint = bytes(rest & 0x7F | (0x80 if rest > 0x7F else 0) for rest in rests)
    return b"".join([model.SerializeToString(), _GRAPH_TAG, varint, *parts])


def round_matrix(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[K, N] as int8, and a scale [N] for its columns.

    x86 CPUs without VNNI add each two neighbouring products in 16 bits, which overflows unless the two weights
    sum to at most 128. Holding just that sum keeps most of the bit that is usually given up for it.
    """
    pairs = np.pad(matrix, [(0, len(matrix) % 2), (0, 0)]).reshape(-1, 2, matrix.shape[1]).sum(1)
    return _rounded(matrix, np.maximum(np.abs(matrix).max(0), np.abs(pairs).max(0)))


def _rounded(weights: np.ndarray, largest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.maximum(largest / 127, np.finfo(np.float32).tiny).astype(np.float32)
    return np.round(weights / scale).astype(np.int8), scale


class _Quantiser:
    def __init__(self, graph: Any, inputs: Arrays) -> None:
        self._graph = graph
        readers = {name: partial(inputs.__getitem__, name) for name in inputs} | {
            each.name: partial(numpy_helper.to_array, each)
            for each in graph.initializer
            if each.data_type == TensorProto.FLOAT
            and sum(size > 1 for size in each.dims) > 1
            and np.prod(each.dims) >= MIN_WEIGHTS
        }
        self._weights = LazyArrays(readers)
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}
        self._inputs: dict[str, tuple[str, ...]] = {}
        self._restored: dict[str, str] = {}

    def run(self) -> Arrays:
        for node in self._graph.node:
            weight = self._weights.get(node.input[1]) if node.op_type == "MatMul" else None
            if weight is not None and weight.ndim == 2:
                self._multiply(node.input[0], node.input[1], weight, node.output[0])
                continue
            if node.op_type in _OUTPUT_AXIS:
                for index, name in enumerate(node.input):
                    if name in self._weights:
                        node.input[index] = self._restore(name, _OUTPUT_AXIS[node.op_type])
            self._nodes.append(node)
        del self._graph.node[:]
        self._graph.node.extend(self._nodes)
        return self._constants

    def _multiply(self, x: str, name: str, weight: np.ndarray, output: str) -> None:
        names = f"{name}/matrix", f"{name}/column_scale"
        if names[0] not in self._constants:
            self._constants |= zip(names, round_matrix(weight), strict=True)
        peaks, integers, scale, zero = self._rows(x)
        sums = self._add("Cast", self._add("MatMulInteger", integers, names[0], zero), to=TensorProto.FLOAT)
        product = self._add("Mul", sums, self._add("Mul", scale, names[1]))
        self._nodes.append(helper.make_node("Mul", [product, peaks], [output], f"int8/{len(self._nodes)}"))

    def _rows(self, x: str) -> tuple[str, ...]:
        """ONNX quantises a tensor with one scale, which loses quiet frames, so each is first divided by its peak."""
        if x not in self._inputs:
            peaks = self._peaks(x)
            level = self._add("Mul", x, self._add("Reciprocal", peaks))
            outputs = [f"{level}/{part}" for part in ("integers", "scale", "zero")]
            self._nodes.append(helper.make_node("DynamicQuantizeLinear", [level], outputs, f"{level}/round"))
            self._inputs[x] = (peaks, *outputs)
        return self._inputs[x]

    def _peaks(self, x: str) -> str:
        """After a GELU or a swish, positive values have a far wider range, and so get more of the 256 levels."""
        tiny, one, most = (self._number(value) for value in (1e-20, 1, 16))
        up, down = self._add("ReduceMax", x, axes=[-1]), self._add("Neg", self._add("ReduceMin", x, axes=[-1]))
        usual = (self._add("Max", self._add("ReduceMean", each, keepdims=0), tiny) for each in (up, down))
        skew = self._add("Clip", self._add("Div", *usual), one, most)
        return self._add("Max", up, self._add("Mul", down, skew), tiny)

    def _number(self, value: float) -> str:
        self._constants[f"int8/number_{value}"] = np.array(value, np.float32)
        return f"int8/number_{value}"

    def _restore(self, name: str, axis: int) -> str:
        """Stores a weight in 8 bits, which the runtime dequantises once."""
        if name not in self._restored:
            array, names = self._weights[name], (f"{name}/integers", f"{name}/scale")
            others = tuple(each for each in range(array.ndim) if each != axis % array.ndim)
            self._constants |= zip(names, _rounded(array, np.abs(array).max(others, keepdims=True)), strict=True)
            self._restored[name] = self._add("Mul", self._add("Cast", names[0], to=TensorProto.FLOAT), names[1])
        return self._restored[name]

    def _add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"int8/{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name


def _uses(graph: Any) -> Counter[str]:
    uses = Counter(each.name for each in graph.output)
    for node in graph.node:
        uses.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                uses.update(_uses(attribute.g))
    return uses


def _drop_unused(graph: Any) -> None:
    uses = _uses(graph)
    for index in reversed(range(len(graph.initializer))):
        if not uses[graph.initializer[index].name]:
            del graph.initializer[index]

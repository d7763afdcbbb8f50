"""Edits a TFLite file to fit Coqui's client, and runs one in the way that the client does."""

import struct
from collections.abc import Mapping
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_HYBRID_VERSION = 9  # of FULLY_CONNECTED: int8 weights, with inputs quantised around their own range
_ACOUSTIC_OUTPUTS = (b"logits", b"new_state_c", b"new_state_h")


def for_client(content: bytes, metadata: Mapping[str, np.ndarray | bytes], int8: bool) -> bytes:
    """Names the tensors as the signature does, adds the metadata as outputs, and quantises if asked."""
    model = schema.ModelT.InitFromPackedBuf(content)
    (graph,), (signature,) = model.subgraphs, model.signatureDefs
    for each in (*signature.inputs, *signature.outputs):
        graph.tensors[each.tensorIndex].name = each.name
    model.signatureDefs = None
    if int8:
        _quantise(model)
    for name, value in metadata.items():
        _add_constant_output(model, name, value)
    return _packed(model)


class Half:
    """The feature part or the acoustic part of a file: its outputs, with only the operations that they need."""

    def __init__(self, content: bytes, acoustic: bool) -> None:
        try:
            model = schema.ModelT.InitFromPackedBuf(content)
            (graph,) = model.subgraphs
        except (struct.error, TypeError) as error:
            raise ValueError("it is damaged") from error
        names = [tensor.name for tensor in graph.tensors]
        wanted = _ACOUSTIC_OUTPUTS if acoustic else (b"mfccs", b"metadata_sample_rate", b"metadata_feature_win_step")
        graph.outputs = [index for index in graph.outputs if names[index] in wanted]
        graph.operators = _ancestors(graph, graph.outputs)
        graph.inputs = [index for index in graph.inputs if (names[index] == b"input_samples") != acoustic]
        # A delegate would copy the LSTM's weights for each unrolled step.
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = Interpreter(model_content=_packed(model), experimental_op_resolver_type=plain)
        self._interpreter.allocate_tensors()
        self._inputs = {each["name"]: each["index"] for each in self._interpreter.get_input_details()}
        self._outputs = {each["name"]: each["index"] for each in self._interpreter.get_output_details()}
        self.shapes = {each["name"]: tuple(each["shape"]) for each in self._interpreter.get_input_details()}

    def __call__(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        for name, array in inputs.items():
            self._interpreter.set_tensor(self._inputs[name], np.ascontiguousarray(array))
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}


def halves(content: bytes) -> tuple[Half, Half]:
    """Splits a file into its feature extractor and its acoustic model."""
    return Half(content, acoustic=False), Half(content, acoustic=True)


def _ancestors(graph: Any, tensors: list[int]) -> list[Any]:
    needed, operators = set(tensors), []
    for operator in reversed(graph.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            operators.append(operator)
    return operators[::-1]


def _quantise(model: Any) -> None:
    """Quantises to int8 with one scale per matrix. The client's runtime predates the converter's per-row scales."""
    (graph,) = model.subgraphs
    outputs = [index for index in graph.outputs if graph.tensors[index].name in _ACOUSTIC_OUTPUTS]
    for operator in _ancestors(graph, outputs):
        code = model.operatorCodes[operator.opcodeIndex]
        if code.builtinCode != schema.BuiltinOperator.FULLY_CONNECTED:
            continue
        code.version, operator.builtinOptions.asymmetricQuantizeInputs = _HYBRID_VERSION, True
        if (tensor := graph.tensors[operator.inputs[1]]).type == schema.TensorType.FLOAT32:
            weights = model.buffers[tensor.buffer].data.view(np.float32)
            scale = float(np.abs(weights).max()) / 127 or 1.0
            model.buffers[tensor.buffer].data = np.round(weights / scale).astype(np.int8).view(np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [scale], [0]


def _add_constant_output(model: Any, name: str, value: np.ndarray | bytes) -> None:
    """The client crashes unless an operation produces each output, so the constant goes through a GATHER."""
    (graph,) = model.subgraphs

    def tensor(label: str, kind: int, data: bytes | None) -> int:
        buffer, new = schema.BufferT(), schema.TensorT()
        buffer.data = None if data is None else np.frombuffer(data, np.uint8)
        new.name, new.type, new.shape, new.buffer = label.encode(), kind, [1], len(model.buffers)
        model.buffers.append(buffer)
        graph.tensors.append(new)
        return len(graph.tensors) - 1

    if isinstance(value, bytes):  # A string tensor is a count, offsets, then the bytes.
        kind, data = schema.TensorType.STRING, struct.pack("<3i", 1, 12, 12 + len(value)) + value
    else:
        kind, data = schema.TensorType.INT32, value.tobytes()
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.GATHER
    operator.opcodeIndex = len(model.operatorCodes)
    operator.builtinOptionsType, operator.builtinOptions = schema.BuiltinOptions.GatherOptions, schema.GatherOptionsT()
    operator.inputs = [tensor(f"{name}/value", kind, data), tensor(f"{name}/index", schema.TensorType.INT32, bytes(4))]
    operator.outputs = [tensor(name, kind, None)]
    model.operatorCodes.append(code)
    graph.operators.append(operator)
    graph.outputs = [*graph.outputs, *operator.outputs]


def _packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())

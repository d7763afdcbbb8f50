"""Lets LiteRT plan the memory of a graph whose shapes depend on the length of its input.

LiteRT works out a shape before it runs if that is concatenated from other shapes, and not if it is packed from them, as
TensorFlow writes it. A tensor with no plan keeps memory of its own, so a deep model holds that of every layer at once.
"""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

_Operator = schema.BuiltinOperator


def concatenate_shapes(model: Any) -> None:
    """In a `schema.ModelT`, replaces each operation that packs int32 scalars."""
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]

    def operator(code: int, inputs: list[int], outputs: list[int], **options: Any) -> Any:
        if code not in codes:
            codes.append(code)
            model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
        return schema.OperatorT(codes.index(code), inputs, outputs, **options)

    model.buffers.append(schema.BufferT(np.ones(1, "<i4").view(np.uint8)))
    for graph in model.subgraphs:
        one, vectors, operators = len(graph.tensors), dict[int, int](), []
        graph.tensors.append(schema.TensorT([1], schema.TensorType.INT32, len(model.buffers) - 1, b"one"))
        for each in graph.operators:
            inputs = (
                [graph.tensors[index] for index in each.inputs] if codes[each.opcodeIndex] == _Operator.PACK else []
            )
            if not inputs or not all(
                x.type == schema.TensorType.INT32 and x.hasRank and not len(x.shape) for x in inputs
            ):
                operators.append(each)
                continue
            for index, scalar in zip(each.inputs, inputs, strict=True):
                if index not in vectors:
                    vectors[index] = len(graph.tensors)
                    graph.tensors.append(vector := copy.copy(scalar))
                    vector.shape, vector.name = [1], b"size"
                    if model.buffers[scalar.buffer].data is None:
                        operators.append(operator(_Operator.RESHAPE, [index, one], [vectors[index]]))
            options = {
                "builtinOptionsType": schema.BuiltinOptions.ConcatenationOptions,
                "builtinOptions": schema.ConcatenationOptionsT(),
            }
            sizes = [vectors[index] for index in each.inputs]
            operators.append(operator(_Operator.CONCATENATION, sizes, each.outputs, **options))
        graph.operators = operators

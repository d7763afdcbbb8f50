"""A function and its gradient, traced once for many calls.

TensorFlow's own gradient of a shared function keeps every tensor whose shape it will need, which doubles the
memory. So the forward and backward passes are traced as one graph here, and cut apart afterwards.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor

Function = Callable[..., Sequence[Tensor]]


def traced_once(function: Function, arguments: Sequence[Tensor], recompute: bool) -> Function:
    """`function` and its gradient, for any arguments of these shapes."""
    ends: dict[str, Any] = {}

    def both_passes(*inputs: Tensor) -> None:
        outputs = list(function(*inputs))
        upstream = [tf.compat.v1.placeholder(each.dtype, each.shape) for each in outputs]
        gradients = tf.gradients(outputs, inputs, upstream)
        gradients = [each if each is None else tf.convert_to_tensor(each) for each in gradients]
        ends.update(inputs=list(inputs), outputs=outputs, upstream=upstream, gradients=gradients)

    whole = tf.compat.v1.wrap_function(both_passes, [tf.TensorSpec(each.shape, each.dtype) for each in arguments])
    inputs, outputs, upstream = ends["inputs"], ends["outputs"], ends["upstream"]
    gradients = [each for each in ends["gradients"] if each is not None]
    inner = [] if recompute else _saved_tensors(whole.graph, inputs, upstream, gradients)
    forward = _noinline_function(whole, inputs, outputs + inner)
    backward = _noinline_function(whole, inputs + inner + upstream, gradients)

    @tf.custom_gradient
    def call(*tensors: Tensor) -> Any:
        results = forward(*tensors)

        def gradient(*upstream: Tensor) -> list[Tensor | None]:
            found = iter(backward(*tensors, *results[len(outputs) :], *upstream))
            return [each if each is None else next(found) for each in ends["gradients"]]

        return results[: len(outputs)], gradient

    return lambda *tensors: tf.nest.flatten(call(*tensors))


def _saved_tensors(graph: Any, inputs: list[Tensor], upstream: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
    """The forward tensors that the backward pass reads. An operation is backward if it depends on `upstream`."""

    def needs(operation: Any) -> list[Any]:
        return [*(each.op for each in operation.inputs), *operation.control_inputs]

    late, variable = {each.op for each in upstream}, {each.op for each in inputs}
    for operation in graph.get_operations():  # in creation order, so each comes after its inputs
        for group in (late, variable):
            if not group.isdisjoint(needs(operation)):
                group.add(operation)
    used = {each.op for each in gradients}
    for operation in reversed(graph.get_operations()):
        if operation in used:
            used.update(needs(operation))
    used &= late
    read = [each for operation in graph.get_operations() if operation in used for each in operation.inputs]
    early = variable - late - {each.op for each in inputs}
    return list({each.name: each for each in read if each.op in early}.values())


def _noinline_function(whole: Any, feeds: list[Tensor], fetches: list[Tensor]) -> Any:
    """That part of the graph, as a function that TensorFlow optimises once instead of copying it to each call."""
    part = whole.prune(feeds, fetches)
    attributes = {"_noinline": True}
    function = tf.function(lambda *tensors: part(*tensors), autograph=False, experimental_attributes=attributes)
    return function.get_concrete_function(*(tf.TensorSpec(each.shape, each.dtype) for each in feeds))

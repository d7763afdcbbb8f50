"""One trace for layers that differ only in their weights. The size of the graph is most of the time to the first step.

TensorFlow's own gradient of a shared function keeps every tensor whose shape it will need, which doubles the
memory. So the forward and backward passes are traced as one graph here, and cut apart afterwards.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.nn import step

Function = Callable[..., Sequence[Tensor]]


def shared(key: Hashable, function: Function, layers: Sequence[Any], *inputs: Tensor) -> Sequence[Tensor]:
    """`function(*inputs)`, a list of float tensors. In a training step, calls with one key run the first's trace.

    So they must compute the same from the weights of their `layers`, and use no other tensors. The function may
    have dropout, but no batch norm, which talks to the other replicas, and no regularisers.
    With `train.recompute`, its inner values are not kept for the gradient, but computed again.
    """
    scope = step.current()
    if scope is None or scope.seed is None or tf.executing_eagerly():
        return function(*inputs)
    weights = [weight for layer in layers for weight in layer.weights]
    arguments = [scope.fork(), *inputs, *map(tf.convert_to_tensor, weights)]

    def pure(seed: Tensor, *tensors: Tensor) -> Sequence[Tensor]:
        values = list(zip(weights, tensors[len(inputs) :], strict=True))
        with keras.StatelessScope(values), step.step_scope(seed):
            return function(*tensors[: len(inputs)])

    if key not in scope.traces:
        scope.traces[key] = _traced(pure, arguments, scope.recompute)
    return tf.nest.flatten(scope.traces[key](*arguments))


def _traced(function: Function, arguments: Sequence[Tensor], recompute: bool) -> Function:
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
    inner = [] if recompute else _kept(whole.graph, inputs, upstream, gradients)
    forward = _opaque(whole, inputs, outputs + inner)
    backward = _opaque(whole, inputs + inner + upstream, gradients)

    @tf.custom_gradient
    def call(*tensors: Tensor) -> Any:
        results = forward(*tensors)

        def gradient(*slopes: Tensor) -> list[Tensor | None]:
            found = iter(backward(*tensors, *results[len(outputs) :], *slopes))
            return [each if each is None else next(found) for each in ends["gradients"]]

        return results[: len(outputs)], gradient

    return call


def _kept(graph: Any, inputs: list[Tensor], upstream: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
    """What the backward pass reads from the forward one. An operation is in it if it has to wait for `upstream`."""

    def needs(operation: Any) -> list[Any]:
        return [*(each.op for each in operation.inputs), *operation.control_inputs]

    late, variable = {each.op for each in upstream}, {each.op for each in inputs}
    for operation in graph.get_operations():  # in the order of their making, so each after what it needs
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


def _opaque(whole: Any, feeds: list[Tensor], fetches: list[Tensor]) -> Any:
    """That part of the graph, as a function that TensorFlow optimises once instead of copying it to each call."""
    part = whole.prune(feeds, fetches)
    function = tf.function(
        lambda *tensors: part(*tensors), autograph=False, experimental_attributes={"_noinline": True}
    )
    return function.get_concrete_function(*(tf.TensorSpec(each.shape, each.dtype) for each in feeds))

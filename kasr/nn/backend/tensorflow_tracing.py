"""A function and its gradient, traced once for many calls.

TensorFlow's own gradient of a shared function keeps every tensor whose shape it will need, which doubles the
memory. So the forward and backward passes are traced as one graph here, and cut apart afterwards.
Every argument and result of a call costs tracing time, so lists of tensors travel packed into one, without a copy.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor

Function = Callable[..., Sequence[Tensor]]


def pack(tensors: Sequence[Tensor]) -> Tensor:
    return tf.raw_ops.OptionalFromValue(components=list(tensors)) if tensors else tf.raw_ops.OptionalNone()


def unpack(packed: Tensor, like: Sequence[Any]) -> list[Tensor]:
    types, shapes = [each.dtype for each in like], [each.shape for each in like]
    return tf.raw_ops.OptionalGetValue(optional=packed, output_types=types, output_shapes=shapes) if like else []


def traced_once(
    function: Function, inputs: Sequence[Tensor], weights: Sequence[Tensor], recompute: bool, halved: int, on_cpu: bool
) -> Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]]:
    """`function(*inputs, *weights)` and its gradient, for any arguments of these shapes. The first input is the seed.

    The next `halved` inputs are cut between the clips, which the first of them counts, and the halves run at once.
    There must then be two clips or more.
    """
    cut = range(1, 1 + halved)
    inputs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) if at in cut else x for at, x in enumerate(inputs)]
    passes = _Passes(function, [*inputs, *weights], recompute, on_cpu)
    learning = [place for place in passes.differentiable if place < len(inputs)]

    def parts(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
        first = [*tensors[:-1], *unpack(tensors[-1], weights)]
        if not halved:
            return [first]
        clips, second = tf.shape(first[1])[0], [first[0] + [0, 1 << 30], *first[1:]]
        for place in cut:
            first[place], second[place] = _cut(first[place], tf.shape(first[place])[0] // clips * (clips // 2))
        return [first, second]

    def forward(*tensors: Tensor) -> list[Tensor]:
        """The outputs, and then what the gradient needs."""
        outputs, saved = zip(*map(passes.forward, parts(tensors)), strict=True)
        sizes = tf.stack([tf.shape(x)[0] for x in outputs[0]] if halved else 0)
        return [*(tf.concat(each, 0) for each in zip(*outputs, strict=True)), sizes, *tf.nest.flatten(saved)]

    def backward(*tensors: Tensor) -> list[Tensor]:
        """Takes the arguments of `forward`, and then its results, with the outputs' gradients in their place."""
        own, results = parts(tensors[: len(inputs) + 1]), tensors[len(inputs) + 1 :]
        upstream, (sizes, *saved) = results[: passes.count], results[passes.count :]
        shares = zip(*(_cut(x, sizes[at]) if halved else [x] for at, x in enumerate(upstream)), strict=True)
        size = len(saved) // len(own)
        by_part = [saved[start : start + size] for start in range(0, len(saved), size)]
        found = [passes.backward(*each) for each in zip(own, by_part, shares, strict=True)]
        joined = {
            place: tf.concat(each, 0) if place in cut else tf.add_n(each)
            for place, *each in zip(passes.differentiable, *found, strict=True)
        }
        places = range(len(inputs), len(inputs) + len(weights))
        return [*map(joined.get, learning), pack([joined.get(at, tf.zeros_like(own[0][at])) for at in places])]

    arguments = [*inputs, tf.TensorSpec((), tf.variant)]
    run_forward = _noinline(forward, arguments)
    run_backward = _noinline(backward, [*arguments, *run_forward.outputs])

    @tf.custom_gradient
    def call(*tensors: Tensor) -> Any:
        results = _call(run_forward, tensors)

        def gradient(*upstream: Tensor) -> list[Tensor | None]:
            *found, packed = _call(run_backward, [*tensors, *upstream, *results[passes.count :]])
            return [*map(dict(zip(learning, found, strict=True)).get, range(len(inputs))), packed]

        return results[: passes.count], gradient

    return lambda inputs, weights: tf.nest.flatten(call(*inputs, pack(weights)))


class _Passes:
    """The forward and backward passes of a function with `count` outputs, each as a function of its own."""

    def __init__(self, function: Function, like: Sequence[Tensor], recompute: bool, on_cpu: bool) -> None:
        ends: list[list[Tensor]] = []

        def both_passes(*inputs: Tensor) -> None:
            outputs = list(function(*inputs))
            upstream = [tf.compat.v1.placeholder(each.dtype, each.shape) for each in outputs]
            found = tf.gradients(outputs, inputs, upstream)
            #: The places of the inputs that have a gradient.
            self.differentiable = [place for place, each in enumerate(found) if each is not None]
            ends[:] = list(inputs), outputs, upstream, [tf.convert_to_tensor(found[at]) for at in self.differentiable]

        whole = tf.compat.v1.wrap_function(both_passes, _specs(like))
        inputs, outputs, upstream, gradients = ends
        self.count = len(outputs)
        inner = [] if recompute else _saved_tensors(whole.graph, inputs, upstream, gradients)
        # A pack would move shapes to a GPU, and the host would have to wait for each to come back.
        self._packed = [each for each in inner if on_cpu or each.dtype != tf.int32]
        inner = self._packed + [each for each in inner if not on_cpu and each.dtype == tf.int32]
        self._forward = whole.prune(inputs, outputs + inner)
        self._backward = whole.prune(inputs + inner + upstream, gradients)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs, and the tensors to save, of which the first is a pack."""
        results, end = _call(self._forward, inputs), self.count + len(self._packed)
        return results[: self.count], [pack(results[self.count : end]), *results[end:]]

    def backward(self, inputs: Sequence[Tensor], saved: Sequence[Tensor], upstream: Sequence[Tensor]) -> list[Tensor]:
        return _call(self._backward, [*inputs, *unpack(saved[0], self._packed), *saved[1:], *upstream])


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
    saved = {}
    for each in read:  # which grows
        if each.op in early and each.dtype.is_floating and _is_cheap(each.op):
            read += each.op.inputs
        elif each.op in early:
            saved[each.name] = each
    return list(saved.values())


def _is_cheap(operation: Any) -> bool:
    """The backward pass repeats such operations, whose results would be a third of all that is saved."""
    if operation.type == "MatMul":
        return operation.inputs[0].shape[1] in range(16)
    if operation.type == "Cast":  # Saving an int32 that a GPU has computed would make the host wait for it.
        return operation.inputs[0].dtype != tf.int32
    if operation.type == "Sub":  # The function's inputs are kept anyway.
        return operation.inputs[0].op.type == "Placeholder"
    return operation.type in ("AddV2", "ExpandDims", "Mul", "Relu", "Reshape", "Sigmoid")


def _cut(x: Tensor, rows: Tensor) -> list[Tensor]:
    return [x[:rows], x[rows:]]


def _specs(like: Sequence[Any]) -> list[Any]:
    return [tf.TensorSpec(each.shape, each.dtype) for each in like]


def _noinline(function: Function, like: Sequence[Any]) -> Any:
    """A function that TensorFlow prepares once instead of copying it to each call."""
    traced = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
    return traced.get_concrete_function(*_specs(like))


def _call(function: Any, arguments: Sequence[Tensor]) -> list[Tensor]:
    """Calls a concrete function. TensorFlow's own call would infer, and keep, every shape inside it once more."""
    graph, value = tf.compat.v1.get_default_graph(), tf.compat.v1.AttrValue
    function.add_to_graph(graph)
    arguments, types = [*arguments, *function.captured_inputs], [each.dtype for each in function.outputs]
    attributes = {
        "f": value(func={"name": function.name}),
        "Tin": value(list={"type": [each.dtype.as_datatype_enum for each in arguments]}),
        "Tout": value(list={"type": [each.as_datatype_enum for each in types]}),
        "config_proto": value(s=tf.compat.v1.ConfigProto(allow_soft_placement=True).SerializeToString()),
        "_disable_call_shape_inference": value(b=True),
    }
    results = graph.create_op("PartitionedCall", arguments, types, attrs=attributes).outputs
    for result, output in zip(results, function.outputs, strict=True):
        result.set_shape(output.shape)
    return list(results)

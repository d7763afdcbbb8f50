"""Deep stacks of blocks: traced once if they differ only in their weights, and cached if they are frozen."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import backend, step

Function = Callable[..., Sequence[Tensor]]


def shared(
    key: Hashable, function: Function, layers: Sequence[Any], *inputs: Tensor, by_clip: int = 0
) -> Sequence[Tensor]:
    """`function(*inputs)`, a list of float tensors. In a step on TensorFlow, calls with one key share one trace.

    So they must compute the same from the weights of their `layers`, and use no other tensors. The function may
    have dropout, but no regularisers, and nothing that communicates with the other replicas, as a batch norm's `call`
    does. With `train.recompute`, its inner values are not kept for the gradient, but computed again.

    If it treats each clip alone, `by_clip` says how many inputs have the clips along their first axis, as all outputs
    must. The first is [B, ...], and the others may be [B * T, ...]. Each half of a batch can then have a core.
    """
    scope = step.current()
    if scope is None or scope.seed is None or not backend.is_traced(inputs[0]):
        return function(*inputs)
    if backend.NAME == "jax":
        from kasr.nn.backend.jax import recomputed

        scope.traces[key] = True
        return (recomputed(function) if scope.recompute else function)(*inputs)
    weights = [weight for layer in layers for weight in layer.weights]
    arguments = [scope.fork(), *inputs], [*map(ops.convert_to_tensor, weights)]

    def pure(seed: Tensor, *tensors: Tensor) -> Sequence[Tensor]:
        values = list(zip(weights, tensors[len(inputs) :], strict=True))
        with keras.StatelessScope(values), step.step_scope(seed):
            return function(*tensors[: len(inputs)])

    if key not in scope.traces:
        halved, on_cpu = by_clip * scope.halves, backend.has_cpu_kernels()
        scope.traces[key] = backend.traced_once(pure, *arguments, scope.recompute, halved, on_cpu)
    return scope.traces[key](*arguments)


def in_turn(blocks: Sequence[Any], call: Callable[[Any, Tensor], Tensor], x: Tensor) -> Tensor:
    """`x = call(block, x)` for each block. They must differ only in their weights, and have no regularisers.

    On JAX, only the first block is traced.
    """
    if backend.NAME == "jax" and backend.is_traced(x) and all(block.built for block in blocks):
        for _, alike in itertools.groupby(blocks, lambda block: [weight.trainable for weight in block.weights]):
            x = _looped(list(alike), call, x)
        return x
    for block in blocks:
        x = call(block, x)
    return x


def _looped(blocks: Sequence[Any], call: Callable[[Any, Tensor], Tensor], x: Tensor) -> Tensor:
    from kasr.nn.backend.jax import repeated

    outer, first = step.current(), blocks[0]
    rows = [
        ([weight.value for weight in block.weights], outer.fork() if outer and outer.seed is not None else None)
        for block in blocks
    ]
    changed: list[int] = []
    if outer:
        outer.traces[type(first)] = True

    def one(x: Tensor, row: tuple[list[Tensor], Tensor]) -> tuple[Tensor, list[Tensor]]:
        values, seed = row
        with keras.StatelessScope(list(zip(first.weights, values, strict=True))):
            if outer is None:
                return call(first, x), []
            with step.step_scope(seed, outer.traces) as scope:
                x = call(first, x)
        places = {id(weight): place for place, weight in enumerate(first.weights)}
        changed[:] = [places[id(weight)] for weight, _ in scope.updates]
        return x, [value for _, value in scope.updates]

    x, updates = repeated(one, x, rows, outer is not None, bool(outer and outer.recompute))
    for block, values in zip(blocks, updates, strict=True):
        for place, value in zip(changed, values, strict=True):
            step.update(block.weights[place], value)
    return x


class Stack(keras.Model):
    """Layers in a row, each from (x [B, T, ...], lengths, training) to (x, lengths).

    The frozen ones at the bottom run as in inference, without dropout, so caching them changes no result.
    """

    def __init__(self, stages: Sequence[Any], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.stages = list(stages)

    def build(self, x_shape: Any) -> None:
        """The stages build themselves when first called."""

    def in_order(self) -> list[Any]:
        """The stages from the bottom. The last is the head."""
        return self.stages

    @property
    def frozen(self) -> int:
        """How many stages from the bottom, and below the head, have nothing to train."""
        return len(list(itertools.takewhile(lambda stage: not stage.trainable_weights, self.in_order()[:-1])))

    def call(
        self, x: Tensor, lengths: Tensor, training: bool = False, *, start: int = 0, stop: int | None = None
    ) -> tuple[Tensor, Tensor]:
        frozen = self.frozen
        for index in range(len(self.stages))[start:stop]:
            x, lengths = self.stages[index](x, lengths, training=training and index >= frozen)
        return x, lengths

    def encode(self, x: Tensor, lengths: Tensor, training: bool = False, start: int = 0) -> tuple[Tensor, Tensor]:
        """What the head takes, [B, T', D], and its lengths."""
        return self(x, lengths, training=training, start=start, stop=-1)

"""The functions that a speech network offers to runners and exports. docs/export.md describes them for apps."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Carry, Network, Signature, Tensors, backend, collecting_activations, spec


def _outputs(frames: Tensors, exposed: Tensors, rows: int | None, activations: Sequence[str]) -> Tensors:
    outputs = frames | {f"activation_{name}": exposed[name] for name in activations}
    return {name: ops.reshape(x, (rows, -1, x.shape[-1])) if rows else x for name, x in outputs.items()}


def whole_signature(network: Network, rows: int | None, activations: Sequence[str]) -> Signature:
    """The signature for `rows` whole clips, or any number if None. Unless `rows` is 1, it takes and gives `length`."""

    def transcribe(samples: Tensor, length: Tensor = None) -> Tensors:
        with collecting_activations() as exposed:
            frames, count = network(samples, ops.reshape(ops.shape(samples)[1], (1,)) if length is None else length)
        outputs = _outputs(network.outputs(frames), exposed, rows, activations)
        return outputs if length is None else outputs | {"length": count}

    inputs = [spec("samples", rows, None), spec("length", rows, dtype="int32")]
    return transcribe, inputs[: 1 if rows == 1 else 2]


def window_signature(network: Network, size: int) -> Signature:
    """The signature for one clip that is padded to `size` samples."""

    def transcribe(samples: Tensor, length: Tensor) -> Tensors:
        frames, count = network(samples, ops.clip(length, 1, size))
        return network.outputs(frames) | {"length": count}

    return transcribe, [spec("samples", 1, size), spec("length", 1, dtype="int32")]


class StreamSignature:
    """Takes up to `size` samples a call, and runs the network's fixed-size step as often as they allow.

    Samples short of a step wait in the state. `final` continues until the look-ahead has drained, and
    clears the state. Every shape is static, which is what lets XNNPACK and phones' delegates run it.
    """

    def __init__(self, network: Network, size: int, rows: int, activations: Sequence[str]) -> None:
        self._network, self._activations, self.size, self._rows = network, activations, size, rows

        def probe() -> tuple[Tensors, Tensors]:
            carry = Carry(size, {})
            outputs = self._step(ops.zeros((rows, size)), ops.zeros((rows, size)), carry)
            self.delay = carry.delay
            return outputs, carry.state

        outputs, state = backend.output_shapes(probe)
        self._output_shapes = {name: tuple(x.shape) for name, x in outputs.items()}
        self._state_shapes = {name: tuple(x.shape) for name, x in state.items()}
        self._most_steps = -(-(2 * size - 1 + self.delay) // size)

    def signature(self, flag: str = "bool") -> Signature:
        """`flag` is the type of `final`."""
        rows, size = self._rows, self.size
        inputs = [
            spec("samples", rows, size),
            spec("length", rows, dtype="int32"),
            spec("final", rows, dtype=flag),
            spec("state_waiting", rows, size),
            spec("state_waiting_length", rows, dtype="int32"),
            *(spec(f"state_{name}", *shape) for name, shape in self._state_shapes.items()),
        ]
        return lambda *tensors: self._call(*tensors), inputs

    def _step(self, samples: Tensor, valid: Tensor, carry: Carry) -> Tensors:
        with collecting_activations() as exposed:
            frames, valid = self._network.stream(samples, valid, carry)
        return _outputs(self._network.outputs(frames), exposed, self._rows, self._activations) | {
            "valid": valid[:, :, None]
        }

    def _call(
        self, samples: Tensor, length: Tensor, final: Tensor, waiting: Tensor, waited: Tensor, *carried: Tensor
    ) -> Tensors:
        size, places = self.size, ops.arange(self.size, dtype="int32")[None]
        length, final = ops.clip(length, 0, size), ops.cast(final, "bool")
        samples = ops.where(places < length[:, None], samples, 0.0)
        queue = _slice(ops.pad(samples, [[0, 0], [size, size]]), size - waited, 2 * size)
        queue += ops.pad(waiting, [[0, 0], [0, size]])
        count = waited + length
        steps = ops.where(final, count + self.delay + size - 1, count) // size

        def advance(index: Tensor, queue: Tensor, outputs: Tensors, state: Tensors) -> Any:
            carry = Carry(size, state)
            valid = ops.cast(places < (count - index * size)[:, None], "float32")
            new = self._step(queue[:, :size], valid, carry)
            longer = {name: ops.concatenate([outputs[name][:, x.shape[1] :], x], 1) for name, x in new.items()}
            after = (ops.pad(queue[:, size:], [[0, 0], [0, size]]), longer, carry.state)
            if self._rows > 1:
                before = (queue, outputs, state)
                after = keras.tree.map_structure(lambda x, old: _where_rows(index < steps, x, old), after, before)
            return index + 1, *after

        outputs = {
            name: ops.zeros((rows, self._most_steps * frames, width))
            for name, (rows, frames, width) in self._output_shapes.items()
        }
        start = (ops.zeros((), "int32"), queue, outputs, dict(zip(self._state_shapes, carried, strict=True)))
        most = ops.max(steps)
        _, queue, outputs, state = ops.while_loop(lambda index, *_: index < most, advance, start)

        valid = outputs.pop("valid")[:, :, 0]
        frames = valid.shape[1]
        first = frames - ops.cast(ops.max(valid * ops.arange(frames, 0, -1, "float32"), 1), "int32")
        state = {"waiting": queue[:, :size], "waiting_length": count - steps * size, **state}
        return {
            **{name: _slice(ops.pad(x, [[0, 0], [0, frames], [0, 0]]), first, frames) for name, x in outputs.items()},
            "length": ops.cast(ops.sum(valid, 1), "int32"),
            **{f"state_{name}": _where_rows(final, ops.zeros((), x.dtype), x) for name, x in state.items()},
        }


def _where_rows(chosen: Tensor, x: Tensor, other: Tensor) -> Tensor:
    return ops.where(ops.reshape(chosen, (-1, *[1] * (len(other.shape) - 1))), x, other)


def _slice(x: Tensor, starts: Tensor, count: int) -> Tensor:
    """`count` frames of each row of x [B, T, ...], from that row's own start."""
    rows, frames, *rest = x.shape
    places = (starts + ops.arange(rows, dtype="int32") * frames)[:, None] + ops.arange(count, dtype="int32")
    return ops.take(ops.reshape(x, (-1, *rest)), places, 0)

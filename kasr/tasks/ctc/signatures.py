"""The functions that a CTC network offers to runners and exports. docs/export.md describes them for apps."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor
from kasr.nn.activations import collected
from kasr.nn.signatures import Signature, Tensors
from kasr.nn.streaming import Carry


def _outputs(logits: Tensor, exposed: Tensors, rows: int, activations: Sequence[str]) -> Tensors:
    outputs = {"log_probs": tf.nn.log_softmax(logits)} | {f"activation_{name}": exposed[name] for name in activations}
    return {name: tf.reshape(x, (rows, -1, x.shape[-1])) for name, x in outputs.items()}


def transcribe_signature(network: Any, rows: int, activations: Sequence[str]) -> Signature:
    """Whole clips. Several at once have a `length` each, going in and coming out."""

    def transcribe(samples: Tensor, length: Tensor = None) -> Tensors:
        with collected() as exposed:
            logits, frames = network(samples, tf.shape(samples)[1:] if length is None else length)
        return _outputs(logits, exposed, rows, activations) | ({} if length is None else {"length": frames})

    inputs = [tf.TensorSpec((rows, None), tf.float32, "samples"), tf.TensorSpec((rows,), tf.int32, "length")]
    return transcribe, inputs[: 1 if rows == 1 else 2]


class StreamSignature:
    """Takes up to `size` samples a call, and runs the network's fixed-size step as often as they allow.

    Samples short of a step wait in the state. `final` runs on until the look-ahead has drained, and
    clears the state. Every shape is static, which is what lets XNNPACK and phones' delegates run it.
    """

    def __init__(self, network: Any, size: int, rows: int, activations: Sequence[str]) -> None:
        self._network, self._activations, self.size, self._rows = network, activations, size, rows

        def probe() -> tuple[Tensors, Tensors]:
            carry = Carry(size, {})
            outputs = self._step(tf.zeros((rows, size)), tf.zeros((rows, size)), carry)
            self.delay = carry.delay
            return outputs, carry.state

        traced = tf.function(probe, autograph=False).get_concrete_function().structured_outputs
        self._output_shapes, self._state_shapes = ({name: x.shape for name, x in part.items()} for part in traced)
        self._most_steps = -(-(2 * size - 1 + self.delay) // size)

    def signature(self) -> Signature:
        rows, size = self._rows, self.size
        inputs = [
            tf.TensorSpec((rows, size), tf.float32, "samples"),
            tf.TensorSpec((rows,), tf.int32, "length"),
            tf.TensorSpec((rows,), tf.bool, "final"),
            tf.TensorSpec((rows, size), tf.float32, "state_waiting"),
            tf.TensorSpec((rows,), tf.int32, "state_waiting_length"),
            *(tf.TensorSpec(shape, tf.float32, f"state_{name}") for name, shape in self._state_shapes.items()),
        ]
        return lambda *tensors: self._call(*tensors), inputs

    def _step(self, samples: Tensor, valid: Tensor, carry: Carry) -> Tensors:
        with collected() as exposed:
            logits, valid = self._network.stream(samples, valid, carry)
        return _outputs(logits, exposed, self._rows, self._activations) | {"valid": valid[:, :, None]}

    def _call(
        self, samples: Tensor, length: Tensor, final: Tensor, waiting: Tensor, waited: Tensor, *carried: Tensor
    ) -> Tensors:
        size, places = self.size, tf.range(self.size)[None]
        length = tf.clip_by_value(length, 0, size)
        samples = tf.where(places < length[:, None], samples, 0.0)
        queue = _from(tf.pad(samples, [[0, 0], [size, size]]), size - waited, 2 * size)
        queue += tf.pad(waiting, [[0, 0], [0, size]])
        count = waited + length
        steps = tf.where(final, count + self.delay + size - 1, count) // size

        def advance(index: Tensor, queue: Tensor, outputs: Tensors, state: Tensors) -> Any:
            carry = Carry(size, state)
            valid = tf.cast(places < (count - index * size)[:, None], tf.float32)
            new = self._step(queue[:, :size], valid, carry)
            longer = {name: tf.concat([outputs[name][:, x.shape[1] :], x], 1) for name, x in new.items()}
            after = (tf.pad(queue[:, size:], [[0, 0], [0, size]]), longer, carry.state)
            if self._rows > 1:
                before = (queue, outputs, state)
                after = tf.nest.map_structure(lambda x, old: _by_row(index < steps, x, old), after, before)
            return index + 1, *after

        outputs = {
            name: tf.zeros((rows, self._most_steps * frames, width))
            for name, (rows, frames, width) in self._output_shapes.items()
        }
        start = (tf.constant(0), queue, outputs, dict(zip(self._state_shapes, carried, strict=True)))
        most = tf.reduce_max(steps)
        _, queue, outputs, state = tf.while_loop(lambda index, *_: index < most, advance, start)

        valid = outputs.pop("valid")[:, :, 0]
        frames = valid.shape[1]
        first = frames - tf.cast(tf.reduce_max(valid * tf.range(frames, 0, -1, tf.float32), 1), tf.int32)
        state = {"waiting": queue[:, :size], "waiting_length": count - steps * size, **state}
        return {
            **{name: _from(tf.pad(x, [[0, 0], [0, frames], [0, 0]]), first, frames) for name, x in outputs.items()},
            "length": tf.cast(tf.reduce_sum(valid, 1), tf.int32),
            **{f"state_{name}": _by_row(final, tf.zeros((), x.dtype), x) for name, x in state.items()},
        }


def _by_row(chosen: Tensor, x: Tensor, other: Tensor) -> Tensor:
    return tf.where(tf.reshape(chosen, [-1, *[1] * (len(other.shape) - 1)]), x, other)


def _from(x: Tensor, starts: Tensor, count: int) -> Tensor:
    """`count` frames of each row of x [B, T, ...], from that row's own start."""
    rows, frames, *rest = x.shape
    return tf.gather(tf.reshape(x, (-1, *rest)), (starts + tf.range(rows) * frames)[:, None] + tf.range(count))

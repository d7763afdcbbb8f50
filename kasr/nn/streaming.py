"""What a layer needs to run on a stream, a fixed number of frames at a time.

A layer streams by having `stream(x, valid, carry) -> (x, valid)`. x is [B, K, ...] with K fixed, and
valid is [B, K], one on real frames and zero before the stream's start and after its end. A layer that
looks ahead hands its frames on late, and `valid` with them, so nothing ever has to wait or count.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from keras import ops

from kasr.contracts import Tensor
from kasr.nn.layers import valid_frames

MASKED = -1e4  # Its exponential is zero, and it fits in float16.


@dataclass(frozen=True)
class Chunks:
    """Chunked attention: a frame sees its own chunk of `frames`, and the `history` chunks before it.

    A stream is `late` by some frames, so that its front end's windows have time to fill. The first chunk of a whole
    clip is that much shorter.
    """

    frames: int
    history: int
    late: int


def attention_bias(lengths: Tensor, time: Tensor, dtype: str, chunks: Chunks | None = None) -> Tensor:
    """[B, 1 or T, T] to add to the scores of whole clips, so that no query attends to padding or outside its chunks."""
    visible = valid_frames(lengths, time, dtype)[:, None, :]
    if chunks:
        places = (ops.arange(time, dtype="int32") + chunks.late) // chunks.frames
        age = places[:, None] - places[None, :]
        visible *= ops.cast((age >= 0) & (age <= chunks.history), dtype)
    return (1 - visible) * MASKED


def only_valid(x: Tensor, valid: Tensor) -> Tensor:
    """x [B, K, ...] with zeros outside the stream, as padding has in a whole clip."""
    return x * ops.reshape(valid, (*valid.shape, *[1] * (len(x.shape) - 2)))


class Carry:
    """The named state that one step of `size` samples leaves for the next. All of it starts as zeros."""

    def __init__(self, size: int, state: Mapping[str, Tensor]) -> None:
        self.size, self._past = size, state
        self.state: dict[str, Tensor] = {}
        #: How many samples late the frames are, after the layers so far.
        self.delay = 0

    def get(self, name: str, shape: Sequence[int]) -> Tensor:
        return self._past[name] if self._past else ops.zeros(shape, "float32")

    def set(self, name: str, value: Tensor) -> None:
        if name in self.state:
            raise ValueError(f"Two layers keep a state called '{name}'. Give each its own name.")
        self.state[name] = value

    def history(self, name: str, x: Tensor, count: int) -> Tensor:
        """x [B, K, ...] with the `count` frames before it in front."""
        if not count:
            return x
        x = ops.concatenate([self.get(name, (x.shape[0], count, *x.shape[2:])), x], 1)
        self.set(name, x[:, -count:])
        return x

    def attention_bias(self, name: str, valid: Tensor, history: int) -> Tensor:
        """[B, 1, S] to add to the scores of a chunk's queries, whose S keys begin `history` chunks earlier."""
        return (1 - self.history(name, valid, history * valid.shape[1])[:, None, :]) * MASKED

    def window(self, name: str, x: Tensor, valid: Tensor, left: int, right: int) -> tuple[Tensor, Tensor]:
        """In place of padding: `left + K + right` frames, and `valid` for the K in the middle."""
        frames = x.shape[1]
        self.delay += right * self.size // frames
        x = self.history(name, only_valid(x, valid), left + right)
        return x, self.history(f"{name}_valid", valid, right)[:, :frames]

    def align(self, name: str, x: Tensor, valid: Tensor, period: int, phase: int = 0) -> tuple[Tensor, Tensor]:
        """Delays x until it is `phase` frames late, modulo `period`, as strides need."""
        frames = x.shape[1]
        x, valid = self.window(name, x, valid, 0, (phase - self.delay * frames // self.size) % period)
        return x[:, :frames], valid

    def recur(
        self, sizes: Mapping[str, int], cell: Callable[..., Sequence[Tensor]], x: Tensor, valid: Tensor
    ) -> Tensor:
        """Runs `cell(frame, *states) -> states` over the valid frames. The first state is the output.

        It is a loop, since a runtime would keep a copy of the weights for each step of an unrolled one.
        """
        batch, frames = valid.shape

        def advance(index: Tensor, outputs: Tensor, states: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
            real = ops.take(valid, index, 1)[:, None]
            new = cell(ops.take(x, index, 1), *states)
            states = [real * each + (1 - real) * old for each, old in zip(new, states, strict=True)]
            return index + 1, ops.concatenate([outputs[:, 1:], states[0][:, None]], 1), states

        states = [self.get(name, (batch, size)) for name, size in sizes.items()]
        start = (ops.zeros((), "int32"), ops.zeros((batch, frames, states[0].shape[1]), "float32"), states)
        _, outputs, states = ops.while_loop(lambda index, *_: index < frames, advance, start)
        for name, state in zip(sizes, states, strict=True):
            self.set(name, state)
        return outputs

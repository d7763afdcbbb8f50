"""The stages of Whisper's encoder. Each maps (x [B, T, D], lengths), and can stream."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import (
    Carry,
    Chunks,
    Stack,
    TransformerBlock,
    TransformerModule,
    TransformerShape,
    as_clips,
    as_rows,
    expose,
    frame_indices,
    gelu,
    mask_padding,
    only_valid,
    valid_frames,
)
from kasr_plugins.whisper import POSITIONS, Whisper

#: A new head starts out favouring the blank, as most frames will. Its first gradients then harm the encoder less.
BLANK_BIAS = 4.0


class Convolution(layers.Layer):
    """A convolution over three frames, and a GELU. Takes x with one more frame at each end.

    It is computed as a matrix product with the windows, which an int8 export quantises each with its own scale.
    """

    def __init__(self, width: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.stride = width, stride

    def build(self, x_shape: Any) -> None:
        self.kernel = self.add_weight((3 * x_shape[2], self.width), "he_uniform", name="kernel")
        self.bias = self.add_weight((self.width,), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        step = self.stride
        windows = ops.concatenate([x[:, :-2:step], x[:, 1:-1:step], x[:, 2::step]], -1)
        return as_clips(gelu(ops.matmul(as_rows(windows), self.kernel) + self.bias), windows)


class Subsampling(TransformerModule):
    """Features [B, T, F] to [B, ceil(T / 2), D]."""

    def __init__(self, shape: TransformerShape, late: int, **kwargs: Any) -> None:
        super().__init__(shape, **kwargs)
        self.late = late
        self.convolutions = [Convolution(shape.width, index + 1, name=f"conv_{index}") for index in range(2)]

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        for convolution in self.convolutions:
            x = convolution(ops.pad(mask_padding(x, lengths), [[0, 0], [1, 1], [0, 0]]))
        return x, (lengths + 1) // 2

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        first, second = self.convolutions
        x, valid = carry.window(first.name, x, valid, 1, 1)
        x, valid = carry.align("features", first(x), valid, x.shape[1] - 2, self.late)
        # The frame to the right of a stride's first frame lies inside that stride, so no look-ahead is needed.
        x, valid = carry.window(second.name, x, valid, 1, 0)
        return second(ops.pad(x, [[0, 0], [0, 1], [0, 0]])), valid[:, ::2]


def sinusoids(shape: tuple[int, int], dtype: str) -> np.ndarray:
    angles = np.arange(shape[0])[:, None] * np.logspace(0, -4, shape[1] // 2)
    return np.concatenate([np.sin(angles), np.cos(angles)], -1).astype(dtype)


class Positions(layers.Layer):
    """Adds a fixed table of sinusoids. It is a weight, since Whisper's own is rounded, and the encoder is sensitive.

    With chunks, the positions start again once a frame can no longer see the first. A stream of any length then has
    only those that short training clips had.
    """

    def __init__(self, chunks: Chunks | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.period = min(POSITIONS, chunks.frames * (chunks.history + 1)) if chunks else POSITIONS
        self.late = chunks.late if chunks else 0

    def build(self, x_shape: Any) -> None:
        self.table = self.add_weight((POSITIONS, x_shape[2]), sinusoids, trainable=False, name="table")

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        return self._add(x, frame_indices(lengths, ops.shape(x)[1])[None]), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        batch, frames = valid.shape
        start = ops.cast(carry.get("position", (batch, 1)), "int32")
        carry.set("position", ops.cast((start + frames) % self.period, "float32"))
        first = -(carry.delay * frames // carry.size) % self.period
        return self._add(x, start + first + ops.arange(frames, dtype="int32")), valid

    def _add(self, x: Tensor, places: Tensor) -> Tensor:
        return x + ops.take(self.table, (places + self.late) % self.period, 0)


class Pooling(layers.Layer):
    """Averages each pair of frames, which halves the work of all that follows."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x = ops.pad(mask_padding(x, lengths), [[0, 0], [0, ops.shape(x)[1] % 2], [0, 0]])
        return self._mean(x, valid_frames(lengths, ops.shape(x)[1], x.dtype)), (lengths + 1) // 2

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self._mean(only_valid(x, valid), valid), valid[:, ::2]

    def _mean(self, x: Tensor, valid: Tensor) -> Tensor:
        pairs = ops.reshape(x, (ops.shape(x)[0], -1, 2 * x.shape[2]))
        first, second = ops.split(pairs, 2, -1)
        return (first + second) / ops.expand_dims(1 + valid[:, 1::2], -1)


class Norm(TransformerModule):
    """The final layer norm, whose output is the encoder's."""

    def __init__(self, shape: TransformerShape, **kwargs: Any) -> None:
        super().__init__(shape, **kwargs)
        self.norm = self.make_norm("layer_norm")

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        return as_clips(expose(self.name, self.norm(as_rows(x))), x), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.call(x, valid)


class Head(TransformerModule):
    """Projects to logits, in float32."""

    def __init__(self, shape: TransformerShape, classes: int, **kwargs: Any) -> None:
        super().__init__(shape, dtype="float32", **kwargs)
        self.classes = classes

    def build(self, x_shape: Any) -> None:
        def favour_blank(shape: tuple[int], dtype: str) -> Tensor:
            return BLANK_BIAS * ops.one_hot(shape[0] - 1, shape[0], dtype=dtype)

        small = keras.initializers.VarianceScaling(0.1, "fan_in", "uniform")
        self.kernel = self.add_weight((self.shape.width, self.classes), small, name="kernel")
        self.bias = self.add_weight((self.classes,), favour_blank, name="bias")

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        rows = self.drop(ops.cast(as_rows(x), "float32"), ops.shape(x)[0], training)
        return as_clips(ops.matmul(rows, self.kernel) + self.bias, x), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.call(x, valid)


class WhisperNetwork(Stack):
    """Features [B, T, F] and lengths [B] to logits [B, T', classes] and their lengths."""

    def __init__(self, options: Whisper, classes: int) -> None:
        def shape(rate: int = 1) -> TransformerShape:
            """For a stage with `rate` frames to each output frame. A stream is one output frame late."""
            chunks = Chunks(options.chunk_frames * rate, options.history_chunks, rate) if options.chunk_frames else None
            return TransformerShape(options.width, options.heads, 4 * options.width, options.dropout, chunks=chunks)

        early = options.pool_after or 0
        blocks: list[Any] = [
            TransformerBlock(shape(2 if index < early else 1), name=f"block_{index}") for index in range(options.blocks)
        ]
        if options.pool_after is not None:
            blocks.insert(options.pool_after, Pooling(name="pooling"))
        super().__init__(
            [
                Subsampling(shape(), options.subsampling, name="subsampling"),
                Positions(shape(options.subsampling // 2).chunks, name="positions"),
                *blocks,
                Norm(shape(), name="norm"),
                Head(shape(), classes, name="head"),
            ]
        )

    def encode_stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        for stage in self.stages[:-1]:
            x, valid = stage.stream(x, valid, carry)
        return x, valid

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.stages[-1].stream(*self.encode_stream(x, valid, carry), carry)

"""Self-attention with relative positions, as in Transformer-XL (Dai et al. 2019), and its masks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Carry, Chunks, Dropout, attention_bias, backend, frame_indices, valid_frames
from kasr_plugins.conformer import Conformer
from kasr_plugins.conformer.layers import branch_end, norm

GRAPHCORE_FRAMES = 1500  # Graphcore's model divides by the square root of its fixed input length.
#: When streaming, frames are delayed by this many, so that the front end's window has time to fill. Training shifts its
#: chunks by the same amount, so the first chunk is that much shorter.
LATE_FRAMES = 1


@dataclass(frozen=True)
class Frames:
    """The masks and positions of a padded batch of clips, or of one chunk of a stream.

    T queries attend to S keys, which are the same T frames, preceded by the stream's history if there is any.
    """

    #: [B, T, 1], with 1 for a valid frame and 0 for padding.
    valid: Tensor
    #: [B, 1 or T, S], very negative where a query must not attend to a key.
    bias: Tensor
    #: [S + T, D] sinusoids of the distances S - 1, S - 2, ..., -T from key to query.
    positions: Tensor
    carry: Carry | None = None


def whole_clips(options: Conformer, lengths: Tensor, time: Tensor, dtype: str) -> Frames:
    chunks = Chunks(options.chunk_frames, options.history_chunks, LATE_FRAMES) if options.chunk_frames else None
    valid, bias = valid_frames(lengths, time, dtype)[:, :, None], attention_bias(lengths, time, dtype, chunks)
    return Frames(valid, bias, _sinusoids(time - 1 - frame_indices(lengths, 2 * time), options.width, dtype))


def one_chunk(options: Conformer, valid: Tensor, carry: Carry) -> Frames:
    bias = carry.attention_bias("keys_valid", valid, options.history_chunks)
    distances = bias.shape[2] - 1 - ops.arange(bias.shape[2] + valid.shape[1], dtype="int32")
    return Frames(valid[:, :, None], bias, _sinusoids(distances, options.width, "float32"), carry)


def _sinusoids(distances: Tensor, width: int, dtype: str) -> Tensor:
    frequencies = (1e4 ** (-np.arange(0, width, 2) / width)).astype(np.float32)
    angles = ops.cast(distances, "float32")[:, None] * frequencies
    return ops.cast(ops.concatenate([ops.sin(angles), ops.cos(angles)], -1), dtype)


def _shifted(queries: Tensor, distances: Tensor, time: Tensor, keys: Tensor, training: bool) -> Tensor:
    """The relative shift: queries [H, B * T, d] times distances [H, d, S + T], in the order [H, B, T, S].

    Reshaping the product to rows that are one shorter shifts each row by one, which aligns distances with keys.
    On a CPU, `ops.slice` has a much faster gradient than indexing. But LiteRT plans no memory for its result, nor for
    a tensor whose size is a sum, so the sizes are read from shapes.
    """
    row = distances[0, 0]
    span, shorter, start = (ops.shape(each)[0] for each in (row, row[1:], row[1:time]))

    def shift(x: Tensor, heads: int) -> Tensor:
        x = ops.reshape(x, (heads, -1, span * time))
        x = ops.slice(x, (0, 0, start), (heads, ops.shape(x)[1], time * shorter)) if training else x[:, :, start:-1]
        x = ops.reshape(x, (heads, -1, shorter))
        return ops.slice(x, (0, 0, 0), (heads, ops.shape(x)[1], keys)) if training else x[:, :, :keys]

    if training and backend.has_cpu_kernels():  # Plain products have faster gradients there than batched ones.
        pairs = zip(ops.unstack(queries), ops.unstack(distances), strict=True)
        return ops.concatenate([shift(ops.matmul(*pair), 1) for pair in pairs])
    return shift(ops.matmul(queries, distances), queries.shape[0])


class Attention(layers.Layer):
    """The attention module, on x [B * T, D]. When streaming, it caches past keys and values under the name `cache`."""

    def __init__(self, options: Conformer, cache: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options, self.cache, biased = options, cache, options.biases == "paper"
        self.norm = norm(options)
        self.qkv = layers.Dense(3 * options.width, use_bias=biased, name="qkv")
        if options.positions == "relative":
            self.position = layers.Dense(options.width, use_bias=False, name="position")
        self.dropout = Dropout(options.attention_dropout)
        self.out = branch_end(options.width, "out", biased)

    def build(self, x_shape: Any) -> None:
        if self.options.positions == "relative":
            self.content_bias = self.add_weight((self.options.width,), "zeros", name="content_bias")
            self.position_bias = self.add_weight((self.options.width,), "zeros", name="position_bias")

    def call(self, x: Tensor, *, frames: Frames, training: bool = False) -> Tensor:
        options = self.options
        width, heads, depth = options.width, options.heads, options.width // options.heads
        (batch, time, _), keys = ops.shape(frames.valid), ops.shape(frames.bias)[2]

        def by_head(x: Tensor) -> Tensor:
            return ops.transpose(ops.reshape(x, (-1, heads, depth)), (1, 0, 2))

        def by_clip(x: Tensor, count: Tensor) -> Tensor:
            return ops.reshape(by_head(x), (heads, batch, count, depth))

        query, key, value = ops.split(self.qkv(self.norm(x, frames.valid)), 3, axis=-1)
        if frames.carry:
            key, value = (
                frames.carry.history(f"{self.cache}_{name}", ops.reshape(each, (batch, time, width)), keys - time)
                for name, each in (("keys", key), ("values", value))
            )
        scale = depth**-0.5 if options.attention_scale == "scores" else 1.0
        content = query + self.content_bias if options.positions == "relative" else query
        scores = ops.matmul(by_clip(content * scale, time), ops.swapaxes(by_clip(key, keys), 2, 3))

        if options.positions == "relative":
            queries = by_head((query + self.position_bias) * scale)
            distances = ops.swapaxes(by_head(self.position(frames.positions)), 1, 2)
            scores += ops.reshape(_shifted(queries, distances, time, keys, training), (heads, batch, time, keys))

        weights = self.dropout(ops.softmax(scores + frames.bias), training=training)
        if training:  # The gradient of this form transposes the values, which costs less than the weights would.
            context = backend.matmul(weights, ops.swapaxes(by_clip(value, keys), 2, 3), second=True)
        else:
            context = ops.matmul(weights, by_clip(value, keys))
        context = ops.reshape(ops.transpose(ops.reshape(context, (heads, -1, depth)), (1, 0, 2)), (-1, width))
        return self.out(context if options.attention_scale == "scores" else context * GRAPHCORE_FRAMES**-0.5)

"""Self-attention with relative positions, as in Transformer-XL (Dai et al. 2019)."""

from typing import Any

from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Dropout
from kasr_plugins.conformer import Conformer
from kasr_plugins.conformer.frames import Frames
from kasr_plugins.conformer.parts import branch_end, norm

GRAPHCORE_FRAMES = 1500  # Graphcore's model divides by the root of its fixed input length.


def _columns(x: Tensor, heads: int, row_length: Tensor, start: Tensor, count: Tensor) -> Tensor:
    """Reads each head of x as rows and cuts columns out. On a CPU this has a much faster gradient than indexing."""
    rows = ops.reshape(x, (heads, -1, row_length))
    return ops.slice(rows, (0, 0, start), (heads, ops.shape(rows)[1], count))


def _shifted(queries: Tensor, distances: Tensor, time: Tensor, keys: Tensor) -> Tensor:
    """Queries [H, B * T, d] times distances [H, d, S + T], in the order [H, B, T, S].

    Reading the product's rows as rows that are one shorter slides each by one, which lines distances up with keys.
    """
    heads, span = queries.shape[0], keys + time
    offsets = _columns(ops.matmul(queries, distances), heads, span * time, time - 1, time * (span - 1))
    return _columns(offsets, heads, span - 1, 0, keys)


class Attention(layers.Layer):
    """Takes x [B * T, D]. In a stream it keeps the keys and values of its history under `cache`."""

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
            scores += ops.reshape(_shifted(queries, distances, time, keys), (heads, batch, time, keys))

        weights = self.dropout(ops.softmax(scores + frames.bias), training=training)
        context = ops.matmul(weights, by_clip(value, keys))
        context = ops.reshape(ops.transpose(ops.reshape(context, (heads, -1, depth)), (1, 0, 2)), (-1, width))
        return self.out(context if options.attention_scale == "scores" else context * GRAPHCORE_FRAMES**-0.5)

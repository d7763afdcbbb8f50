"""The Conformer's blocks, and the network around them."""

import functools
from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Carry, DepthwiseConv1D, Dropout, MaskedBatchNorm, Stack, as_clips, as_rows, expose, in_turn, shared
from kasr_plugins.conformer import Conformer
from kasr_plugins.conformer.attention import LATE_FRAMES, Attention, Frames, one_chunk, whole_clips
from kasr_plugins.conformer.layers import Module, Subsampling, WideSubsampling, branch_end, norm


class FeedForward(Module):
    def __init__(self, options: Conformer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.norm = norm(options)
        self.up = layers.Dense(options.width * options.feed_forward_factor, name="up")
        self.dropout = Dropout(options.dropout)
        self.down = branch_end(options.width, "down")

    def call(self, x: Tensor, valid: Tensor, training: bool = False) -> Tensor:
        x = self.up(self.norm(x, valid))
        return self.down(x * self.dropout(ops.sigmoid(x), training=training))  # a swish, and dropout after it


class Convolution(Module):
    """The convolution module, on x [B * T, D].

    In a streaming model it is causal, and caches its past inputs under the name `cache`.
    """

    def __init__(self, options: Conformer, cache: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.cache = options.width, cache
        self.past = options.kernel - 1 if options.chunk_frames else 0
        self.norm = norm(options)
        self.up = layers.Dense(2 * options.width, name="up")
        self.depthwise = DepthwiseConv1D(
            options.kernel,
            padding="valid" if self.past else "same",
            use_bias=options.biases == "graphcore",
            name="depthwise",
        )
        self.batch_norm = MaskedBatchNorm(epsilon=options.batch_norm_epsilon, name="batch_norm")
        self.down = branch_end(options.width, "down")

    def call(self, x: Tensor, *, frames: Frames) -> Tensor:
        """The part before the batch norm. Its output [B, T, D] goes through `finish`."""
        valid = frames.valid
        signal, gate = ops.split(self.up(self.norm(x, valid)), 2, axis=-1)
        x = ops.reshape(signal * ops.sigmoid(gate), (*ops.shape(valid)[:2], self.width)) * valid
        if frames.carry:
            x = frames.carry.history(f"{self.cache}_convolution", x, self.past)
        elif self.past:
            x = ops.pad(x, [[0, 0], [self.past, 0], [0, 0]])
        return self.depthwise(x)

    def finish(self, x: Tensor, valid: Tensor, *sums: Tensor) -> tuple[Tensor, ...]:
        """Given the batch's sums, the batch norm uses them, and its next averages follow the output."""
        with keras.name_scope(self.name):
            x, *averages = self.batch_norm.normalized(x, *sums) if sums else [self.batch_norm(x, valid)]
            x = ops.reshape(x, (-1, self.width))
            return self.down(x * ops.sigmoid(x)), *averages  # `ops.swish` would keep x for its gradient.


class Block(Module):
    """A half-step feed-forward module, attention, convolution, a second half-step feed-forward, and a norm."""

    def __init__(self, options: Conformer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options = options
        self.first_half = FeedForward(options, name="feed_forward_1")
        self.attention = Attention(options, self.name, name="attention")
        self.convolution = Convolution(options, self.name, name="convolution") if options.convolution else None
        self.second_half = FeedForward(options, name="feed_forward_2")
        self.norm = norm(options)
        self.dropout = Dropout(options.dropout)

    def call(self, x: Tensor, *, frames: Frames, training: bool = False) -> Tensor:
        # All blocks share one traced graph for the part before the batch norm's total, and one for the part after it.
        def before(valid: Tensor, x: Tensor, bias: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
            seen = Frames(*map(ops.stop_gradient, (valid, bias, positions)), carry=frames.carry)  # type: ignore[misc]
            x += 0.5 * self.dropout(self.first_half(x, seen.valid, training=training), training=training)
            x += self.dropout(self.attention(x, frames=seen, training=training), training=training)
            if convolution is None:
                return (x,)
            convolved = convolution(x, frames=seen)
            return (x, convolved, convolution.batch_norm.sums(convolved, seen.valid)) if learns else (x, convolved)

        def after(valid: Tensor, x: Tensor, *convolved: Tensor) -> tuple[Tensor, ...]:
            valid, averages = ops.stop_gradient(valid), []
            if convolution is not None:
                branch, *averages = convolution.finish(convolved[0], valid, *convolved[1:])
                x += self.dropout(branch, training=training)
            x += 0.5 * self.dropout(self.second_half(x, valid, training=training), training=training)
            return self.norm(x, valid), *averages

        convolution: Any = self.convolution
        learns = training and convolution is not None and convolution.batch_norm.trainable
        early, late = [self.first_half, self.attention], [self.second_half, self.norm]
        if convolution is not None:
            early += [convolution.norm, convolution.up, convolution.depthwise, convolution.batch_norm]
            late += [convolution.batch_norm, convolution.down]
        key, inputs = (self.options, training, learns), (frames.valid, x, frames.bias, frames.positions)
        found = list(shared((*key, "before"), before, early, *inputs, by_clip=3))
        if learns:
            found[2] = MaskedBatchNorm.total(found[2])
        x, *averages = shared((*key, "after"), after, late, frames.valid, *found, by_clip=1 + len(found[:2]))
        if learns:
            convolution.batch_norm.keep(*averages)
        return expose(self.name, x)


class ConformerNetwork(Stack):
    """Features [B, T, F] and lengths [B] to logits [B, T', classes] and their lengths."""

    def __init__(self, options: Conformer, inputs: int, classes: int) -> None:
        super().__init__(())  # `.keras` files store the layers under the names below.
        self.options, biased = options, options.biases == "paper"
        if options.subsampling_kind != "conv1d":
            self.subsampling: Any = Subsampling(options, name="subsampling")
        else:
            self.subsampling = WideSubsampling(options, inputs, name="subsampling")
        self.projection = layers.Dense(options.width, use_bias=biased, name="projection")
        self.dropout = Dropout(options.dropout)
        self.blocks = [Block(options, name=f"block_{index}") for index in range(options.blocks)]
        self.head = layers.Dense(classes, use_bias=biased, name="head", dtype="float32")

    def in_order(self) -> list[Any]:
        return [self.subsampling, self.projection, *self.blocks, self.head]

    def call(
        self, x: Tensor, lengths: Tensor, training: bool = False, *, start: int = 0, stop: int | None = None
    ) -> tuple[Tensor, Tensor]:
        # Before the layers have weights they count as frozen, which matters only in training.
        frozen, stages = self.in_order()[: self.frozen], self.in_order()[start:stop]
        if self.subsampling in stages:
            x, lengths = self.subsampling(x, lengths, training=training and self.subsampling not in frozen)
        if stages == [self.subsampling]:
            return x, lengths
        frames, rows = whole_clips(self.options, lengths, ops.shape(x)[1], self.compute_dtype), as_rows(x)
        if self.projection in stages:
            rows = self.dropout(self.projection(rows), training=training and self.projection not in frozen)
        rows = ops.cast(rows, self.compute_dtype)
        for learning in (False, True):
            blocks = [block for block in self.blocks if block in stages and (block not in frozen) == learning]
            rows = in_turn(blocks, functools.partial(_run, frames=frames, training=training and learning), rows)
        return as_clips(self.head(rows) if self.head in stages else rows, x), lengths

    def encode_stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        x, valid = carry.align("features", x, valid, x.shape[1], LATE_FRAMES * self.options.subsampling)
        x, valid = self.subsampling.stream(x, valid, carry)
        frames, rows = one_chunk(self.options, valid, carry), self.projection(as_rows(x))
        for block in self.blocks:  # Each keeps its state under its own name.
            rows = block(rows, frames=frames)
        return as_clips(rows, x), valid

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        x, valid = self.encode_stream(x, valid, carry)
        return as_clips(self.head(as_rows(x)), x), valid


def _run(block: Block, x: Tensor, **options: Any) -> Tensor:
    return block(x, **options)

"""The transducer loss (Graves 2012), also with durations (Xu et al. 2023), together with its joint network.

A clip's lattice has a node for each frame t and each number of labels so far u. Its tensors are [B, U + 1, T].
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from kasr.contracts import Tensor
from kasr.nn import backend
from kasr.nn.ctc import LOG_ZERO
from kasr.nn.layers import at_least, mask_padding, valid_frames

#: The joint network runs on so few frames at a time that its largest tensor has about this many values.
CPU_CHUNK_VALUES, CHUNK_VALUES = 2**20, 2**25
#: An arc of the lattice: how many labels it emits, and how many frames it advances.
Arc = tuple[int, int]


def transducer_loss(
    encoded: Tensor,
    lengths: Tensor,
    predicted: Tensor,
    labels: Tensor,
    label_lengths: Tensor,
    weights: Sequence[Tensor],
    durations: Sequence[int] = (),
) -> Tensor:
    """-log P(labels) [B], from encoded [B, T, J], predicted [B, U + 1, J] and labels [B, U]; 0 for a row of no frames.

    The logits of a node are relu(encoded + predicted) @ kernel + bias, and their last class is the blank. `weights`
    are that kernel and bias, and with `durations` a second pair for those.
    """
    inside = valid_frames(label_lengths, ops.shape(labels)[1])
    labels = ops.pad(ops.where(inside, labels, 0), [[0, 0], [0, 1]])
    inputs = mask_padding(encoded, lengths), mask_padding(predicted, label_lengths + 1)
    scores = _joint(labels, *inputs, *map(ops.convert_to_tensor, weights[:3]))
    blank, label = scores[..., 0], scores[..., 1]
    if not durations:
        arcs = {(0, 1): blank, (1, 0): label}
    else:
        lasting = ops.log_softmax(scores[..., 2:] + ops.cast(weights[3], "float32"))
        pairs = list(zip(durations, ops.unstack(lasting, len(durations), -1), strict=True))
        arcs = {(0, frames): blank + x for frames, x in pairs if frames} | {
            (1, frames): label + x for frames, x in pairs
        }
    return _forward_backward(arcs, ops.cast(lengths, "float32"), ops.cast(label_lengths, "float32"))


def _joint(labels: Tensor, *inputs: Tensor) -> Tensor:
    """[B, U + 1, T, 2 + D]: the log-probabilities of the blank and of the next label, and the durations' products.

    The logits of all classes exist for one chunk of frames at a time. The gradient computes them again.
    """
    (batch, time, _), rows, (width, classes) = ops.shape(inputs[0]), ops.shape(labels)[1], inputs[2].shape
    limit = CPU_CHUNK_VALUES if backend.has_cpu_kernels() else CHUNK_VALUES
    most = at_least(limit // max(width, classes) // (batch * rows), 1)
    count = (time + most - 1) // most
    size, dtype = (time + count - 1) // count, inputs[0].dtype

    def in_chunks(x: Tensor, rows: Tensor) -> Tensor:
        x = ops.pad(x, [[0, 0], [0, 0], [0, count * size - time], [0, 0]])
        return ops.transpose(ops.reshape(x, (batch, rows, count, size, x.shape[-1])), (2, 0, 1, 3, 4))

    def whole(chunks: Tensor, rows: Tensor, depth: int) -> Tensor:
        chunks = ops.reshape(chunks, (count, batch, rows, size, depth))
        return ops.reshape(ops.transpose(chunks, (1, 2, 0, 3, 4)), (batch, rows, -1, depth))[:, :, :time]

    @ops.custom_gradient
    def joint(encoded: Tensor, predicted: Tensor, kernel: Tensor, bias: Tensor, *others: Tensor) -> tuple[Tensor, Any]:
        frames, extra = in_chunks(encoded[:, None], 1), sum(each.shape[1] for each in others)
        predictions, matrices = predicted[:, :, None], [ops.cast(each, dtype) for each in (kernel, *others)]
        places = ops.reshape(ops.arange(batch * rows * size, dtype="int32") * classes, (batch, rows, size))
        places = ops.reshape(places + labels[:, :, None], (-1, 1))

        def layers(frames: Tensor) -> tuple[Tensor, Tensor]:
            hidden = ops.reshape(ops.relu(frames + predictions), (-1, width))
            return hidden, ops.cast(ops.matmul(hidden, matrices[0]), "float32") + ops.cast(bias, "float32")

        def forward(carry: Any, chunk: list[Tensor]) -> tuple[Any, Tensor]:
            hidden, logits = layers(*chunk)
            peak = ops.max(logits, 1, keepdims=True)
            norm = peak + ops.log(ops.sum(ops.exp(logits - peak), 1, keepdims=True))
            chosen = [logits[:, -1:] - norm, ops.take(ops.reshape(logits, (-1,)), places) - norm]
            products = [ops.cast(ops.matmul(hidden, each), "float32") for each in matrices[1:]]
            return carry, ops.concatenate([norm, *chosen, *products], 1)

        outputs = ops.reshape(backend.scan(forward, (), [frames])[1], (count, -1, 3 + extra))

        def gradient(*arguments: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
            given = in_chunks(ops.reshape(arguments[0], (batch, rows, time, 2 + extra)), rows)
            chosen = ops.one_hot(ops.stack([labels * 0 + classes - 1, labels], -1), classes, dtype="float32")

            def backward(sums: list[Tensor], chunk: list[Tensor]) -> tuple[list[Tensor], Tensor]:
                (hidden, logits), norm, given = layers(chunk[0]), chunk[1], chunk[2]
                flat = ops.reshape(given, (-1, 2 + extra))
                by_logits = ops.reshape(ops.matmul(given[..., :2], chosen), (-1, classes))
                by_logits -= ops.exp(logits - norm) * (flat[:, :1] + flat[:, 1:2])
                by_outputs = [ops.cast(each, dtype) for each in (by_logits, flat[:, 2:])[: len(matrices)]]
                by_hidden = [backend.matmul(x, each, second=True) for x, each in zip(by_outputs, matrices, strict=True)]
                by_sum = backend.relu_gradient(sum(by_hidden[1:], by_hidden[0]), hidden)
                by_sum = ops.cast(ops.reshape(by_sum, (batch, rows, size, width)), "float32")
                by_matrices = [ops.cast(backend.matmul(hidden, x, first=True), "float32") for x in by_outputs]
                new = [ops.sum(by_sum, 2), by_matrices[0], ops.sum(by_logits, 0), *by_matrices[1:]]
                return [old + each for old, each in zip(sums, new, strict=True)], ops.sum(by_sum, 1)

            summed = predicted, kernel, bias, *others
            zeros = [ops.zeros_like(each, "float32") for each in summed]
            sums, by_frames = backend.scan(backward, zeros, [frames, outputs[:, :, :1], given])
            found = zip((whole(by_frames, 1, width)[:, 0], *sums), (encoded, *summed), strict=True)
            return tuple(ops.cast(x, like.dtype) for x, like in found)

        return whole(outputs[:, :, 1:], rows, 2 + extra), gradient

    return joint(*inputs)


def _forward_backward(scores: dict[Arc, Tensor], lengths: Tensor, label_lengths: Tensor) -> Tensor:
    """Sums over the paths from the first node to the one after the last frame and label, which a blank must reach.

    It works on the diagonals n = t + u, as [N, B, U + 1], since every arc leads to a later one.
    """
    batch, rows, time = ops.shape(next(iter(scores.values())))
    count, last_u, last_t = time + rows, label_lengths[:, None], lengths[:, None]
    u, n = (ops.cast(ops.arange(size, dtype="int32"), "float32") for size in (rows, count))
    n = n[:, None, None]

    def on_diagonals(x: Tensor) -> Tensor:
        """Reshaping to rows that are one shorter shifts each row by one."""
        flat = ops.reshape(ops.pad(x, [[0, 0], [0, 0], [0, rows + 1]]), (batch, -1))
        return ops.transpose(ops.reshape(flat[:, : rows * count], (batch, rows, count)), (2, 0, 1))

    def moved(x: Tensor, arc: Arc) -> Tensor:
        return ops.pad(x, [[sum(arc), 0], [0, 0], [arc[0], 0]], constant_values=LOG_ZERO)[:count, :, :rows]

    def mirrored(x: Tensor) -> Tensor:
        return ops.flip(x, (0, 2))

    leaving = {
        (step, frames): ops.where(
            (n >= u) & (n - u + frames + step <= last_t) & (u + step <= last_u), on_diagonals(x), LOG_ZERO
        )
        for (step, frames), x in scores.items()
    }
    fixed = {arc: ops.stop_gradient(x) for arc, x in leaving.items()}
    # The backward pass is the forward pass of the mirrored lattice, so one loop makes both.
    first, last = ops.equal(n + u + 0 * last_u, 0.0), ops.equal(n, last_t + last_u) & ops.equal(u, last_u)
    starts = ops.where(ops.concatenate([first, mirrored(last)], 1), 0.0, LOG_ZERO)
    both = [ops.concatenate([moved(x, arc), mirrored(x)], 1) for arc, x in fixed.items()]
    totals = _recursion(tuple(scores), backend.has_cpu_kernels())(starts, *both)
    before, after = totals[:, :batch], totals[:, batch:]
    loss = ops.where(lengths > 0, -after[-1, :, -1], 0.0)

    # The gradient is minus the probability that a path takes each arc, so no loop needs to be differentiated.
    expected, before = 0.0, before + loss[:, None]
    for arc, x in leaving.items():
        posteriors = ops.stop_gradient(ops.exp(before + fixed[arc] + mirrored(moved(after, arc))))
        expected -= ops.sum(posteriors * x, (0, 2), keepdims=True)[0, :, 0]
    return ops.stop_gradient(loss) + (expected - ops.stop_gradient(expected))


@functools.cache
def _recursion(arcs: tuple[Arc, ...], on_cpu: bool) -> Callable[..., Tensor]:
    """From the starts, and the scores of each kind of arc where it arrives, to the log-probability of each node."""

    def advance(past: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        start, *scores = rows
        sources = (past[sum(arc) - 1][:, :-1] if arc[0] else past[sum(arc) - 1][:, 1:] for arc in arcs)
        ways = ops.stack([source + score for source, score in zip(sources, scores, strict=True)])
        best = ops.max(ways, 0)
        total = ops.maximum(best + ops.log(ops.sum(ops.exp(ways - best), 0)), start)
        return [ops.pad(total, [[0, 0], [1, 0]], constant_values=LOG_ZERO), *past[:-1]], total

    def run(*inputs: Tensor) -> Tensor:
        nothing = ops.pad(inputs[0][0] * 0, [[0, 0], [1, 0]]) + LOG_ZERO
        return ops.reshape(backend.scan(advance, [nothing] * max(map(sum, arcs)), inputs)[1], ops.shape(inputs[0]))

    return run if on_cpu else backend.with_xla(run)

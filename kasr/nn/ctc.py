"""The CTC loss (Graves et al. 2006)."""

from keras import ops

from kasr.contracts import Tensor
from kasr.nn import backend
from kasr.nn.layers import mask_padding, valid_frames

LOG_ZERO = -1e30  # The logarithm of zero. It is finite, so that differences are never NaN.
LOOP_UNROLL = 8


def fits(labels: Tensor, label_lengths: Tensor, lengths: Tensor) -> Tensor:
    """[B]: whether a row has a frame for each label, and for a blank between equal neighbours."""
    # TensorFlow keeps int32 on the host, and would wait for a GPU to hand it anything that was computed there.
    labels, label_lengths, lengths = (ops.cast(each, "float32") for each in (labels, label_lengths, lengths))
    inside = valid_frames(label_lengths, ops.shape(labels)[1], "float32")
    repeats = ops.cast(ops.equal(labels[:, 1:], labels[:, :-1]), "float32") * inside[:, 1:]
    return (label_lengths + ops.sum(repeats, 1) <= lengths) & (lengths > 0)


def ctc_loss(logits: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor) -> Tensor:
    """-log P(labels) [B] from logits [B, T, V] whose last class is the blank; 0 for a row that cannot fit."""
    logits, fitting = ops.cast(logits, "float32"), fits(labels, label_lengths, lengths)
    if backend.has_cpu_kernels():
        return backend.cpu_ctc_loss(logits, ops.where(fitting, lengths, 0), labels, label_lengths)
    lengths = ops.cast(lengths, "float32") * ops.cast(fitting, "float32")
    return _forward_backward(logits, lengths, ops.cast(labels, "float32"), ops.cast(label_lengths, "float32"))


def _forward_backward(logits: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor) -> Tensor:
    """For accelerators. The S = 2L + 1 states of a row are its labels, with a blank before, between and after."""
    (batch, frames, classes), blank = ops.shape(logits), logits.shape[2] - 1.0
    log_probs = ops.maximum(ops.log_softmax(mask_padding(logits, lengths)), LOG_ZERO)
    labels = ops.where(valid_frames(label_lengths, ops.shape(labels)[1]), labels, blank)
    states = ops.reshape(ops.stack([labels * 0 + blank, labels], -1), (batch, -1))
    states = ops.pad(states, [[0, 0], [0, 1]], constant_values=blank)
    places, last = ops.cast(ops.arange(ops.shape(states)[1], dtype="int32"), "float32"), 2 * label_lengths[:, None]

    # A frame of padding gives every state the value 1, which no log-probability has.
    chosen = ops.take_along_axis(ops.stop_gradient(log_probs), ops.cast(states[:, None], "int32"), 2)
    real = valid_frames(lengths, frames)[:, :, None]
    emissions = ops.transpose(ops.where(real, ops.where(places <= last[:, None], chosen, LOG_ZERO), 1.0), (1, 0, 2))
    # The backward pass is the forward pass of the mirrored problem, so one loop makes both.
    both = ops.concatenate([states, ops.flip(states, 1)])
    starts = ops.concatenate([ops.equal(places + 0 * last, 0.0), ops.flip(ops.equal(places, last), 1)])
    skips = ops.not_equal(both, ops.pad(both, [[0, 0], [2, 0]], constant_values=-1)[:, :-2])
    flags = ops.cast(skips, "float32") + 2 * ops.cast(starts, "float32")
    totals = _recursion(ops.concatenate([emissions, ops.flip(emissions, (0, 2))], 1), flags)
    paths = ops.transpose(totals[:, :batch] + ops.flip(totals[:, batch:], (0, 2)) - emissions, (1, 0, 2))
    paths = ops.where(places <= last[:, None], paths, LOG_ZERO)
    loss = ops.where(lengths > 0, -ops.logsumexp(paths[:, 0], 1), 0.0)

    # The gradient is minus the probability that a frame is each class, so no loop needs to be differentiated.
    is_class = ops.cast(ops.equal(states[:, :, None], ops.arange(classes, dtype="float32")), "float32")
    posteriors = ops.stop_gradient(ops.matmul(ops.where(real, ops.softmax(paths), 0.0), is_class))
    expected = -ops.sum(posteriors * log_probs, (1, 2), keepdims=True)[:, 0, 0]
    return ops.stop_gradient(loss) + (expected - ops.stop_gradient(expected))


@backend.with_xla
def _recursion(emissions: Tensor, flags: Tensor) -> Tensor:
    """[T, B, S]: the log-probability of all paths into each state. A flag of 1 allows a skip, and 2 marks the start."""
    skips = ops.mod(flags, 2.0) > 0

    def advance(before: Tensor, emission: Tensor) -> tuple[Tensor, Tensor]:
        padded = ops.pad(before, [[0, 0], [2, 0]], constant_values=LOG_ZERO)
        ways = before, padded[:, 1:-1], ops.where(skips, padded[:, :-2], LOG_ZERO)
        best = ops.maximum(ops.maximum(ways[0], ways[1]), ways[2])
        after = best + ops.log(sum(ops.exp(each - best) for each in ways)) + emission
        after = ops.where(emission > 0.5, before, ops.maximum(after, LOG_ZERO))
        return after, after

    return ops.scan(advance, ops.where(flags >= 2, 0.0, LOG_ZERO), emissions, unroll=LOOP_UNROLL)[1]

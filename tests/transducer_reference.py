"""The transducer loss by brute force, in float64: every alignment is listed, and the gradient is numerical."""

import functools

import numpy as np

DURATIONS = [(), (0, 1), (0, 1, 3), (1,), (1, 2)]
WIDTH, CLASSES = 3, 4


def problem(durations, seed=0):
    """Rows with padding of both kinds, an empty transcript, more labels than frames, and no frames at all."""
    rng, lengths, counts = np.random.default_rng(seed), np.int32([5, 3, 4, 1, 0]), np.int32([2, 3, 0, 2, 0])
    if durations[:1] == (1,):  # A label then takes a frame.
        lengths[[1, 3]] = 4, 3
    shapes = [(5, 5, WIDTH), (5, 4, WIDTH), (WIDTH, CLASSES), (CLASSES,)]
    if durations:
        shapes += [(WIDTH, len(durations)), (len(durations),)]
    return [rng.normal(size=shape) for shape in shapes], lengths, rng.integers(0, CLASSES - 1, (5, 3), np.int32), counts


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@functools.cache
def alignments(frames, count, durations, t=0, u=0):
    """Each is a list of decisions: the node (t, u), whether it emits a label, and the index of its duration."""
    found = []
    for emits in (False, True)[: 1 + (u < count)]:
        for index, skip in enumerate(durations or [1 - emits]):
            if (emits or skip) and t + skip < frames:
                found += [
                    [(t, u, emits, index), *rest] for rest in alignments(frames, count, durations, t + skip, u + emits)
                ]
            elif not emits and skip and t + skip == frames and u == count:
                found.append([(t, u, emits, index)])
    return found


def reference_losses(inputs, lengths, labels, counts, durations):
    losses = []
    for row, (frames, count) in enumerate(zip(lengths.tolist(), counts.tolist(), strict=True)):
        hidden = np.maximum(inputs[0][row][:, None] + inputs[1][row], 0)
        tokens = softmax(hidden @ inputs[2] + inputs[3])
        lasting = softmax(hidden @ inputs[4] + inputs[5]) if durations else tokens[..., :1] * 0 + 1
        paths = [
            np.prod(
                [tokens[t, u, labels[row, u] if emits else -1] * lasting[t, u, index] for t, u, emits, index in path]
            )
            for path in alignments(frames, count, durations)
        ]
        losses.append(-np.log(sum(paths)) if frames else 0.0)
    return np.array(losses)


@functools.cache
def reference_gradients(durations):
    """Of the losses of `problem(durations)`, weighted 1, 2, 3 and so on."""
    inputs, *rest = problem(durations)
    gradients = [np.zeros_like(x) for x in inputs]
    for x, gradient in zip(inputs, gradients, strict=True):
        for place in np.ndindex(x.shape):
            for step in (1e-6, -1e-6):
                x[place] += step
                gradient[place] += reference_losses(inputs, *rest, durations) @ np.arange(1, 6) / (2 * step)
                x[place] -= step
    return gradients

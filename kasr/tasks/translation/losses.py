"""The losses of translation: a smoothed cross-entropy for each task, and CTC on the encoded signs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.data.signs.contracts import TAGS, TASKS
from kasr.nn import Losses, backend, ctc_loss, valid_frames

#: Extra translation text shares the loss of gloss2text.
_LOSS_OF = {task: task for task in TASKS} | {"text2text": "gloss2text"}


def smoothed_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """[N] from logits [N, V]. The target's own entropy is taken off, so that the least loss is 0."""
    others = logits.shape[-1] - 1
    entropy = -sum(
        share * math.log(share / count) for share, count in ((1 - smoothing, 1), (smoothing, others)) if share
    )
    target = (
        ops.one_hot(labels, others + 1, dtype="float32") * (1 - smoothing - smoothing / others) + smoothing / others
    )
    return ops.categorical_crossentropy(target, ops.cast(logits, "float32"), from_logits=True) - entropy


def _sentence_losses(network: Any, states: Tensor, targets: Tensor, sizes: Tensor) -> Tensor:
    """[B] from the decoder's states [B, U, D]."""
    (batch, width), smoothing = ops.shape(targets), network.model_options.label_smoothing
    real = ops.reshape(valid_frames(sizes, width), (-1,))
    states, targets = ops.reshape(states, (-1, states.shape[-1])), ops.reshape(targets, (-1,))
    if backend.STATIC_SHAPES:
        each = ops.where(real, smoothed_cross_entropy(network.model.logits(states), targets, smoothing), 0.0)
        return ops.sum(ops.reshape(each, (batch, width)), 1)
    # Only real tokens reach the output layer, which is the largest product of all.
    places = ops.nonzero(real)[0]
    logits = network.model.logits(ops.take(states, places, 0))
    each = smoothed_cross_entropy(logits, ops.take(targets, places, 0), smoothing)
    return ops.segment_sum(each, places // width, batch)


def translation_losses(network: Any, batch: Mapping[str, Tensor]) -> Losses:
    options, losses = network.model_options, {}
    for group in sorted(options.reads):
        rows = {name.removeprefix(f"{group}/"): x for name, x in batch.items() if name.startswith(f"{group}/")}
        targets, sizes = rows["targets"], rows["target_lengths"]
        tags = ops.take(np.array([TAGS[target] for _, target in TASKS.values()], np.int32), rows["tasks"])
        states, ctc_logits, frames = network(rows["inputs"], rows["input_lengths"], tags, targets, training=True)
        totals = _sentence_losses(network, states, targets, sizes)
        tokens = counts = ops.cast(sizes, "float32")
        if options.loss_per == "sentence":
            totals, counts = totals / ops.maximum(tokens, 1.0), ops.sign(tokens)
        for name in dict.fromkeys(
            _LOSS_OF[task] for task in options.tasks if task.startswith("sign") == (group == "sign")
        ):
            chosen = ops.take(np.array([_LOSS_OF[task] == name for task in TASKS], np.float32), rows["tasks"])
            losses[name] = ops.sum(totals * chosen), ops.sum(counts * chosen)

        if group == "sign" and options.ctc_weight:
            labelled = ops.sign(rows["label_lengths"])
            totals = options.ctc_weight * ctc_loss(ctc_logits, frames * labelled, rows["labels"], rows["label_lengths"])
            if options.loss_per == "sentence":
                totals = totals / ops.maximum(tokens, 1.0)
            losses["ctc"] = ops.sum(totals), ops.sum(counts * ops.cast(labelled, "float32"))
    return losses

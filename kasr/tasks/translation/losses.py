"""The losses of translation: a smoothed cross-entropy for each task, and CTC on the encoded signs."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor
from kasr.data.signs.contracts import TAGS, TASKS
from kasr.nn.ctc import ctc_loss
from kasr.tasks.task import Losses

#: Extra translation text shares the loss of gloss2text.
_LOSS_OF = {task: task for task in TASKS} | {"text2text": "gloss2text"}


def smoothed_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """[N] from logits [N, V]. The target's own entropy is taken off, so that the least loss is 0."""
    others = logits.shape[-1] - 1
    entropy = -sum(
        share * math.log(share / count) for share, count in ((1 - smoothing, 1), (smoothing, others)) if share
    )
    target = tf.one_hot(labels, others + 1, 1 - smoothing, smoothing / others)
    return tf.nn.softmax_cross_entropy_with_logits(target, tf.cast(logits, tf.float32)) - entropy


def translation_losses(network: Any, batch: Mapping[str, Tensor]) -> Losses:
    options, losses = network.model_options, {}
    for group in sorted(options.reads):
        rows = {name.removeprefix(f"{group}/"): x for name, x in batch.items() if name.startswith(f"{group}/")}
        targets, sizes = rows["targets"], rows["target_lengths"]
        tags = tf.gather([TAGS[target] for _, target in TASKS.values()], rows["tasks"])
        states, ctc_logits, frames = network(rows["inputs"], rows["input_lengths"], tags, targets, training=True)

        # Only real tokens reach the output layer, which is the largest product of all.
        places = tf.where(tf.reshape(tf.sequence_mask(sizes, tf.shape(targets)[1]), [-1]))[:, 0]
        logits = network.model.logits(tf.gather(tf.reshape(states, (-1, states.shape[-1])), places))
        each = smoothed_cross_entropy(logits, tf.gather(tf.reshape(targets, [-1]), places), options.label_smoothing)
        totals = tf.math.unsorted_segment_sum(each, places // tf.shape(targets, tf.int64)[1], tf.shape(targets)[0])
        tokens = counts = tf.cast(sizes, tf.float32)
        if options.loss_per == "sentence":
            totals, counts = tf.math.divide_no_nan(totals, tokens), tf.sign(tokens)
        for name in dict.fromkeys(
            _LOSS_OF[task] for task in options.tasks if task.startswith("sign") == (group == "sign")
        ):
            chosen = tf.gather([float(_LOSS_OF[task] == name) for task in TASKS], rows["tasks"])
            losses[name] = tf.reduce_sum(totals * chosen), tf.reduce_sum(counts * chosen)

        if group == "sign" and options.ctc_weight:
            labelled = tf.sign(rows["label_lengths"])
            totals = options.ctc_weight * ctc_loss(ctc_logits, frames * labelled, rows["labels"], rows["label_lengths"])
            if options.loss_per == "sentence":
                totals = tf.math.divide_no_nan(totals, tokens)
            losses["ctc"] = tf.reduce_sum(totals), tf.reduce_sum(counts * tf.cast(labelled, tf.float32))
    return losses

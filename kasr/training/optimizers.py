"""A recipe's optimiser and learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.recipe import Train

ADAMW_DECAY = 0.01

#: The share of the peak rate to use for an update; the first update is step 1.
Schedule = Callable[[Tensor], Tensor]


def make_optimizer(options: Train) -> Any:
    decay = options.weight_decay
    if options.optimizer == "sgd":
        return keras.optimizers.SGD(options.learning_rate, options.momentum, weight_decay=decay)
    moments = {"beta_1": options.beta1, "beta_2": options.beta2, "epsilon": options.epsilon}
    if options.optimizer == "adam":
        return keras.optimizers.Adam(options.learning_rate, weight_decay=decay, **moments)
    return keras.optimizers.AdamW(options.learning_rate, ADAMW_DECAY if decay is None else decay, **moments)


def make_schedule(options: Train, total_steps: int, steps_per_epoch: int = 1) -> Schedule:
    """Each schedule rises linearly over `warmup_steps` first."""
    warmup = options.warmup_steps

    def schedule(step: Tensor) -> Tensor:
        step = tf.cast(step, tf.float32)
        share = tf.minimum(step / max(1, warmup), 1.0)
        if options.schedule == "noam":
            return tf.minimum(share, tf.sqrt(warmup / step))
        if options.schedule == "cosine":
            # Zero is reached one step past the end, so that the last update still counts.
            progress = tf.clip_by_value((step - warmup) / max(1, total_steps + 1 - warmup), 0.0, 1.0)
            return share * 0.5 * (1 + tf.cos(math.pi * progress))
        return share

    def with_drops(step: Tensor) -> Tensor:
        drops = tf.reduce_sum(tf.cast(step > tf.constant(options.drop_epochs, tf.int64) * steps_per_epoch, tf.float32))
        return schedule(step) * options.drop_factor**drops

    return with_drops if options.drop_epochs else schedule

"""A recipe's optimiser and learning-rate schedule."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras

from kasr.recipe import Train

ADAMW_DECAY = 0.01

#: The fraction of the optimiser's learning rate to use for an update. The first update is step 1.
Schedule = Callable[[int], float]


def make_optimizer(options: Train, weights: Sequence[Any], adam: Any) -> Any:
    """Biases and norms have no weight decay. Keras's Adam with weight decay is its AdamW."""
    decay = options.weight_decay
    if options.optimizer == "sgd":
        optimizer = keras.optimizers.SGD(options.learning_rate, options.momentum, weight_decay=decay)
    else:
        decay = ADAMW_DECAY if decay is None and options.optimizer == "adamw" else decay
        optimizer = adam(options.learning_rate, options.beta1, options.beta2, options.epsilon, weight_decay=decay)
    optimizer.exclude_from_weight_decay([weight for weight in weights if len(weight.shape) <= 1])
    return optimizer


def make_schedule(options: Train, total_steps: int, steps_per_epoch: int = 1) -> Schedule:
    """Each schedule rises linearly over `warmup_steps` first."""
    warmup = options.warmup_steps

    def schedule(step: int) -> float:
        fraction = min(step / max(1, warmup), 1.0)
        if options.schedule == "noam":
            fraction = min(fraction, math.sqrt(warmup / step))
        if options.schedule == "cosine":
            # Zero is reached one step past the end, so that the last update still counts.
            progress = min(max((step - warmup) / max(1, total_steps + 1 - warmup), 0.0), 1.0)
            fraction *= 0.5 * (1 + math.cos(math.pi * progress))
        return fraction * options.drop_factor ** sum(step > epoch * steps_per_epoch for epoch in options.drop_epochs)

    return schedule

"""Turns a step's gradient into new weights on every replica, or rejects it whole."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.errors import UsageError
from kasr.storage import Arrays
from kasr.training.optimizers import Schedule

_ELEMENTWISE = (keras.optimizers.Adam, keras.optimizers.AdamW, keras.optimizers.SGD)
FIRST_LOSS_SCALE = 2.0**15
LOSS_SCALE_DOUBLES_AFTER = 2000


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    flat = tf.constant([-1])
    return tf.concat([tf.zeros(0), *(each if len(each.shape) == 1 else tf.reshape(each, flat) for each in tensors)], 0)


def sizes(variables: Sequence[Any]) -> list[int]:
    return [math.prod(variable.shape) for variable in variables]


class Updater:
    """Runs the optimiser once, on the first device, and copies the result to every replica.

    An element-wise optimiser sees the weights packed into two vectors, those with weight decay and
    those without (biases and norms). That gives the same update from a far smaller graph.
    """

    def __init__(
        self,
        strategy: Any,
        variables: Sequence[Any],
        optimizer: Any,
        schedule: Schedule | None,
        clip_norm: float | None,
        scale_loss: bool,
        max_norm: float | None = None,
    ) -> None:
        if not isinstance(getattr(optimizer, "learning_rate", None), keras.Variable) or optimizer.built:
            raise UsageError(
                "compile() takes a new Keras optimiser with a number as its learning rate. "
                "Pass a schedule as schedule=, a function from the step to a share of that rate."
            )
        self._strategy, self._optimizer, self._max_norm = strategy, optimizer, max_norm
        self._schedule, self._clip_norm, self._scale_loss = schedule, clip_norm, scale_loss
        decayed = [variable for variable in variables if len(variable.shape) > 1]
        plain = [variable for variable in variables if len(variable.shape) <= 1]
        self.variables = decayed + plain
        if type(optimizer) in _ELEMENTWISE and not optimizer.clipnorm:
            groups = [group for group in (decayed, plain) if group]
            shapes = [(sum(sizes(group)),) for group in groups]
        else:
            groups = [[variable] for variable in self.variables]
            shapes = [variable.shape for variable in self.variables]
        self._groups = groups
        self._packs = [
            keras.Variable("zeros", shape, "float32", name=f"pack_{index}") for index, shape in enumerate(shapes)
        ]
        exempt = [pack for pack, group in zip(self._packs, groups, strict=True) if len(group[0].shape) <= 1]
        optimizer.exclude_from_weight_decay(exempt)
        optimizer.build(self._packs)

        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.rate_factor = tf.Variable(1.0, trainable=False)
        self.loss_scale = tf.Variable(FIRST_LOSS_SCALE if scale_loss else 1.0, trainable=False)
        self._accepted_in_a_row = tf.Variable(0, dtype=tf.int64, trainable=False)

    def apply(self, gradient: Tensor, loss: Tensor, moving: Sequence[Any], moved: Tensor) -> dict[str, Tensor]:
        """`gradient` is flat, in the order of `variables`; `moved` holds the next values of `moving`."""
        norm = tf.norm(gradient)
        accepted = tf.math.is_finite(norm) & tf.math.is_finite(loss) & tf.reduce_all(tf.math.is_finite(moved))
        if self._max_norm:
            accepted &= norm <= self._max_norm
        if self._clip_norm:
            gradient *= self._clip_norm / tf.maximum(norm, self._clip_norm)
        step = self.step.assign_add(1)  # A rejected batch still uses up its step.

        # The optimiser's own rate stays the peak rate, which Keras's callbacks may read and set.
        optimizer = self._optimizer
        peak = tf.identity(optimizer.learning_rate)
        rate = peak * self.rate_factor * (self._schedule(step) if self._schedule else 1.0)
        for pack, group in zip(self._packs, self._groups, strict=True):
            pack.assign(tf.reshape(self._read(group), pack.shape))

        def update() -> None:
            parts = tf.split(gradient, sizes(self._packs))
            optimizer.learning_rate.assign(rate)
            optimizer.apply([tf.reshape(part, pack.shape) for part, pack in zip(parts, self._packs, strict=True)])
            optimizer.learning_rate.assign(peak)

        tf.cond(accepted, update, lambda: None)
        weights = flatten(self._packs)
        self._write(self.variables, weights)
        if moving:
            self._write(moving, tf.where(accepted, moved, self._read(moving)))
        if self._scale_loss:
            self._adjust_loss_scale(accepted)
        return {
            "learning_rate": rate,
            "gradient_norm": norm,
            "parameter_norm": tf.norm(weights),
            "rejected": 1.0 - tf.cast(accepted, tf.float32),
        }

    @property
    def rates(self) -> tuple[Any, Any]:
        """The variables through which callbacks change the learning rate."""
        return self.rate_factor, self._optimizer.learning_rate

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self._state().items()}

    def set_state(self, arrays: Arrays) -> None:
        for name, variable in self._state().items():
            variable.assign(arrays[name])

    def _state(self) -> dict[str, Any]:
        own = {"step": self.step, "rate_factor": self.rate_factor, "loss_scale": self.loss_scale}
        slots = {f"optimizer/{variable.name}": variable for variable in self._optimizer.variables}
        return own | slots | {"accepted_in_a_row": self._accepted_in_a_row}

    def _copies(self, variables: Sequence[Any]) -> list[tuple[Any, ...]]:
        """For each replica, its own copies of the variables."""
        mirrored = (self._strategy.experimental_local_results(variable.value) for variable in variables)
        return list(zip(*mirrored, strict=True))

    def _read(self, variables: Sequence[Any]) -> Tensor:
        return flatten(self._copies(variables)[0])

    def _write(self, variables: Sequence[Any], flat: Tensor) -> None:
        for copies in self._copies(variables):
            with tf.device(copies[0].device):
                for copy, part in zip(copies, tf.split(flat, sizes(variables)), strict=True):
                    copy.assign(part if len(copy.shape) == 1 else tf.reshape(part, copy.shape), read_value=False)

    def _adjust_loss_scale(self, accepted: Tensor) -> None:
        streak = self._accepted_in_a_row.assign(tf.where(accepted, self._accepted_in_a_row + 1, 0))
        growth = tf.where(streak % LOSS_SCALE_DOUBLES_AFTER == 0, 2.0, 1.0)
        self.loss_scale.assign(tf.maximum(self.loss_scale * tf.where(accepted, growth, 0.5), 1.0))

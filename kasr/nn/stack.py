"""A network whose frozen lower part can be run once for each clip, and not at every step."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras

from kasr.contracts import Tensor


class Stack(keras.Model):
    """Layers in a row, each from (x [B, T, ...], lengths, training) to (x, lengths).

    The frozen ones at the bottom run as in inference, without dropout, so caching them changes no result.
    """

    def __init__(self, stages: Sequence[Any], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.stages = list(stages)

    def build(self, x_shape: Any) -> None:
        """The stages build themselves when first called."""

    @property
    def frozen(self) -> int:
        """How many stages from the bottom have nothing to train."""
        return len(list(itertools.takewhile(lambda stage: not stage.trainable_weights, self.stages)))

    def call(
        self, x: Tensor, lengths: Tensor, training: bool = False, *, start: int = 0, stop: int | None = None
    ) -> tuple[Tensor, Tensor]:
        frozen = self.frozen
        for index in range(len(self.stages))[start:stop]:
            x, lengths = self.stages[index](x, lengths, training=training and index >= frozen)
        return x, lengths

"""A recipe's `task` section: what the model is trained to do, and the layers that this adds to it."""

import operator
from collections.abc import Sequence
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from kasr.contracts import Plugin

#: A transducer outputs at most this many tokens for one frame, so that no search can loop.
MAX_TOKENS_PER_FRAME = 10
MAX_DURATION = 32


class Objective(Plugin):
    """A task that has no options, such as `ctc`."""

    def frames_needed(self, labels: Sequence[int]) -> int:
        """CTC needs a frame for each label, and one for a blank between equal neighbours."""
        return max(1, len(labels) + sum(map(operator.eq, labels, labels[1:])))


class Transducer(Objective):
    """A predictor and a joint network (Graves 2012). With `durations`, it is a TDT (Xu et al. 2023)."""

    predictor: Literal["stateless", "lstm"] = "stateless"
    predictor_width: PositiveInt = 320
    predictor_layers: PositiveInt = 1
    context: PositiveInt = 2
    joint_width: PositiveInt = 320
    dropout: float = Field(0.1, ge=0, lt=1)
    durations: tuple[NonNegativeInt, ...] = ()
    ctc_weight: NonNegativeFloat = 0.0

    @field_validator("durations")
    @classmethod
    def _check_durations(cls, durations: tuple[int, ...]) -> tuple[int, ...]:
        """With 1, an alignment can end on any frame."""
        if durations and (1 not in durations or [*durations] != sorted({*durations}) or durations[-1] > MAX_DURATION):
            raise ValueError(f"expected rising numbers of frames that include 1, up to {MAX_DURATION}")
        return durations

    def frames_needed(self, labels: Sequence[int]) -> int:
        if self.durations and self.durations[0]:  # Each token takes a frame, and so does the last blank.
            return len(labels) + 1
        return max(1, -(-len(labels) // MAX_TOKENS_PER_FRAME))

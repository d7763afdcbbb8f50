"""The contracts of augmentation plugins."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kasr.contracts.models import Stage
from kasr.contracts.options import Fraction, Plugin, Tensor


class Augmentation(Plugin):
    """A random change to training clips, with probability `p`. Derive from one of the two subclasses below."""

    takes: ClassVar[tuple[str, ...]] = ("audio",)

    p: Fraction = 1.0

    def check(self) -> Sequence[Any]:
        """Runs before training. Raises `KasrError` if it cannot work; returns a `kasr.data.Problem` per bad file."""
        return ()


class WaveformAugmentation(Augmentation):
    """An augmentation that changes the samples of one clip at a time, in NumPy."""

    #: False if `apply` returns audio without speech. The clip is then trained on with an empty transcript.
    keeps_text: ClassVar[bool] = True

    @abstractmethod
    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        """Returns the augmented samples. `rate` is the sample rate, and `progress` goes from 0 to 1 over the run."""

    def stretch(self, rng: np.random.Generator) -> float:
        """Returns the factor by which `apply` would lengthen a clip with this `rng`. It is used to save padding."""
        return 1.0


@dataclass(frozen=True)
class Timeline:
    """A clip's time axis at one stage: `rate` steps a second, and the `shortest` length that fits its transcript."""

    rate: float
    shortest: int


class TensorAugmentation(Augmentation):
    """An augmentation of a batch inside the front end. Its random numbers are drawn beforehand, clip by clip."""

    @property
    @abstractmethod
    def stage(self) -> Stage:
        """The stage of the front end whose output it transforms."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        """Returns the K random numbers for one clip. K must be constant, and all zeros must mean no change."""

    @abstractmethod
    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Returns (x [B, T, ...], lengths) after float32 draws [B, K]. No clip may get below `timeline.shortest`."""

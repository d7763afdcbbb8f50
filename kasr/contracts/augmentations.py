"""The contracts of augmentation plugins."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kasr.contracts.models import Stage
from kasr.contracts.options import Fraction, Plugin, Tensor


class Augmentation(Plugin):
    """A random change to training clips. Derive from one of the two kinds below."""

    takes: ClassVar[tuple[str, ...]] = ("audio",)

    p: Fraction = 1.0

    def check(self) -> Sequence[Any]:
        """Runs before step 1. Raises `KasrError` if it cannot work; returns a `kasr.data.Problem` per file it skips."""
        return ()


class WaveformAugmentation(Augmentation):
    """Runs on one clip at a time, in NumPy."""

    #: False if nothing is said in what `apply` returns, which is then trained on with an empty transcript.
    keeps_text: ClassVar[bool] = True

    @abstractmethod
    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        """The changed samples. `progress` goes from 0 to 1 over the run."""

    def stretch(self, rng: np.random.Generator) -> float:
        """How many times as long `apply` would make a clip with this generator. It only saves padding."""
        return 1.0


@dataclass(frozen=True)
class Timeline:
    """A clip's time axis at one stage: steps a second, and the fewest steps that can carry its transcript."""

    rate: float
    shortest: int


class TensorAugmentation(Augmentation):
    """Runs on a batch inside the front end. Its random numbers are drawn per clip beforehand."""

    @property
    @abstractmethod
    def stage(self) -> Stage:
        """The stage of the front end that it follows."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, progress: float, timeline: Timeline) -> np.ndarray:
        """One clip's random numbers, always equally many. All zeros must mean no change."""

    @abstractmethod
    def transform(self, x: Tensor, lengths: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Applies float32 draws [B, K] to x [B, T, ...]. No clip may end up under its `timeline.shortest`."""

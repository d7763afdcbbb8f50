"""What both agents provide to training and to evaluation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from kasr.io.storage import Arrays
from kasr_plugins.spoken_lake.hearing import Hearing, StateRecognizer

ACTIONS = ("left", "down", "right", "up")


@dataclass(frozen=True)
class Choice:
    """The best of the action `values` [4], and what was heard if there is a recogniser."""

    action: int
    values: np.ndarray
    hearing: Hearing | None = None


def best_action(values: np.ndarray, rng: np.random.Generator) -> int:
    """Ties go to any action, or a new table would walk into the left wall."""
    best = np.flatnonzero(values == values.max())
    return int(best[rng.integers(len(best))])


class Agent(ABC):
    """`step` and `episode` count what it has trained on."""

    recognizer: StateRecognizer | None = None
    step = episode = 0

    @property
    @abstractmethod
    def observed(self) -> dict[str, Any]:
        """The arguments for an environment whose observations it can take."""

    @property
    @abstractmethod
    def progress(self) -> int:
        """How far it is, in the unit of its recipe's `train.length`."""

    @property
    def has_learnt(self) -> bool:
        """Whether it is past any warm-up, and so worth evaluating."""
        return True

    @abstractmethod
    def choose(self, observation: np.ndarray, rng: np.random.Generator) -> Choice:
        """Acts greedily, from the observation alone."""

    def begin(self, env: Any, resuming: bool) -> None:  # noqa: B027
        """Gets ready to train in `env`."""

    @abstractmethod
    def train_episode(self, env: Any, seed: int, rng: np.random.Generator) -> dict[str, Any]:
        """Plays and learns from one episode, advances `step`, and returns the `reward` among its logs."""

    @abstractmethod
    def get_weights(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def set_weights(self, weights: Arrays, origin: object) -> None:
        """`origin` is for messages."""

    def get_state(self) -> dict[str, np.ndarray]:
        """What a resume needs besides the weights."""
        return {"step": np.array(self.step), "episode": np.array(self.episode)}

    def set_state(self, state: Arrays) -> None:
        self.step, self.episode = int(state["step"]), int(state["episode"])

"""The interface that both kinds of agent provide to training and evaluation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from kasr.io.storage import Arrays
from kasr_plugins.spoken_lake.hearing import Hearing, StateRecognizer

ACTIONS = ("left", "down", "right", "up")


@dataclass(frozen=True)
class Choice:
    """The greedy action, the action `values` [4], and the recognised state if the agent has a recogniser."""

    action: int
    values: np.ndarray
    hearing: Hearing | None = None


def best_action(values: np.ndarray, rng: np.random.Generator) -> int:
    """Breaks ties at random. Otherwise an all-zero Q-table would always walk into the left wall."""
    best = np.flatnonzero(values == values.max())
    return int(best[rng.integers(len(best))])


class Agent(ABC):
    """An agent. `step` and `episode` count the steps and episodes that it has trained on."""

    recognizer: StateRecognizer | None = None
    step = episode = 0

    @property
    @abstractmethod
    def observed(self) -> dict[str, Any]:
        """The keyword arguments for an environment whose observations this agent can take."""

    @property
    @abstractmethod
    def progress(self) -> int:
        """Training progress, in the unit of the recipe's `train.length`."""

    @property
    def has_learnt(self) -> bool:
        """Whether the agent is past any warm-up, and so worth evaluating."""
        return True

    @abstractmethod
    def choose(self, observation: np.ndarray, rng: np.random.Generator) -> Choice:
        """Acts greedily, from the observation alone."""

    def begin(self, env: Any, resuming: bool) -> None:  # noqa: B027
        """Prepares to train in `env`."""

    @abstractmethod
    def train_episode(self, env: Any, seed: int, rng: np.random.Generator) -> dict[str, Any]:
        """Plays and learns from one episode, advances `step`, and returns the `reward` among its logs."""

    @abstractmethod
    def get_weights(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def set_weights(self, weights: Arrays, origin: object) -> None:
        """Loads the weights. `origin` names their source in error messages."""

    def get_state(self) -> dict[str, np.ndarray]:
        """The training state that a resumed run needs besides the weights."""
        return {"step": np.array(self.step), "episode": np.array(self.episode)}

    def set_state(self, state: Arrays) -> None:
        self.step, self.episode = int(state["step"]), int(state["episode"])

"""What a task plugin provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from kasr.contracts import Features, Model, Stage, Tensor
from kasr.inference import Runner
from kasr.nn.front_end import Hook


class Task(ABC):
    @abstractmethod
    def build(self, model: Model, features: Features, classes: int) -> Any:
        """The whole network, as a built `keras.Model` with `front_end`, `parameters` and `signatures()`."""

    @abstractmethod
    def losses(
        self, network: Any, batch: Mapping[str, Tensor], start: Stage, hook: Hook
    ) -> dict[str, tuple[Tensor, Tensor]]:
        """Named (sum, count) pairs for one replica's batch, whose inputs are at the stage `start`.

        Training minimises the total of sum / count, each taken over all replicas.
        """

    @abstractmethod
    def runner(self, network: Any) -> Runner:
        """Runs the network as it stands at each call."""

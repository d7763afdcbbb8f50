"""What kasr's callbacks add to Keras's: an order, evaluations as events, and state that survives a resume."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

import keras
import numpy as np

from kasr.errors import UsageError, suggest
from kasr.io.storage import Arrays
from kasr.scoring import Scores
from kasr.scoring.scores import HIGHER_IS_BETTER

METRICS = ("wer", "cer", "loss", *HIGHER_IS_BETTER)


class Order(IntEnum):
    """When a callback runs among the others, on every event."""

    LOG = 1
    EVALUATE = 2
    KEEP = 3  # before anything can swap the evaluated weights for others
    DECIDE = 4
    SAVE = 5  # after all state has changed
    COMPLETE = 6  # adds to the saved models, before they are exported or described
    FINISH = 7


@dataclass(frozen=True)
class Evaluation:
    """`dev` pools the dev sets. `scheduled` is false for the extra pass at the very end of a run."""

    step: int
    epoch: float
    dev: Scores
    report: Mapping[str, Scores]
    scheduled: bool = True

    def value(self, metric: str) -> float:
        """A metric on the dev sets, negated if need be so that lower is better."""
        return cost(metric, getattr(self.dev, metric))

    @property
    def sets(self) -> dict[str, Scores]:
        return {**self.dev.sets, **self.report}

    def logs(self) -> dict[str, float]:
        return {f"val_{metric}": math.inf if value is None else value for metric, value in self.dev.metrics().items()}


class Callback(keras.callbacks.Callback):
    """A Keras callback with a few more hooks. It works with the model that `kasr.build` makes."""

    order: ClassVar[Order] = Order.DECIDE
    needs_evaluation: ClassVar[bool] = False
    #: Among several workers, whether the chief alone runs it. The others follow what it does to the model.
    chief_only: ClassVar[bool] = True
    #: The metric that it acts on, if any. `auto` becomes the task's default metric when `fit` begins.
    monitor: str = ""
    #: All of kasr's callbacks in the current `fit`, in order.
    peers: Sequence["Callback"] = ()
    #: The other callbacks in that `fit`.
    keras_peers: Sequence[Any] = ()

    def set_model(self, model: Any) -> None:
        if not hasattr(model, "inference_model"):
            raise UsageError(f"{type(self).__name__} needs the model that kasr.build(recipe).model gives.")
        super().set_model(model)
        #: The model, to read its step counters only. On JAX, each use of `self.model` fetches all the weights first.
        self.counters = model

    def before_fit(self) -> None:
        """Runs before Keras reads any data, so the model's step may still be changed."""
        if self.needs_evaluation and not any(peer.order == Order.EVALUATE for peer in self.peers):
            raise UsageError(f"{type(self).__name__} acts on dev scores. Add kasr.callbacks.Evaluate().")
        model = self.model.inference_model
        if self.monitor == "auto":
            self.monitor = model.monitor(self.model.dev_sets())
        if self.monitor and self.monitor not in model.metrics:
            raise UsageError(f"monitor: this model has no {self.monitor}. {suggest(self.monitor, model.metrics)}")

    @property
    def evaluator(self) -> Any:
        """The `Evaluate` among its peers."""
        return next(peer for peer in self.peers if peer.order == Order.EVALUATE)

    def after_fit(self) -> None:
        """Runs after `fit`, whether that finished or failed."""

    def on_evaluation(self, evaluation: Evaluation) -> None:
        """Runs whenever `Evaluate` has scored the model."""

    def get_state(self) -> dict[str, np.ndarray]:
        """What `Checkpoint` saves, to give back to `set_state` when the run resumes."""
        return {}

    def set_state(self, state: Arrays) -> None:
        """Restores the state that `get_state` returned."""


def cost(metric: str, value: float | None) -> float:
    return math.inf if value is None else -value if metric in HIGHER_IS_BETTER else value


def checked_metric(monitor: str) -> str:
    """`wer` for `wer` or, as Keras would call it, `val_wer`."""
    metric = monitor.removeprefix("val_")
    if metric not in (*METRICS, "auto"):
        raise UsageError(f"monitor: there is no metric '{monitor}'. {suggest(metric, METRICS)}")
    return metric


def section(arrays: Arrays, name: str) -> dict[str, np.ndarray]:
    """The arrays stored under `name/`, without that prefix."""
    return {key.removeprefix(f"{name}/"): array for key, array in arrays.items() if key.startswith(f"{name}/")}

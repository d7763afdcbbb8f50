"""The callbacks that lower the learning rate or stop training: on a plateau, or on a signal."""

import math
import os
import signal
import threading
from typing import Any

import numpy as np

from kasr.callbacks.base import Callback, Evaluation, checked_metric, section
from kasr.errors import UsageError
from kasr.io import console
from kasr.io.storage import Arrays
from kasr.nn import get_weights


class _Patience(Callback):
    """Counts the evaluations since one beat the best by more than `min_gain`."""

    needs_evaluation = True

    def __init__(self, monitor: str, patience: int, min_gain: float) -> None:
        super().__init__()
        if patience < 1 or min_gain < 0:
            raise UsageError(f"Expected patience >= 1 and min_gain >= 0, found {patience} and {min_gain}.")
        self.monitor, self.patience, self.min_gain = checked_metric(monitor), patience, min_gain
        self.best, self.stale = math.inf, 0

    def on_evaluation(self, evaluation: Evaluation) -> None:
        # The extra pass at a run's end must not count, or a lengthened run would differ from a long one.
        if not evaluation.scheduled:
            return
        if (value := evaluation.value(self.monitor)) < self.best - self.min_gain:
            self.best, self.stale = value, 0
        else:
            self.stale += 1
            if self.stale >= self.patience:
                self._on_plateau()

    def _on_plateau(self) -> None:
        raise NotImplementedError

    def get_state(self) -> dict[str, np.ndarray]:
        return {"best": np.array(self.best), "stale": np.array(self.stale), "dev": np.bytes_(self.evaluator.dev_digest)}  # type: ignore[dict-item]

    def set_state(self, state: Arrays) -> None:
        if self._same_dev(state):
            self.best, self.stale = float(state["best"]), int(state["stale"])

    def _same_dev(self, state: Arrays) -> bool:
        """Whether the dev data is unchanged. A best score from other rows is not comparable."""
        return "dev" not in state or state["dev"].item().decode() == self.evaluator.dev_digest


class ReduceLROnPlateau(_Patience):
    """On a plateau, multiplies the scheduled learning rate by `factor`, down to `min_factor` of it in all.

    With `reload_best`, the weights of the best evaluation so far are put back first.
    """

    def __init__(
        self,
        monitor: str = "auto",
        patience: int = 3,
        factor: float = 0.5,
        min_gain: float = 0.0,
        min_factor: float = 0.001,
        reload_best: bool = False,
    ) -> None:
        super().__init__(monitor, patience, min_gain)
        if not 0 < factor < 1:
            raise UsageError(f"Expected a factor between 0 and 1, found {factor}.")
        self.factor, self.min_factor, self.reload_best = factor, min_factor, reload_best
        self._lowest = math.inf
        self._weights: Arrays = {}

    def on_evaluation(self, evaluation: Evaluation) -> None:
        if self.reload_best and evaluation.scheduled and evaluation.value(self.monitor) <= self._lowest:
            self._lowest, self._weights = evaluation.value(self.monitor), get_weights(self.model.network)
        super().on_evaluation(evaluation)

    def _on_plateau(self) -> None:
        self.stale = 0
        updater = self.model.updater
        lowered = float(np.float32(max(updater.rate_factor * self.factor, self.min_factor)))  # as a checkpoint has it
        if lowered < updater.rate_factor:
            updater.rate_factor = lowered
            if self._weights:
                self.model.replace_weights(self._weights)
            reloaded = "reloaded the best weights and " if self._weights else ""
            action = f"{reloaded}cut the learning rate to {lowered:.3g} of the schedule's"
            console.say(f"No gain in dev {self.monitor}: {action}.")

    def get_state(self) -> dict[str, np.ndarray]:
        weights = {f"weights/{name}": array for name, array in self._weights.items()}
        return super().get_state() | weights | {"lowest": np.array(self._lowest)}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        if self._same_dev(state):
            self._lowest, self._weights = float(state["lowest"]), section(state, "weights")


class EarlyStopping(_Patience):
    """Ends the run on a plateau. Lengthening a run that ended this way gives it its full patience again."""

    def __init__(self, monitor: str = "auto", patience: int = 10, min_gain: float = 0.0) -> None:
        super().__init__(monitor, patience, min_gain)

    def _on_plateau(self) -> None:
        self.model.stop_training = self.model.stopped_early = True
        console.say(f"No gain in dev {self.monitor} for {self.stale} evaluations: stopping early.")

    def get_state(self) -> dict[str, np.ndarray]:
        return super().get_state() | {"last_step": np.array(self.model.last_step)}

    def set_state(self, state: Arrays) -> None:
        super().set_state(state)
        if self.stale >= self.patience:
            if self.model.last_step > state["last_step"]:
                self.stale = 0
            else:
                self.model.stopped_early = True


class StopOnSignal(Callback):
    """Stops `fit` after the current step and sets `model.interrupted`. A second signal acts as usual."""

    chief_only = False

    def __init__(self) -> None:
        super().__init__()
        self._previous: dict[int, Any] = {}
        self._signalled = False

    def on_train_begin(self, logs: Any = None) -> None:
        self._signalled = False
        if threading.current_thread() is threading.main_thread():
            self._previous = {each: signal.signal(each, self._on_signal) for each in (signal.SIGINT, signal.SIGTERM)}

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._signalled:
            self.model.stop_training = self.model.interrupted = True

    def on_train_end(self, logs: Any = None) -> None:
        self.after_fit()

    def after_fit(self) -> None:
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _on_signal(self, number: int, frame: Any) -> None:
        self._signalled = True
        self.after_fit()
        # Buffered streams and logging must not be re-entered from a signal handler.
        os.write(2, b"\nSaving after this step. Press Ctrl-C again to quit without saving.\n")

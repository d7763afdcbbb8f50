"""The `keras.Model` that is fitted: a network, its data's place in the run, and its updates."""

import contextlib
import itertools
import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from kasr.callbacks.base import Callback
from kasr.contracts import Tensor
from kasr.data import Dataset
from kasr.data.batching import Batches
from kasr.errors import UsageError
from kasr.inference import InferenceModel
from kasr.io import console
from kasr.io.storage import Arrays
from kasr.nn import backend, get_weights, set_weights
from kasr.training.devices import Devices, loading
from kasr.training.step import Schedule, make_schedule
from kasr.training.updater import LATEST, Rejections, Updater
from kasr.training.workers import Workers


class TrainingModel(keras.Model):
    """Made by `kasr.build`. `step` counts updates over the whole run, and `fit` resumes from it."""

    def __init__(self, devices: Devices, workers: Workers, inference_model: InferenceModel, loader: Batches) -> None:
        super().__init__(name="training", autocast=False)
        self.devices, self.workers, self._weights_replaced, self._opening_data = devices, workers, False, False
        self.inference_model, self.network, self.loader = inference_model, inference_model.network, loader
        self.step = self.previous_step = 0
        self.steps_per_epoch, self.last_step = loader.plan.steps_per_epoch, loader.total_steps
        self.stopped_early = self.interrupted = False
        self.built = True
        self._rejections, self._epoch = Rejections(), _EpochLogs()
        self._warned_of: set[str] = set()
        self._failure: BaseException | None = None

    @property
    def distribute_strategy(self) -> Any:
        """TensorFlow's strategy. It is hidden while Keras opens the data, since the loader shards the batches."""
        return super().distribute_strategy if self._opening_data else self.devices.strategy  # type: ignore[attr-defined]

    def call(self, batch: dict[str, Tensor], training: bool = False) -> Any:
        """The task's named (sum, count) losses."""
        if self._opening_data:  # Keras tries to build uncalled layers on the dummy array that `fit` passes.
            return batch
        return self.network.batch_losses(batch, self.loader)

    def compile(self, optimizer: Any, schedule: Schedule | None = None) -> None:
        """Takes a new optimiser, whose learning rate the schedule multiplies. The default schedule is the recipe's."""
        options, plan = self.loader.recipe.train, self.loader.plan
        schedule = schedule or make_schedule(options, self.loader.total_steps, plan.steps_per_epoch)
        self.updater = Updater(self.devices, self.network, self.loader, keras.optimizers.get(optimizer), schedule)
        self.updater.step = self.step
        super().compile(
            self.updater.optimizer,
            steps_per_execution=options.steps_per_execution,
            jit_compile=False,
            auto_scale_loss=False,
        )

    def fit(self, x: Any, *, epochs: int, steps_per_epoch: int, callbacks: Any = None, **kwargs: Any) -> Any:
        """Trains until `epochs` epochs of the run are done. kasr's callbacks run first, in a fixed order."""
        if x is not self.loader:
            raise UsageError("This model trains on its recipe's data. Call fit(**job.fit_args).")
        if kwargs.get("validation_data") is not None:
            raise UsageError("Use the callback kasr.callbacks.Evaluate in place of validation_data.")
        require_usable(callbacks or ())
        given = [each for each in callbacks or () if self.workers.is_chief or not getattr(each, "chief_only", False)]
        ours = sorted((each for each in given if isinstance(each, Callback)), key=lambda each: each.order)
        others = [each for each in given if each not in ours]
        self.steps_per_epoch = steps_per_epoch
        self.last_step = min(epochs * steps_per_epoch, self.loader.recipe.train.max_steps or sys.maxsize)
        self.stopped_early = self.interrupted = False
        for callback in ours:
            callback.set_model(self)
            callback.peers, callback.keras_peers = ours, others
        for callback in ours:
            callback.before_fit()
        if self.workers.many:
            self.updater.set_state(self.workers.from_chief(self.updater.get_state()))
            self.step, self._weights_replaced = self.updater.step, True
            self._follow_chief()
        self.previous_step = self.step

        done = self.stopped_early or self.step >= self.last_step
        first, last = self._boundary_callbacks()
        follow = keras.callbacks.LambdaCallback(on_train_batch_end=self._follow_chief, on_epoch_end=self._follow_chief)
        following = [follow] if self.workers.many else []
        try:
            with contextlib.nullcontext() if done else self._loading():
                self._opening_data = True  # until `make_train_function`, which Keras calls next
                # This dummy array only counts steps. kasr loads the data, since Keras cannot resume inside an epoch.
                return super().fit(
                    np.zeros(steps_per_epoch, np.float32),
                    batch_size=1,
                    epochs=epochs,
                    callbacks=[first, *ours, *others, *following, last],
                    **{"shuffle": False, "initial_epoch": epochs if done else self.step // steps_per_epoch} | kwargs,
                )
        finally:
            self._opening_data = False
            for callback in ours:
                callback.after_fit()

    def dev_sets(self) -> Sequence[Dataset]:
        return self.inference_model.training_sets["dev"]

    def replace_weights(self, arrays: Arrays) -> None:
        """Sets the network's weights by name. If the chief's callbacks call it, every worker gets them."""
        set_weights(self.network, arrays)
        self._weights_replaced = True

    def passed(self, interval: int | None) -> bool:
        """Whether the latest execution reached a multiple of `interval` steps."""
        return bool(interval and self.step // interval > self.previous_step // interval)

    def last_gradients(self) -> dict[str, np.ndarray]:
        """The latest update's gradients before clipping, by weight name."""
        return self.updater.last_gradients()

    def reset_metrics(self) -> None:
        self._epoch = _EpochLogs()

    def get_metrics_result(self) -> dict[str, float]:
        return self._epoch.result()

    def make_train_function(self, force: bool = False) -> None:
        self._opening_data = False
        if backend.NAME == "tensorflow":
            self.train_function: Any = lambda _: self._execute()
            return
        groups = [self.trainable_variables, self.non_trainable_variables, self.optimizer.variables]
        keys = [[id(variable) for variable in group] for group in (*groups, self.metrics_variables)]
        device_step: Any = self.updater.device_step

        def with_state(state: Sequence[list[Tensor]], _: Any) -> tuple[dict[str, float], Any]:
            device_step.values = dict(zip(itertools.chain(*keys), itertools.chain(*state), strict=True))
            try:
                logs = self._execute()
            except BaseException as error:  # It is raised once Keras has the weights back.
                logs, self._failure = {}, error
            return logs, tuple([device_step.values[key] for key in group] for group in keys)

        self.train_function = with_state

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        self._memory_checked = not self.devices.accelerated
        with loading(self.updater.device_step, range(self.step, self.last_step), self.devices) as self._batches:
            yield

    def _follow_chief(self, *_: Any, **__: Any) -> None:
        """Stops if any worker does, and takes over what the chief's callbacks have changed."""
        flags = ("stop_training", "interrupted", "stopped_early", "_weights_replaced")
        values = [getattr(self, name, False) for name in flags]
        rows = self.workers.gather(*values, self.updater.rate_factor, float(self.optimizer.learning_rate))
        for name, column in zip(flags, rows.T, strict=False):
            setattr(self, name, bool(column.any()))
        self.updater.rate_factor = float(rows[0, -2])
        self.optimizer.learning_rate.assign(np.float32(rows[0, -1]))
        if self._weights_replaced:
            set_weights(self.network, self.workers.from_chief(get_weights(self.network)))
            self._weights_replaced = False

    def _execute(self) -> dict[str, float]:
        place, most = self.step % self.steps_per_epoch, self.steps_per_execution
        count = min(most - place % most, self.steps_per_epoch - place, self.last_step - self.step)
        began = time.perf_counter()
        with self.devices.explaining_errors():
            if not self._memory_checked:
                self._memory_checked = True
                self.updater.check_memory()
            sums = self.updater.run(self._batches, count)
        steps = range(self.step, self.step + count)
        self.previous_step, self.step = steps.start, steps.stop
        sums |= {"step_seconds": time.perf_counter() - began, "skipped": self._warn_of_skipped(steps)}
        self._epoch.add(sums)
        logs = _with_losses(sums)
        self._rejections.check(self.updater, steps, logs)
        return logs

    def _warn_of_skipped(self, steps: range) -> int:
        skipped = [each for step in steps for each in self.loader.take_skipped(step)]
        for record in skipped:
            if record.id not in self._warned_of:
                self._warned_of.add(record.id)
                message = f"{record.id} is skipped whenever augmentation leaves it too short for its text."
                console.warn(str(record.problem(message)))
        return len(skipped)

    def _boundary_callbacks(self) -> tuple[Any, Any]:
        """Keras's epochs are all one length, but a run may start or end inside one.

        The only way out of an epoch is `stop_training`, so the callback that runs last sets it at the
        boundary, and the one that runs first clears it again if training is to continue.
        """
        cut_short = False

        def raise_failure(*_: Any, **__: Any) -> None:
            failure, self._failure = self._failure, None
            if failure:
                raise failure

        def end_batch(*_: Any, **__: Any) -> None:
            nonlocal cut_short
            if self.step >= self.last_step:
                self.stop_training = True
            elif self.step % self.steps_per_epoch == 0 and not self.stop_training:
                self.stop_training = cut_short = True

        def end_epoch(*_: Any, **__: Any) -> None:
            nonlocal cut_short
            if cut_short:
                self.stop_training = cut_short = False

        callback = keras.callbacks.LambdaCallback
        first = callback(on_train_batch_end=raise_failure, on_epoch_end=end_epoch)
        return first, callback(on_train_batch_end=end_batch)


def require_usable(callbacks: Sequence[Any]) -> None:
    if any(isinstance(each, keras.callbacks.BackupAndRestore) for each in callbacks):
        raise UsageError(
            "BackupAndRestore would not restore the step, the schedule or the place in the data. "
            "Use kasr.callbacks.Checkpoint(folder), which resumes exactly."
        )


class _EpochLogs:
    """An epoch's mean losses and its sums, with the latest norms and learning rate."""

    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()
        self._latest: dict[str, float] = {}

    def add(self, logs: dict[str, float]) -> None:
        finite = all(math.isfinite(value) for name, value in logs.items() if name.startswith("sum/"))
        self._sums.update({name: 0 if "/" in name and not finite else value for name, value in logs.items()})
        self._latest = {name: logs[name] for name in LATEST}

    def result(self) -> dict[str, float]:
        return _with_losses(dict(self._sums) | self._latest)


def _with_losses(sums: dict[str, float]) -> dict[str, float]:
    """The logs with `loss`, and its terms if there are several, in place of their sums and counts."""
    names = [name.removeprefix("sum/") for name in sums if name.startswith("sum/")]
    means = {name: sums[f"sum/{name}"] / count for name in names if (count := sums[f"count/{name}"])}
    terms = {f"loss_{name}": means.get(name, math.nan) for name in names} if len(names) > 1 else {}
    others = {name: value for name, value in sums.items() if "/" not in name}
    return {"loss": sum(means.values()) if means else math.nan} | terms | others

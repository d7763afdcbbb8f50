"""The `keras.Model` that is fitted: a network, its data's place in the run, and its updates."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kasr import console
from kasr.callbacks.base import Callback
from kasr.contracts import Tensor
from kasr.data.batching import Batches
from kasr.data.records import Dataset
from kasr.errors import KasrError, UsageError, some_of
from kasr.inference import Loaded
from kasr.nn import collector
from kasr.nn.step import step_scope
from kasr.nn.weights import get_weights, named_weights, set_weights
from kasr.storage import Arrays
from kasr.tasks import task_of
from kasr.training.graph import StepGraph
from kasr.training.optimizers import Schedule, make_schedule
from kasr.training.pipeline import Pipeline
from kasr.training.updater import Updater, sizes
from kasr.training.workers import Workers

MAX_REJECTED_IN_A_ROW = 20


class TrainingModel(keras.Model):
    """Made by `kasr.build`. `step` counts updates over the whole run, and `fit` goes on from it."""

    def __init__(self, workers: Workers, recognizer: Loaded, loader: Batches, dev_sets: Sequence[Dataset]) -> None:
        super().__init__(name="training", autocast=False)
        self.workers, self._opening_data, self._weights_replaced = workers, False, False
        self.recognizer, self.network, self.loader = recognizer, recognizer.network, loader
        self.dev_sets = lambda: dev_sets  # Keras would wrap and walk a list that it is given.
        self.pipeline = Pipeline(loader, workers.strategy.num_replicas_in_sync, workers.replicas, lambda: self.step)
        self.step = self.previous_step = 0
        self.steps_per_epoch, self.last_step = loader.plan.steps_per_epoch, loader.total_steps
        self.stopped_early = self.interrupted = False
        self.built = True
        self._rejected_in_a_row = 0
        self._named: set[str] = set()

    @property
    def distribute_strategy(self) -> Any:
        # The pipeline has split its batches among the replicas already; Keras must not split them again.
        return tf.distribute.get_strategy() if self._opening_data else self.workers.strategy

    def call(self, batch: dict[str, Tensor], training: bool = False) -> Any:
        """The task's named (sum, count) losses."""
        return task_of(self.recognizer.bundle.task).losses(self.network, batch, self.loader)

    def compile(self, optimizer: Any, schedule: Schedule | None = None) -> None:
        """Takes a new optimiser, whose rate is the peak rate. The default schedule is the recipe's."""
        options = self.loader.recipe.train
        super().compile(optimizer, steps_per_execution=options.steps_per_execution, jit_compile=False)
        self.updater = Updater(
            self.distribute_strategy,
            self.network.trainable_weights,
            self.optimizer,
            schedule or make_schedule(options, self.loader.total_steps, self.loader.plan.steps_per_epoch),
            options.clip_norm,
            max_norm=options.max_gradient_norm,
            scale_loss=options.precision == "mixed_float16",
        )
        self.updater.step.assign(self.step)

    def fit(self, x: Any, *, epochs: int, steps_per_epoch: int, callbacks: Any = None, **kwargs: Any) -> Any:
        """Trains until `epochs` epochs of the run are done. kasr's callbacks run first, in a fixed order."""
        if kwargs.get("validation_data") is not None:
            raise UsageError("Use the callback kasr.callbacks.Evaluate in place of validation_data.")
        given = [each for each in callbacks or () if self.workers.is_chief or not getattr(each, "chief_only", False)]
        ours = sorted((each for each in given if isinstance(each, Callback)), key=lambda each: each.order)
        self.steps_per_epoch = steps_per_epoch
        self.last_step = min(epochs * steps_per_epoch, self.loader.recipe.train.max_steps or sys.maxsize)
        self.stopped_early = self.interrupted = False
        for callback in ours:
            callback.set_model(self)
            callback.peers = ours
        for callback in ours:
            callback.before_fit()
        if self.workers.many:
            self.updater.set_state(self.workers.from_chief(self.updater.get_state()))
            self.step, self._weights_replaced = int(self.updater.step), True
            self._follow_chief()
        self.previous_step = self.step

        done = self.stopped_early or self.step >= self.last_step
        first, last = _boundary_callbacks(self)
        follow = keras.callbacks.LambdaCallback(on_train_batch_end=self._follow_chief, on_epoch_end=self._follow_chief)
        others = [each for each in given if each not in ours] + [follow] * self.workers.many
        self._opening_data = True  # until `make_train_function`, which Keras calls next
        try:
            if not done:
                self.loader.prepare()
            return super().fit(
                x,
                epochs=epochs,
                steps_per_epoch=steps_per_epoch,
                callbacks=[first, *ours, *others, last],
                **{"shuffle": False, "initial_epoch": epochs if done else self.step // steps_per_epoch} | kwargs,
            )
        finally:
            self._opening_data = False
            self.pipeline.close()
            for callback in ours:
                callback.after_fit()

    def replace_weights(self, arrays: Arrays) -> None:
        """Sets the network's weights by name. From the chief's callbacks, it reaches every worker."""
        set_weights(self.network, arrays)
        self._weights_replaced = True

    def passed(self, interval: int | None) -> bool:
        """Whether the latest execution reached a multiple of `interval` steps."""
        return bool(interval and self.step // interval > self.previous_step // interval)

    def last_gradients(self) -> dict[str, np.ndarray]:
        """The latest update's gradients before clipping, by weight name."""
        names = {id(weight): name for name, weight in named_weights(self.network).items()}
        variables = self.updater.variables
        parts = np.split(self._gradient.numpy(), np.cumsum(sizes(variables))[:-1])
        return {names[id(each)]: part.reshape(each.shape) for each, part in zip(variables, parts, strict=True)}

    def make_train_function(self, force: bool = False) -> None:
        self._opening_data = False
        if force or self.train_function is None:
            graph = StepGraph(self.distribute_strategy, self.recognizer, self.loader, self.updater)
            run = tf.function(graph.run, autograph=False)
            self.train_function: Any = lambda iterator: self._execute(run, iterator)

    def _follow_chief(self, *_: Any, **__: Any) -> None:
        """Stops if any worker does, and takes over what the chief's callbacks have changed."""
        flags, rates = ("stop_training", "interrupted", "stopped_early", "_weights_replaced"), self.updater.rates
        rows = self.workers.gather(*(getattr(self, name, False) for name in flags), *map(float, rates))
        for name, column in zip(flags, rows.T, strict=False):
            setattr(self, name, bool(column.any()))
        for variable, value in zip(rates, rows[0, len(flags) :], strict=True):
            variable.assign(np.float32(value))
        if self._weights_replaced:
            set_weights(self.network, self.workers.from_chief(get_weights(self.network)))
            self._weights_replaced = False

    def _execute(self, run: Callable[..., dict[str, Tensor]], iterator: Any) -> dict[str, float]:
        place, most = self.step % self.steps_per_epoch, self.steps_per_execution
        count = min(most - place % most, self.steps_per_epoch - place, self.last_step - self.step)
        began, self.pipeline.iterator = time.perf_counter(), iterator
        try:
            with collector.paused(), self.workers.watching():
                outputs = run(iterator, tf.constant(count) if most > 1 else None)
        except tf.errors.ResourceExhaustedError as error:
            raise KasrError(
                "Out of memory. Lower train.batch_seconds, batch_size or batch_tokens (train.accumulate makes up for "
                "it), or data.max_seconds."
            ) from error
        except (tf.errors.OpError, KasrError):
            if self.pipeline.error:
                raise self.pipeline.error from None
            raise
        self._gradient = outputs.pop("gradient")
        logs = {name: float(value) for name, value in outputs.items()}
        self.previous_step, self.step = self.step, self.step + count

        names = [name.removeprefix("sum/") for name in logs if name.startswith("sum/")]
        pairs = {name: (logs.pop(f"sum/{name}"), logs.pop(f"count/{name}")) for name in names}
        losses = {f"loss_{name}": total / count for name, (total, count) in pairs.items() if count}
        logs = {"loss": sum(losses.values()) if losses else math.nan} | (losses if len(names) > 1 else {}) | logs
        logs["step_seconds"] = time.perf_counter() - began
        logs["skipped"] = self._name_skipped()
        self._check_rejected(logs, count)
        return logs

    def _name_skipped(self) -> int:
        skipped = [each for step in range(self.previous_step, self.step) for each in self.loader.take_skipped(step)]
        for record in skipped:
            if record.id not in self._named:
                self._named.add(record.id)
                message = f"{record.id} is skipped whenever augmentation leaves it too short for its text."
                console.warn(str(record.problem(message)))
        return len(skipped)

    def _check_rejected(self, logs: dict[str, float], count: int) -> None:
        if not logs["utterances"]:
            return
        self._rejected_in_a_row = self._rejected_in_a_row + count if logs["rejected"] == count else 0
        finding_loss_scale = self.loader.recipe.train.precision == "mixed_float16" and math.isfinite(logs["loss"])
        guard = self.loader.recipe.train.max_gradient_norm
        fault = (
            f"over train.max_gradient_norm ({guard:g})"
            if guard and guard < logs["gradient_norm"] < math.inf
            else "not finite"
        )
        if logs["rejected"] and not finding_loss_scale:
            console.warn(f"Step {self.step} was {fault} and changed nothing. {self._blame(fault != 'not finite')}")
        if self._rejected_in_a_row >= MAX_REJECTED_IN_A_ROW:
            raise KasrError(
                f"{self._rejected_in_a_row} steps in a row were {fault}. "
                "Lower train.learning_rate, or set train.precision=float32."
            )

    def _blame(self, too_large: bool) -> str:
        """Runs each clip of the latest steps alone, and names those that are not finite, or else the largest."""
        norms: list[tuple[float, str]] = []
        variables = [variable.value for variable in self.updater.variables]
        for step in range(self.previous_step, self.step):
            for part, indices in enumerate(self.loader.plan.step(step)):
                for place, index in enumerate(indices):
                    batch = self.loader.load(step, part, place, len(indices))
                    with tf.GradientTape() as tape, step_scope(None):
                        losses = self.call({name: tf.constant(array) for name, array in batch.items()})
                        loss = tf.add_n([total / tf.maximum(count, 1.0) for total, count in losses.values()])
                    norm = float(tf.linalg.global_norm(tape.gradient(loss, variables)) + 0 * loss)
                    norms.append((norm if math.isfinite(norm) else math.inf, self.loader.examples[index].record.id))
            self.loader.take_skipped(step)
        if too_large:
            return f"Its clip with the largest gradient: {max(norms)[1]}."
        if not (faulty := [name for norm, name in norms if norm == math.inf]):
            return f"No clip fails alone. Its clips: {some_of((name for _, name in norms), 20)}."
        return (
            f"{'All its clips fail' if len(faulty) == len(norms) > 1 else 'The clips at fault'}: {some_of(faulty, 20)}."
        )


def _boundary_callbacks(model: TrainingModel) -> tuple[Any, Any]:
    """Keras's epochs are all one length, but a run may start or end inside one.

    The only way out of an epoch is `stop_training`, so the callback that runs last sets it at the
    boundary, and the one that runs first clears it again if training is to go on.
    """
    cut_short = False

    def end_batch(*_: Any, **__: Any) -> None:
        nonlocal cut_short
        if model.step >= model.last_step:
            model.stop_training = True
        elif model.step % model.steps_per_epoch == 0 and not model.stop_training:
            model.stop_training = cut_short = True

    def end_epoch(*_: Any, **__: Any) -> None:
        nonlocal cut_short
        if cut_short:
            model.stop_training = cut_short = False

    callback = keras.callbacks.LambdaCallback
    return callback(on_epoch_end=end_epoch), callback(on_train_batch_end=end_batch)

"""Scores the model during training."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from kasr.callbacks.base import Callback, Evaluation, Order
from kasr.data import Dataset, digest_of
from kasr.data.clips import records_in, rows_of
from kasr.data.splits import read_sets, require_no_problems
from kasr.scoring import Scores


def _datasets(data: Any, role: str) -> Sequence[Dataset]:
    """A job passes sets that it has read already."""
    is_read = isinstance(data, list) and all(isinstance(each, Dataset) for each in data)
    return require_no_problems(data if is_read else read_sets(data, role))


class Evaluate(Callback):
    """Measures the task's scores every `every_steps` steps or else `every_epochs` epochs, and at the end.

    `dev` (by default the recipe's) steers the other callbacks; `report` is only logged. `first` adds a
    pass before step 1. The scores also reach Keras's own callbacks, as `val_loss`, `val_wer` and so on.
    """

    order = Order.EVALUATE

    def __init__(
        self,
        dev: Any = (),
        report: Any = (),
        every_steps: int | None = None,
        every_epochs: int = 1,
        first: bool = False,
    ) -> None:
        super().__init__()
        self._dev, self._report = _datasets(dev, "dev"), _datasets(report, "test")
        self._every_steps, self._every_epochs, self._first = every_steps, every_epochs, first
        self.latest: Evaluation | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        if self._first and self.model.step == 0:
            self._evaluate(scheduled=True)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        model = self.counters
        scheduled = model.passed(self._every_steps or self._every_epochs * model.steps_per_epoch)
        if scheduled or model.step >= model.last_step:
            logs.update(self._evaluate(scheduled).logs())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.latest and self.latest.step > epoch * self.model.steps_per_epoch:
            logs.update(self.latest.logs())
            return
        # CSVLogger fixes its columns at the first epoch. NaN scores in the logs would mislead the other callbacks.
        for logger in self.keras_peers:
            if isinstance(logger, keras.callbacks.CSVLogger) and logger.keys is None:
                logger.keys = sorted({*logs, *(f"val_{each}" for each in self.counters.inference_model.metrics)})

    def dev_sets(self) -> Sequence[Dataset]:
        return self._dev or self.model.dev_sets()

    @functools.cached_property
    def dev_digest(self) -> str:
        """A digest of the dev rows. Scores are comparable only while it stays the same."""
        rows = rows_of(records_in(self.dev_sets()), self.model.inference_model.text.normalize)
        return f"{digest_of(np.sort(rows).tobytes()):016x}"

    def score_dev(self) -> Scores:
        """Scores the current weights on the dev data, without notifying the other callbacks."""
        return self.model.inference_model.greedy().evaluate(self.dev_sets())

    def _evaluate(self, scheduled: bool) -> Evaluation:
        model = self.model
        dev, report = self.score_dev(), model.inference_model.greedy().evaluate(self._report).sets
        self.latest = Evaluation(model.step, model.step / model.steps_per_epoch, dev, report, scheduled)
        for peer in self.peers:
            peer.on_evaluation(self.latest)
        return self.latest

"""Checkpoints. Each is a model folder; those to resume from also hold the state of training."""

import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kasr import console, storage
from kasr.bundle import WEIGHTS, Bundle
from kasr.callbacks.base import METRICS, Callback, Evaluation, Order, checked_metric, section
from kasr.errors import KasrError, UsageError
from kasr.inference.recognizer import Recognizer, load_tokenizer
from kasr.nn.weights import get_weights, set_weights
from kasr.runs import checkpoints
from kasr.tasks.model_folder import save_model, write_model

STATE = "training.h5"
_RATES = ("rate_factor", "optimizer/learning_rate")


def _place(run: Path, kind: str, step: int) -> Path:
    return run / "checkpoints" / f"{kind}-{step:09d}"


def _at_least_one(keep: int) -> int:
    if keep < 1:
        raise UsageError(f"Expected keep to be at least 1, found {keep}.")
    return keep


def _save_average(run: Path, model: Recognizer, folders: Sequence[Path]) -> None:
    totals: dict[str, Any] = {}
    for folder in folders:
        for name, array in storage.read_arrays(folder / WEIGHTS).items():
            totals[name] = totals.get(name, 0.0) + array.astype(np.float64)
    weights = {name: (total / len(folders)).astype(np.float32) for name, total in totals.items()}
    steps = sorted(Bundle.read(folder).training["step"] for folder in folders)
    save_model(run / "average", model, weights, step=steps[-1], averaged_steps=steps)


class Checkpoint(Callback):
    """Saves to `folder/checkpoints` and `folder/last` at any of the intervals and when `fit` ends.

    `fit` resumes from the newest checkpoint, to the bit. `keep` of them are kept, and with `average`
    their mean goes to `folder/average`. `reset_learning_rate` resumes with the rate as compiled.
    """

    order = Order.SAVE

    def __init__(
        self,
        folder: str | os.PathLike[str],
        every_steps: int | None = 500,
        every_epochs: int | None = None,
        every_minutes: float | None = None,
        keep: int = 2,
        average: bool = False,
        reset_learning_rate: bool = False,
    ) -> None:
        super().__init__()
        self.folder, self._keep, self._average = Path(folder), _at_least_one(keep), average
        self._every_steps, self._every_epochs, self._every_minutes = every_steps, every_epochs, every_minutes
        self._reset_learning_rate = reset_learning_rate
        self._saved_step: int | None = None

    def before_fit(self) -> None:
        self._saved_at = time.monotonic()
        if saved := checkpoints(self.folder):
            if Bundle.read(saved[-1]).training["step"] >= self.model.step:
                self._restore(saved[-1])
            if self._reset_learning_rate:
                self._save()
                console.say("The learning rate is back on its schedule.")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        model = self.model
        minutes = (time.monotonic() - self._saved_at) / 60
        epochs = self._every_epochs and self._every_epochs * model.steps_per_epoch
        if model.passed(self._every_steps) or model.passed(epochs) or minutes >= (self._every_minutes or math.inf):
            self._save()

    def on_train_end(self, logs: Any = None) -> None:
        if self._saved_step != self.model.step:
            self._save()
        if self._average and not self.model.interrupted:
            _save_average(self.folder, self.model.recognizer, checkpoints(self.folder))

    def _named_peers(self) -> dict[str, Callback]:
        seen: Counter[str] = Counter()
        named = {}
        for peer in self.peers:
            kind = type(peer).__name__
            named[f"{kind}_{seen[kind]}"] = peer
            seen[kind] += 1
        return named

    def _save(self) -> None:
        model, weights = self.model, get_weights(self.model.network)
        state = {f"updater/{name}": array for name, array in model.updater.get_state().items()}
        for owner, peer in self._named_peers().items():
            state |= {f"{owner}/{name}": array for name, array in peer.get_state().items()}
        with storage.replacing_folder(_place(self.folder, "step", model.step)) as draft:
            storage.write_arrays(draft / STATE, state)
            write_model(draft, model.recognizer.greedy(), weights, step=model.step)
        save_model(self.folder / "last", model.recognizer, weights, step=model.step)
        for old in checkpoints(self.folder)[: -self._keep]:
            storage.remove_folder(old)
        self._saved_step, self._saved_at = model.step, time.monotonic()

    def _restore(self, folder: Path) -> None:
        model = self.model
        if load_tokenizer(folder, Bundle.read(folder)).tokens != model.recognizer.tokenizer.tokens:
            raise KasrError(f"{folder} belongs to a model with other tokens. Use a new folder.")
        set_weights(model.network, storage.read_arrays(folder / WEIGHTS), folder / WEIGHTS)
        state, fresh = storage.read_arrays(folder / STATE), model.updater.get_state()
        updater = section(state, "updater")
        if updater.keys() != fresh.keys():
            raise KasrError(f"{folder} was trained with another optimiser. Use a new folder.")
        model.updater.set_state(updater | {name: fresh[name] for name in _RATES if self._reset_learning_rate})
        model.step = int(updater["step"])
        for owner, peer in self._named_peers().items():
            if own := section(state, owner):
                peer.set_state(own)
        console.say(f"Resuming from step {model.step:,}.")


class KeepBest(Callback):
    """Keeps the `keep` best models in `folder/checkpoints`, and the very best as `folder/best`.

    Ties go to the lower dev loss. With `average`, their mean goes to `folder/average` at the end.
    The ranking is read from the folders themselves, so no kill can put it out of step with them.
    """

    order = Order.KEEP
    needs_evaluation = True

    def __init__(
        self, folder: str | os.PathLike[str], keep: int = 3, monitor: str = "wer", average: bool = False
    ) -> None:
        super().__init__()
        self.folder, self._keep, self._average = Path(folder), _at_least_one(keep), average
        self.monitor = checked_metric(monitor)

    def on_train_begin(self, logs: Any = None) -> None:
        self._publish()

    def on_evaluation(self, evaluation: Evaluation) -> None:
        scores = {metric: getattr(evaluation.dev, metric) for metric in METRICS}
        training = {"step": evaluation.step, "dev": scores}
        place, ranked = _place(self.folder, "best", evaluation.step), self._ranked()
        # After a resume a step can come round twice; it then has to beat its own earlier self.
        rivals = [place] if place in ranked else ranked[self._keep - 1 :]
        if not rivals or self._rank(training) < self._rank(Bundle.read(rivals[0]).training):
            save_model(place, self.model.recognizer.greedy(), get_weights(self.model.network), **training)
            if self._ranked()[0] == place:
                self._publish()
            for folder in self._ranked()[self._keep :]:
                storage.remove_folder(folder)

    def on_train_end(self, logs: Any = None) -> None:
        if self._average and not self.model.interrupted and (ranked := self._ranked()):
            _save_average(self.folder, self.model.recognizer, ranked)

    def _rank(self, training: dict[str, Any]) -> tuple[float, ...]:
        values = (training["dev"][metric] for metric in (self.monitor, "loss"))
        return (*(math.inf if value is None else value for value in values), -training["step"])

    def _ranked(self) -> list[Path]:
        return sorted(checkpoints(self.folder, "best"), key=lambda path: self._rank(Bundle.read(path).training))

    def _publish(self) -> None:
        for best in self._ranked()[:1]:
            weights = storage.read_arrays(best / WEIGHTS)
            save_model(self.folder / "best", self.model.recognizer, weights, **Bundle.read(best).training)

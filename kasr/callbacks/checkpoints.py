"""Checkpoints. Each is a model folder; those to resume from also hold the state of training."""

import math
import os
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kasr.callbacks.base import Callback, Evaluation, Order, checked_metric, cost, section
from kasr.errors import KasrError, UsageError
from kasr.inference.loading import load_tokenizer
from kasr.inference.model import require_same_probe
from kasr.io import console, storage
from kasr.nn import get_weights, set_weights
from kasr.nn.network import borrowed_weights
from kasr.runs import WEIGHTS, Bundle, checkpoints, integrity
from kasr.scoring import Scores
from kasr.scoring.scores import show
from kasr.tasks.model_folder import save_model, write_model

STATE = "training.h5"
_LR_KEYS = ("rate_factor", "optimizer/learning_rate")


def _place(run: Path, kind: str, step: int) -> Path:
    return run / "checkpoints" / f"{kind}-{step:09d}"


def _at_least_one(keep: int) -> int:
    if keep < 1:
        raise UsageError(f"Expected keep to be at least 1, found {keep}.")
    return keep


def _average(folders: Sequence[Path]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The mean weights, and their `training` section for `kasr.json`."""
    totals: dict[str, Any] = {}
    for folder in folders:
        for name, array in storage.read_arrays(folder / WEIGHTS).items():
            totals[name] = totals.get(name, 0.0) + array.astype(np.float64)
    weights = {name: (total / len(folders)).astype(np.float32) for name, total in totals.items()}
    steps = sorted(Bundle.read(folder).training["step"] for folder in folders)
    return weights, {"step": steps[-1], "averaged_steps": steps}


def _output_is_empty(training: dict[str, Any]) -> bool:
    """Empty output has error rates of exactly 100%, which a model's first real output often exceeds."""
    return training["dev"]["wer"] == training["dev"]["cer"] == 1


class Checkpoint(Callback):
    """Saves to `folder/checkpoints` and `folder/last` at any of the intervals and when `fit` ends.

    `fit` resumes from the newest checkpoint, bit for bit. The newest `keep` are kept, and with `average`
    their mean goes to `folder/average`. `reset_learning_rate` resumes with the compiled learning rate.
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
        self._resumed_step: int | None = None

    def before_fit(self) -> None:
        self._saved_at = time.monotonic()
        for old in self.folder.glob("checkpoints/.*.old"):
            storage.recover_folder(old.with_name(old.stem[1:]))
        newest = integrity.newest_intact(self.folder)
        integrity.set_aside_damaged(self.folder, "step")
        for draft in self.folder.glob("checkpoints/.*-*.*"):  # what a kill left behind
            shutil.rmtree(draft, ignore_errors=True) if draft.is_dir() else draft.unlink()
        if newest:
            if Bundle.read(newest).training["step"] >= self.model.step:
                self._restore(newest)
            if self._reset_learning_rate:
                self._save()
                console.say("The learning rate is back on its schedule.")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        model = self.counters
        minutes = (time.monotonic() - self._saved_at) / 60
        epochs = self._every_epochs and self._every_epochs * model.steps_per_epoch
        if model.passed(self._every_steps) or model.passed(epochs) or minutes >= (self._every_minutes or math.inf):
            self._save()

    def on_train_end(self, logs: Any = None) -> None:
        if self._saved_step != self.model.step:
            self._save()
        if self._average and not self.model.interrupted:
            weights, training = _average(checkpoints(self.folder))
            save_model(self.folder / "average", self.model.inference_model, weights, **training)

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
        try:
            # Replacing the very checkpoint that was resumed from would leave a moment without it.
            if model.step != self._resumed_step or self._reset_learning_rate:
                with storage.replacing_folder(_place(self.folder, "step", model.step)) as draft:
                    storage.write_arrays(draft / STATE, state)
                    write_model(draft, model.inference_model.greedy(), weights, step=model.step)
                    integrity.seal(draft)
            save_model(self.folder / "last", model.inference_model, weights, step=model.step)
        except KasrError as error:
            if not checkpoints(self.folder):
                raise
            raise KasrError(f"{error} The earlier checkpoints are intact, and the same command resumes.") from error
        for old in checkpoints(self.folder)[: -self._keep]:
            storage.remove_folder(old)
        self._saved_step, self._saved_at = model.step, time.monotonic()

    def _restore(self, folder: Path) -> None:
        model = self.model
        if load_tokenizer(folder, Bundle.read(folder)).tokens != model.inference_model.tokenizer.tokens:
            raise KasrError(f"{folder} belongs to a model with other tokens. Use a new folder.")
        set_weights(model.network, storage.read_arrays(folder / WEIGHTS), folder / WEIGHTS)
        require_same_probe(model.inference_model, Bundle.read(folder).probe, folder)
        state, fresh = storage.read_arrays(folder / STATE), model.updater.get_state()
        updater = model.updater.migrated(section(state, "updater"))
        if updater.keys() != fresh.keys():
            raise KasrError(f"{folder} was trained with another optimiser. Use a new folder.")
        model.updater.set_state(updater | {name: fresh[name] for name in _LR_KEYS if self._reset_learning_rate})
        model.step = self._resumed_step = int(updater["step"])
        for owner, peer in self._named_peers().items():
            if own := section(state, owner):
                peer.set_state(own)
        console.say(f"Resuming from step {model.step:,}.")


class KeepBest(Callback):
    """Keeps the `keep` best models in `folder/checkpoints`, and the very best as `folder/best`.

    Ties go to the lower dev loss. With `average`, their mean goes to `folder/average` at the end, and with
    `prefer_average` it becomes `folder/best` if it does better on dev. If the dev data changes, all are scored again.
    The ranking is read from the folders themselves, so no kill can put it out of step with them.
    """

    order = Order.KEEP
    needs_evaluation = True

    def __init__(
        self,
        folder: str | os.PathLike[str],
        keep: int = 3,
        monitor: str = "auto",
        average: bool = False,
        prefer_average: bool = False,
    ) -> None:
        super().__init__()
        self.folder, self._keep, self._average = Path(folder), _at_least_one(keep), average
        self.monitor, self._prefer_average = checked_metric(monitor), prefer_average

    def on_train_begin(self, logs: Any = None) -> None:
        integrity.set_aside_damaged(self.folder, "best")
        digests = {each: Bundle.read(each).training.get("dev_digest") for each in checkpoints(self.folder, "best")}
        if stale := [folder for folder, digest in digests.items() if digest != self.evaluator.dev_digest]:
            console.say(f"Scoring the {len(stale)} kept models again, on the dev data as it is now.")
        for folder in stale:
            weights = storage.read_arrays(folder / WEIGHTS)
            self._write_best(folder, weights, {"step": Bundle.read(folder).training["step"]} | self._scored(weights))
        self._publish()

    def on_evaluation(self, evaluation: Evaluation) -> None:
        training = {"step": evaluation.step} | self._described(evaluation.dev)
        place, ranked = _place(self.folder, "best", evaluation.step), self._ranked()
        # After a resume, a step can be evaluated twice. It then has to beat its own earlier result.
        rivals = [place] if place in ranked else ranked[self._keep - 1 :]
        if not rivals or self._rank(training) < self._rank(Bundle.read(rivals[0]).training):
            self._write_best(place, get_weights(self.model.network), training)
            if self._ranked()[0] == place:
                self._publish()
            for folder in self._ranked()[self._keep :]:
                storage.remove_folder(folder)

    def on_train_end(self, logs: Any = None) -> None:
        if not self._average or self.model.interrupted or not (ranked := self._ranked()):
            return
        best = Bundle.read(ranked[0]).training
        usable = [each for each in ranked if not _output_is_empty(Bundle.read(each).training)]
        weights, training = _average(usable or ranked[:1])
        several = len(training["averaged_steps"]) > 1
        training = best | training | (self._scored(weights) if several else {})
        save_model(self.folder / "average", self.model.inference_model, weights, **training)
        if better := several and self._prefer_average and self._rank(training) < self._rank(best):
            save_model(self.folder / "best", self.model.inference_model, weights, **training)
        if several:
            found, rival = (show(self.monitor, each["dev"][self.monitor] or 0.0) for each in (training, best))
            console.say(
                f"The average of the {len(training['averaged_steps'])} best has dev {found}, and step {best['step']:,} "
                f"{rival}. The best model is {'the average' if better else 'that step'}."
            )

    def _write_best(self, place: Path, weights: storage.Arrays, training: dict[str, Any]) -> None:
        with storage.replacing_folder(place) as draft:
            write_model(draft, self.model.inference_model.greedy(), weights, **training)
            integrity.seal(draft)

    def _scored(self, weights: storage.Arrays) -> dict[str, Any]:
        with borrowed_weights(self.model.network, weights):
            return self._described(self.evaluator.score_dev())

    def _described(self, dev: Scores) -> dict[str, Any]:
        seen = any(each.trained_on for each in dev.details)
        return {"dev": dev.metrics(), "dev_digest": self.evaluator.dev_digest, "dev_trained_on": seen}

    def _rank(self, training: dict[str, Any]) -> tuple[float, ...]:
        costs = (cost(metric, training["dev"][metric]) for metric in (self.monitor, "loss"))
        return (self.monitor != "loss" and _output_is_empty(training), *costs, -training["step"])

    def _ranked(self) -> list[Path]:
        return sorted(checkpoints(self.folder, "best"), key=lambda path: self._rank(Bundle.read(path).training))

    def _publish(self) -> None:
        for best in self._ranked()[:1]:
            weights = storage.read_arrays(best / WEIGHTS)
            save_model(self.folder / "best", self.model.inference_model, weights, **Bundle.read(best).training)

"""The record of a run: on the screen, and in `metrics.jsonl`."""

import contextlib
import json
import math
import os
import time
from pathlib import Path
from typing import Any

from kasr.callbacks.base import Callback, Evaluation, Order
from kasr.io import console, storage
from kasr.runs import TRANSLATIONS
from kasr.runs.run import truncate_metrics
from kasr.scoring import Scores
from kasr.scoring.scores import show
from kasr.scoring.summary import show_pair

METRICS_FILE = "metrics.jsonl"


class StepLogger(Callback):
    """Calls `log` after the first step of a `fit`, every `every_steps`, and after the last."""

    order = Order.LOG

    def __init__(self, every_steps: int = 10) -> None:
        super().__init__()
        self._every_steps = every_steps
        self._window: list[dict[str, float]] = []
        self._first = True

    def log(self, line: dict[str, Any]) -> None:
        """`line` has the mean loss and the throughput since the call before, and the latest other values."""
        raise NotImplementedError

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._window.append(dict(logs))
        if self._first or self.counters.passed(self._every_steps) or self.counters.step >= self.counters.last_step:
            self._flush()

    def on_train_end(self, logs: Any = None) -> None:
        if self._window:
            self._flush()
        self._first = True

    def _flush(self) -> None:
        window, self._window, self._first = self._window, [], False

        def total(name: str) -> float:
            return sum(logs[name] for logs in window)

        def mean(name: str) -> float:
            values = [logs[name] for logs in window if math.isfinite(logs.get(name, math.nan))]
            return sum(values) / len(values) if values else math.nan

        line = {
            "step": self.counters.step,
            "epoch": round(self.counters.step / self.counters.steps_per_epoch, 4),
            **{name: mean(name) for name in sorted({key for logs in window for key in logs if key.startswith("loss")})},
            **{name: window[-1][name] for name in ("learning_rate", "gradient_norm", "parameter_norm")},
            "audio_seconds_per_second": total("audio_seconds") / total("step_seconds"),
            "utterances_per_second": total("utterances") / total("step_seconds"),
            "waiting_fraction": total("waiting_seconds") / total("step_seconds"),
            "skipped_utterances": int(total("skipped")),
            "rejected_steps": int(total("rejected")),
        }
        self.log({name: value if math.isfinite(value) else None for name, value in line.items()})


class MetricsLog(StepLogger):
    """Writes `folder/metrics.jsonl`: a line for each logged step, and one for each evaluation.

    A translator's output goes to `folder/translations`, beside the references.
    """

    def __init__(self, folder: str | os.PathLike[str], every_steps: int = 10) -> None:
        super().__init__(every_steps)
        self.path = Path(folder) / METRICS_FILE

    def on_train_begin(self, logs: Any = None) -> None:
        # Steps past the checkpoint that a run resumes from are about to be taken again.
        truncate_metrics(self.path, self.model.step or -1)

    def log(self, line: dict[str, Any]) -> None:
        storage.append_line(self.path, json.dumps(line, ensure_ascii=False))

    def on_evaluation(self, evaluation: Evaluation) -> None:
        pooled = {f"val_{metric}": value for metric, value in evaluation.dev.metrics().items()}
        sets = {name: scores.rates() | scores.metrics() for name, scores in evaluation.sets.items()}
        self.log({"step": evaluation.step, "epoch": round(evaluation.epoch, 4), **pooled, "sets": sets})
        Scores.of_sets(evaluation.sets).save_texts(self.path.parent / TRANSLATIONS, f"step-{evaluation.step:09d}")


class Progress(StepLogger):
    """A bar on a terminal or plain lines in a log, and each evaluation with `samples` of its transcripts."""

    def __init__(self, every_steps: int = 10, samples: int = 2) -> None:
        super().__init__(every_steps)
        self._samples, self._skipped = samples, 0
        self._bar = contextlib.ExitStack()

    def on_train_begin(self, logs: Any = None) -> None:
        self._update = self._bar.enter_context(console.progress("Training", self.model.last_step, log=False))
        self._update(self.model.step, "building the graph")
        self._shown_at = -math.inf

    def log(self, line: dict[str, Any]) -> None:
        self._skipped += line["skipped_utterances"]
        loss = "not finite" if line["loss"] is None else f"{line['loss']:.3f}"
        audio, rows = line["audio_seconds_per_second"], line["utterances_per_second"]
        speed = f"{audio:.{0 if audio >= 10 else 2}f} x real time" if audio else f"{rows:,.1f} sentences a second"
        note = f"epoch {line['epoch']:.1f}, loss {loss}, {speed}"
        self._update(line["step"], note)
        due = time.monotonic() - self._shown_at >= console.LOG_EVERY_SECONDS or line["step"] >= self.counters.last_step
        if due and not console.on_terminal():
            self._shown_at = time.monotonic()
            steps = f"{line['step']:,}/{self.counters.last_step:,}"
            console.say(f"step {steps}: {note}, learning rate {line['learning_rate']:.2e}")

    def on_evaluation(self, evaluation: Evaluation) -> None:
        for name, scores in evaluation.sets.items():
            values = ", ".join(show(metric, value) for metric, value in scores.metrics().items() if value is not None)
            console.say(f"step {evaluation.step:,}, epoch {evaluation.epoch:.4g}: {name} {values}")
        for utterance in evaluation.dev.samples(self._samples):
            console.say(show_pair(evaluation.dev.sides, utterance.reference, utterance.hypothesis, "    "))

    def on_train_end(self, logs: Any = None) -> None:
        super().on_train_end(logs)
        self.after_fit()
        if self._skipped:
            console.say(f"Augmentation made a clip too short for its text {self._skipped:,} times; each was skipped.")

    def after_fit(self) -> None:
        self._bar.close()

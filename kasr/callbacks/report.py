"""`report.html`: the curves and the errors on the dev data, in one file that needs no network."""

import html
import io
import math
import os
import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from kasr.callbacks.base import Callback, Evaluation, Order, cost
from kasr.callbacks.checkpoints import KeepBest
from kasr.callbacks.error_analysis import ClipPlayers, error_analysis
from kasr.callbacks.logs import METRICS_FILE, MetricsLog
from kasr.data.clips import records_in
from kasr.errors import UsageError
from kasr.io import storage
from kasr.runs import Bundle, is_complete
from kasr.runs.run import read_metrics
from kasr.scoring.scores import show

MAX_POINTS = 2000
#: A longer name would stick out of its panel.
LEGEND_LETTERS = 24
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
svg { width: 100%; height: auto } table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .6rem; border-bottom: 1px solid #ddd }
td { unicode-bidi: plaintext } audio { display: block; height: 2rem; width: 14rem } small { color: #666 }
del, ins { text-decoration: none; white-space: pre-wrap; border-bottom: 2px solid }
del { background: #fdd; border-color: #c33 } ins { background: #def; border-color: #36c }
.mark { background: #fec; border-bottom: 2px dotted #b70 }
.beside { display: flex; flex-wrap: wrap; gap: 0 2rem } .beside > div { flex: 1 1 20rem }
"""


class Report(Callback):
    """Draws `folder/report.html` from `folder/metrics.jsonl`, at most every `every_seconds` and at the end."""

    order = Order.FINISH

    def __init__(self, folder: str | os.PathLike[str], every_seconds: float = 30.0) -> None:
        super().__init__()
        self.folder, self._every_seconds = Path(folder), every_seconds
        self._written_at = -math.inf
        self._errors = ""

    def before_fit(self) -> None:
        if not any(isinstance(peer, MetricsLog) and peer.path.parent == self.folder for peer in self.peers):
            raise UsageError("Report draws what MetricsLog writes. Add a MetricsLog with the same folder.")
        evaluated = any(peer.order == Order.EVALUATE for peer in self.peers)
        self._players = ClipPlayers(records_in(self.evaluator.dev_sets()) if evaluated else [])

    def get_state(self) -> dict[str, np.ndarray]:
        return {"worst": np.frombuffer(self._errors.encode(errors="backslashreplace"), np.uint8)}

    def set_state(self, state: storage.Arrays) -> None:
        self._errors = state["worst"].tobytes().decode()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if time.monotonic() - self._written_at >= self._every_seconds:
            self._write(running=True)

    def on_evaluation(self, evaluation: Evaluation) -> None:
        self._errors = error_analysis(evaluation.dev, evaluation.step)

    def on_train_end(self, logs: Any = None) -> None:
        self._write(running=False)

    def _write(self, running: bool) -> None:
        model, lines = self.model, read_metrics(self.folder / METRICS_FILE)
        keeper = next((peer for peer in self.peers if isinstance(peer, KeepBest)), None)
        metric = model.inference_model.monitor(model.dev_sets())
        facts = (
            f"{model.inference_model.bundle.plugin['name']}, {model.network.parameters:,} parameters. "
            f"Step {model.step:,} of {model.last_step:,}{', still training' if running else ''}."
        )
        if keeper and is_complete(keeper.folder / "best"):
            best = Bundle.read(keeper.folder / "best").training
            steps = ", ".join(f"{step:,}" for step in best.get("averaged_steps", ()))
            place = f"averaged over steps {steps}" if steps else f"at step {best['step']:,}"
            facts += f" Best dev {show(keeper.monitor, best['dev'][keeper.monitor] or 0.0)}, {place}."
            if best.get("dev_trained_on"):
                facts += " The dev data is trained on, so this is only an overfitting check."
        elif evaluations := [line for line in lines if "sets" in line]:
            best = min(evaluations, key=lambda line: (cost(metric, line[f"val_{metric}"]), line["val_loss"] or 0))
            facts += f" Best dev {show(metric, best[f'val_{metric}'])}, at step {best['step']:,}."
        title = html.escape(f"kasr run: {self.folder.resolve().name}")
        refresh = '<meta http-equiv="refresh" content="30">' if running else ""
        storage.write_text(
            self.folder / "report.html",
            f'<!doctype html>\n<html lang="en"><meta charset="utf-8">{refresh}<title>{title}</title>'
            f"<style>{_STYLE}</style>\n<h1>{title}</h1><p>{html.escape(facts)}</p>\n"
            f"{_curves(lines, metric)}\n{self._players.fill(self._errors)}</html>\n",
        )
        self._written_at = time.monotonic()


def _curves(lines: list[dict[str, Any]], metric: str) -> str:
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    steps = [line for line in lines if "loss" in line]
    steps = steps[:: 1 + len(steps) // MAX_POINTS]
    evaluations = [line for line in lines if "sets" in line]
    scores = {"bleu": "BLEU-4", "chrf": "chrF"}
    if metric not in scores:
        scores = {"wer": "Word error rate", "cer": "Character error rate"}
    if any("val_top_1" in line for line in evaluations):
        scores = {"top_1": "Top-1 accuracy", "top_5": "Top-5 accuracy"}
    speed = {"audio_seconds_per_second": "Seconds of audio per second"}
    if not any(line["audio_seconds_per_second"] for line in steps):
        speed = {"utterances_per_second": "Sentences per second"}
    panels = {
        "loss": "Loss per token",
        **scores,
        "learning_rate": "Learning rate",
        "gradient_norm": "Gradient norm, before clipping",
        **speed,
    }
    figure = Figure(figsize=(11, 6))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.08, top=0.95, wspace=0.28, hspace=0.38)
    for axes, (key, title) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
        if points := [(line["step"], line[key]) for line in steps if line.get(key) is not None]:
            axes.plot(*zip(*points, strict=True), color="0.45", marker="." if len(points) < 20 else "", label="train")
        for name in dict.fromkeys(name for line in evaluations for name in line["sets"]):
            values = [(line["step"], line["sets"].get(name, {}).get(key)) for line in evaluations]
            if points := [point for point in values if point[1] is not None]:
                short = name if len(name) <= LEGEND_LETTERS else f"…{name[-LEGEND_LETTERS:]}"
                axes.plot(*zip(*points, strict=True), marker=".", label=short.replace("$", r"\$"))
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
        axes.grid(alpha=0.3)
        if key in ("loss", "gradient_norm") and axes.lines and axes.dataLim.ymin > 0:
            axes.set_yscale("log")
        else:
            axes.set_ylim(bottom=0)
        if key in ("wer", "cer", "top_1", "top_5"):
            axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        if key in ("loss", *scores) and axes.lines:
            axes.legend(loc="lower right" if key in ("bleu", "chrf", "top_1", "top_5") else "upper right")
    buffer = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Inside HTML, an SVG needs neither its XML prologue nor its namespaces.
    return re.sub(r' xmlns(:\w+)?="[^"]*"', "", "<svg" + buffer.getvalue().partition("<svg")[2], count=2)

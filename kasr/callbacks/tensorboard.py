"""Curves, transcripts, and statistics of weights and gradients for TensorBoard."""

import os
import socket
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from kasr.callbacks.base import Evaluation
from kasr.callbacks.logs import StepLogger
from kasr.io.storage import Arrays, reporting_write_errors
from kasr.nn import get_weights
from kasr.scoring.summary import show_pair

SAMPLES = 5
BUCKETS = 30


class TensorBoard(StepLogger):
    """Writes to `folder/tensorboard`.

    `weights` and `gradients` add each tensor's mean, deviation and extremes; `histograms` adds their
    histograms too, or those of the weights if it is given alone.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        every_steps: int = 10,
        weights: bool = False,
        gradients: bool = False,
        histograms: bool = False,
    ) -> None:
        super().__init__(every_steps)
        self.folder = Path(folder) / "tensorboard"
        self._weights = weights or (histograms and not gradients)
        self._gradients, self._histograms = gradients, histograms

    def on_train_begin(self, logs: Any = None) -> None:
        self._path = self.folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
        self._write(file_version="brain.Event:2")

    def log(self, line: dict[str, Any]) -> None:
        scalars = {f"train/{name}": value for name, value in line.items() if name != "step" and value is not None}
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        if self._weights:
            values += self._statistics("weights", get_weights(self.model.network))
        if self._gradients and line["gradient_norm"] is not None:
            values += self._statistics("gradients", self.model.last_gradients())
        self._write(step=line["step"], summary=Summary(value=values))

    def on_evaluation(self, evaluation: Evaluation) -> None:
        values = []
        for name, scores in evaluation.sets.items():
            metrics = {metric: value for metric, value in scores.metrics().items() if value is not None}
            values += [Summary.Value(tag=f"{name}/{metric}", simple_value=value) for metric, value in metrics.items()]
            pairs = (show_pair(scores.sides, each.reference, each.hypothesis) for each in scores.samples(SAMPLES))
            # Indented, so that Markdown shows the transcripts as they are.
            text = {"dtype": "DT_STRING", "string_val": [textwrap.indent("\n\n".join(pairs), "    ").encode()]}
            plugin = {"plugin_data": {"plugin_name": "text"}}
            values.append(Summary.Value(tag=f"{name}/samples", tensor=text, metadata=plugin))
        self._write(step=evaluation.step, summary=Summary(value=values))

    def _write(self, **fields: Any) -> None:
        with reporting_write_errors(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _statistics(self, kind: str, arrays: Arrays) -> Iterator[Any]:
        for name, array in arrays.items():
            for statistic in (np.mean, np.std, np.min, np.max):
                yield Summary.Value(tag=f"{kind}/{name}/{statistic.__name__}", simple_value=statistic(array))
            if self._histograms and np.isfinite(array).all():
                counts, edges = np.histogram(array.astype(np.float64), BUCKETS)
                histogram = {"min": edges[0], "max": edges[-1], "bucket_limit": edges[1:], "bucket": counts}
                yield Summary.Value(tag=f"{kind}/{name}", histo=histogram | {"num": array.size})

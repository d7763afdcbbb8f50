"""Curves, transcripts, and statistics of weights and gradients for TensorBoard."""

import contextlib
import errno
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kasr.callbacks.base import Evaluation
from kasr.callbacks.logs import StepLogger
from kasr.errors import KasrError
from kasr.nn.weights import get_weights
from kasr.scoring.summary import show_pair
from kasr.storage import Arrays

SAMPLES = 5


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
        self._writer: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        with self._writing():
            self._writer = tf.summary.create_file_writer(str(self.folder))

    def log(self, line: dict[str, Any]) -> None:
        with self._writing(), self._writer.as_default(step=line["step"]):
            for name, value in line.items():
                if name != "step" and value is not None:
                    tf.summary.scalar(f"train/{name}", value)
            if self._weights:
                self._describe("weights", get_weights(self.model.network))
            if self._gradients and line["gradient_norm"] is not None:
                self._describe("gradients", self.model.last_gradients())

    def on_evaluation(self, evaluation: Evaluation) -> None:
        with self._writing(), self._writer.as_default(step=evaluation.step):
            for name, scores in evaluation.sets.items():
                for metric, value in scores.metrics().items():
                    if value is not None:
                        tf.summary.scalar(f"{name}/{metric}", value)
                pairs = (show_pair(scores.sides, each.reference, each.hypothesis) for each in scores.samples(SAMPLES))
                # Indented, so that Markdown shows the transcripts as they are.
                tf.summary.text(f"{name}/samples", textwrap.indent("\n\n".join(pairs), "    "))
            self._writer.flush()

    def after_fit(self) -> None:
        if self._writer is not None:
            with contextlib.suppress(tf.errors.OpError):  # on a full disk, which has been reported
                self._writer.close()
            self._writer = None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            causes = (os.strerror(number) for number in errno.errorcode if os.strerror(number) in error.message)
            raise KasrError(
                f"{self.folder}: cannot be written: {max(causes, key=len, default=error.message)}."
            ) from error

    def _describe(self, kind: str, arrays: Arrays) -> None:
        for name, array in arrays.items():
            for statistic in (np.mean, np.std, np.min, np.max):
                tf.summary.scalar(f"{kind}/{name}/{statistic.__name__}", statistic(array))
            if self._histograms:
                tf.summary.histogram(f"{kind}/{name}", array)

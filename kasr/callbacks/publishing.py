"""The callbacks that deliver a run's results: as exports, and as uploads to an object store."""

import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kasr.callbacks.base import Callback, Order
from kasr.callbacks.checkpoints import KeepBest
from kasr.contracts import Exporter
from kasr.errors import StoreError
from kasr.exporting.pipeline import export_model
from kasr.inference.loading import load_model
from kasr.io import console
from kasr.nn import get_weights
from kasr.recipe import choose
from kasr.runs.staging import StagedRun
from kasr.tasks.model_folder import save_model

RETRY_SECONDS = 60.0


class Export(Callback):
    """Writes verified exports to `folder/exports`: of the model that `KeepBest` chose, or else of the last.

    Each of `formats` is a name, or a section such as `{"name": "tflite", "int8": True}`.
    """

    order = Order.FINISH

    def __init__(self, folder: str | os.PathLike[str], formats: Sequence[Any] = ("tflite",)) -> None:
        super().__init__()
        self.folder = Path(folder)
        self._exporters = [
            each if isinstance(each, Exporter) else choose("exporters", each, "formats")
            for each in ([formats] if isinstance(formats, str) else formats)
        ]

    def on_train_end(self, logs: Any = None) -> None:
        if self.model.interrupted:
            return
        kept = [peer.folder / "best" for peer in self.peers if isinstance(peer, KeepBest)]
        # Loading from a folder gives a plain float32 network, whatever the devices and precision of training.
        with tempfile.TemporaryDirectory() as scratch:
            source = next((folder for folder in kept if folder.exists()), Path(scratch, "last"))
            if not source.exists():
                save_model(source, self.model.inference_model, get_weights(self.model.network), step=self.model.step)
            model, trained = load_model(source), self.model.inference_model
            model.trained_clips, sets = trained.trained_clips, trained.training_sets
            for exporter in self._exporters:
                export_model(model, exporter, self.folder / "exports" / exporter.folder_name, sets["dev"], sets["test"])


class Upload(Callback):
    """Uploads in the background after each checkpoint, and when `fit` ends. An outage does not stop training."""

    order = Order.FINISH

    def __init__(self, run: StagedRun) -> None:
        super().__init__()
        self._run, self._retry_at = run, 0.0
        self._pending: Future[None] | None = None

    def before_fit(self) -> None:
        self._pool, self._sent = ThreadPoolExecutor(1), self._saved()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._pending and self._pending.done():
            self._collect()
        if not self._pending and time.monotonic() >= self._retry_at and self._saved() != self._sent:
            self._start()

    def after_fit(self) -> None:
        """Comes after the last checkpoint and the exports, and also after a failure."""
        try:
            self._collect()
            self._start()
            self._collect()
        finally:
            self._pool.shutdown()

    def _saved(self) -> list[str] | None:
        return sorted(path.name for path in self._run.folder.glob("checkpoints/[!.]*"))

    def _start(self) -> None:
        self._sent = self._saved()
        self._pending = self._pool.submit(self._run.upload, self._run.snapshot())

    def _collect(self) -> None:
        pending, self._pending = self._pending, None
        try:
            if pending:
                pending.result()
        except StoreError as error:
            console.warn(f"The upload failed. {error}")
            self._sent, self._retry_at = None, time.monotonic() + RETRY_SECONDS

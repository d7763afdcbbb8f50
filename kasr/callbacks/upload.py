"""Sends a run to its object store while it trains."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kasr.callbacks.base import Callback, Order
from kasr.errors import StoreError
from kasr.io import console
from kasr.runs.staging import StagedRun

RETRY_SECONDS = 60.0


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

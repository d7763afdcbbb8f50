"""Ctrl-C and SIGTERM end training between two steps, where it can be saved."""

import os
import signal
import threading
from typing import Any

from kasr.callbacks.base import Callback


class StopOnSignal(Callback):
    """Stops `fit` after the current step and sets `model.interrupted`. A second signal acts as usual."""

    chief_only = False

    def __init__(self) -> None:
        super().__init__()
        self._previous: dict[int, Any] = {}
        self._signalled = False

    def on_train_begin(self, logs: Any = None) -> None:
        self._signalled = False
        if threading.current_thread() is threading.main_thread():
            self._previous = {each: signal.signal(each, self._note) for each in (signal.SIGINT, signal.SIGTERM)}

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._signalled:
            self.model.stop_training = self.model.interrupted = True

    def on_train_end(self, logs: Any = None) -> None:
        self.after_fit()

    def after_fit(self) -> None:
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: Any) -> None:
        self._signalled = True
        self.after_fit()
        # Buffered streams and logging must not be re-entered from a signal handler.
        os.write(2, b"\nSaving after this step. Press Ctrl-C again to quit without saving.\n")

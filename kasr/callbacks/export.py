"""Converts the model when training ends."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kasr.callbacks.base import Callback, Order
from kasr.callbacks.checkpoints import KeepBest
from kasr.contracts import Exporter
from kasr.exporting.pipeline import export_model
from kasr.inference.loading import load_model
from kasr.nn import get_weights
from kasr.recipe import choose
from kasr.tasks.model_folder import save_model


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
            model = load_model(source)
            for exporter in self._exporters:
                export_model(model, exporter, self.folder / "exports" / exporter.folder_name, self.model.dev_sets())

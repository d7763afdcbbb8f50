"""TensorFlow's SavedModel format."""

from pathlib import Path
from typing import Any, ClassVar

from kasr.contracts import Exporter
from kasr.io import console

MODEL_FOLDER = "saved_model"


class SavedModel(Exporter):
    """For TensorFlow Serving, or any program that has TensorFlow."""

    takes: ClassVar[tuple[str, ...]] = ("audio", "features")
    usage: ClassVar[str] = (
        "import tensorflow as tf\n"
        f'signatures = tf.saved_model.load("{MODEL_FOLDER}").signatures  # each takes its inputs by name'
    )

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        from kasr.exporting.conversion import write_archive

        with console.silenced():
            signatures = write_archive(model.network, self.signatures(model), str(folder / MODEL_FOLDER))
        return {"file": MODEL_FOLDER, "signatures": signatures}

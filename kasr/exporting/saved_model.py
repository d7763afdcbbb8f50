"""TensorFlow's SavedModel format."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr import console
from kasr.contracts import Exporter
from kasr.errors import KasrError
from kasr.inference.runner import Runner, Specs

MODEL_FOLDER = "saved_model"


class SavedModelRunner(Runner):
    def __init__(self, path: Path) -> None:
        import kasr.nn.backend  # noqa: F401  # isort: skip
        import tensorflow as tf

        try:
            with console.silenced():
                self._loaded = tf.saved_model.load(str(path))
        except (OSError, ValueError, tf.errors.OpError) as error:
            raise KasrError(f"{path}: TensorFlow cannot open this ({error}). Export the model again.") from error

    def inputs(self, signature: str) -> Specs | None:
        from kasr.nn.signatures import describe

        function = self._loaded.signatures.get(signature)
        return function and {name: describe(spec) for name, spec in function.structured_input_signature[1].items()}

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self._loaded.signatures[signature](**inputs).items()}


class SavedModel(Exporter):
    """For TensorFlow Serving, or any program that has TensorFlow."""

    takes: ClassVar[tuple[str, ...]] = ("audio", "features")
    usage: ClassVar[str] = (
        "import tensorflow as tf\n"
        f'signatures = tf.saved_model.load("{MODEL_FOLDER}").signatures  # each takes its inputs by name'
    )

    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        from kasr.exporting.archive import write_archive

        with console.silenced():
            signatures = write_archive(model.network, self.signatures(model), str(folder / MODEL_FOLDER))
        return {"file": MODEL_FOLDER, "signatures": signatures}

    def open(self, folder: Path) -> SavedModelRunner:
        return SavedModelRunner(folder / MODEL_FOLDER)

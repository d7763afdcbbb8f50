"""Exports from JAX. TensorFlow writes every format, and Keras has one back end in a process."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kasr.errors import ExportError, KasrError
from kasr.inference import InferenceModel
from kasr.inference.loading import load_model
from kasr.io import console
from kasr.nn import get_weights
from kasr.tasks.model_folder import save_model


def on_tensorflow(function: Callable[..., Path], model: InferenceModel, *arguments: Any) -> Path:
    """`function(model, *arguments)` in another process, which checks that the weights give the same output there."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        save_model(scratch / "model", model, get_weights(model.network), **model.bundle.training)
        (scratch / "call").write_bytes(pickle.dumps((function, arguments, console.logger.getEffectiveLevel())))
        paths = os.pathsep.join(filter(None, sys.path))
        settings = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1", "PYTHONPATH": paths}
        status = subprocess.run([sys.executable, "-P", "-m", __name__, name], env=os.environ | settings).returncode
        if status:
            raise ExportError(f"The process that exports ended with the status {status}. --verbose shows its log.")
        result = pickle.loads((scratch / "result").read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def _serve(scratch: Path) -> None:
    with console.command():
        try:
            function, arguments, level = pickle.loads((scratch / "call").read_bytes())
            console.logger.setLevel(level)
            result = function(load_model(scratch / "model"), *arguments)
        except (KasrError, OSError) as error:
            result = error
        except KeyboardInterrupt:
            sys.exit(130)
    (scratch / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))

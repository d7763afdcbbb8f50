"""What each back end of Keras can do, as far as that is known without importing it."""

import importlib.util
import os
import shutil
import subprocess

from kasr import registry
from kasr.contracts import Plugin
from kasr.errors import KasrError, UsageError
from kasr.recipe import cluster
from kasr.recipe.schema import Recipe

BACKENDS = ("tensorflow", "jax")


def chosen_backend() -> str:
    name = os.environ.get("KERAS_BACKEND") or BACKENDS[0]
    if name not in BACKENDS:
        raise UsageError(f"KERAS_BACKEND is {name}. Set it to {' or '.join(BACKENDS)} for kasr, or unset it.")
    return name


def gpu_name() -> str | None:
    """The name of this machine's first NVIDIA GPU, unless it has none or they are hidden on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (program := shutil.which("nvidia-smi")):
        return None
    try:
        listing = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    return listing.splitlines()[0].partition(": ")[2].partition(" (UUID")[0] if listing.startswith("GPU ") else None


def require_trainable(recipe: Recipe) -> None:
    """Refuses a recipe that the chosen back end could not train and export."""
    if not importlib.util.find_spec("keras"):
        raise KasrError(
            "Training needs Keras, which the light install lacks. Run `pip install .` in kasr's repository."
        )
    plugins = {"model": recipe.model, "features": recipe.features}
    for key, plugin in (plugins | {f"augment.{index}": each for index, each in enumerate(recipe.augment)}).items():
        require_runs(plugin, key)
    if chosen_backend() == "tensorflow":
        if recipe.train.model_parallel > 1:
            raise UsageError("train.model_parallel: only JAX splits a model. Set KERAS_BACKEND=jax.")
        return
    if cluster.current().size > 1:
        raise UsageError("TF_CONFIG: only TensorFlow trains on several machines. Unset it, or KERAS_BACKEND.")
    for exporter in recipe.export:
        require_exportable(recipe.model, recipe.features, recipe.text, exporter, "Train with export=[], and export")


def require_runs(plugin: Plugin, key: str) -> None:
    if chosen_backend() not in plugin.backends:
        raise UsageError(
            f"{key}: {plugin.name} does not run on {chosen_backend()}. Set KERAS_BACKEND={plugin.backends[0]}."
        )


def require_exportable(model: Plugin, features: Plugin, text: Plugin, exporter: Plugin, remedy: str) -> None:
    """On JAX a second process writes the export, so TensorFlow and these plugins must be installed."""
    if not importlib.util.find_spec("tensorflow"):
        raise UsageError(f"export: TensorFlow writes the exports, and is not installed. {remedy} where it is.")
    for kind, plugin in {"models": model, "features": features, "tokenizers": text, "exporters": exporter}.items():
        if not registry.find(kind, name := plugin.name).installed:
            raise UsageError(
                f"export: on JAX a second process exports, and it cannot see '{name}', which kasr.register added. "
                "Install that as a package, or unset KERAS_BACKEND."
            )

"""Opens a model or an export. Its runner comes from the registry, so only a model that needs Keras imports it."""

import os
import weakref
from pathlib import Path
from typing import Any

from kasr import registry
from kasr.errors import KasrError, UsageError
from kasr.inference.model import InferenceModel, require_same_probe
from kasr.inference.runners import Runner
from kasr.io.remote import Url, locate
from kasr.io.zips import Unpacked
from kasr.recipe import choose
from kasr.runs import Bundle, integrity, is_complete, model_folder
from kasr.runs.resolving import fetch_model
from kasr.text import Tokenizer


def load(model: str | os.PathLike[str], **decode: Any) -> Any:
    """A run's best model, a model folder, or an export's folder or zip. TFLite and ONNX never import TensorFlow.

    `decode` overrides keys of the stored `decode` section, such as `lm`, `beam` and `hotwords`.
    """
    if isinstance(url := locate(model), Url):
        model = fetch_model(url)
    if Path(model).suffix.lower() != ".zip" or not Path(model).is_file():
        return load_model(model_folder(model)).with_decoding(**decode)
    unpacked = Unpacked(Path(model))
    if not is_complete(unpacked.folder):
        raise UsageError(f"{model}: there is no kasr.json in it. Give a zip that `kasr export --zip` wrote.")
    loaded = load_model(unpacked.folder).with_decoding(**decode)
    weakref.finalize(loaded.runner, id, unpacked)  # This keeps the files for as long as any copy of the model.
    return loaded


def load_model(folder: Path) -> InferenceModel:
    """The model or export in exactly this folder. An export needs neither Keras nor the model's plugin."""
    bundle = Bundle.read(folder)
    if bundle.task in registry.names("commands") and bundle.task not in registry.names("inference_models"):
        raise UsageError(f"{folder}: this is a model for `kasr {bundle.task}`. See `kasr {bundle.task} --help`.")
    name = bundle.export.get("format") if bundle.export else "keras"
    if name in registry.names("runners"):
        open_runner = registry.load("runners", name)
    else:
        open_runner = choose("exporters", name, "export").open
    bundle = Bundle.read(folder)  # Training may have replaced the folder in the seconds that importing Keras takes.
    integrity.require_intact(folder, bundle)
    model = inference_model(bundle, load_tokenizer(folder, bundle), open_runner(folder), folder)
    require_same_probe(model, bundle.probe, folder)
    return model


def inference_model(bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None) -> InferenceModel:
    return registry.load("inference_models", bundle.task)(bundle, tokenizer, runner, folder)


def load_tokenizer(folder: Path, bundle: Bundle) -> Tokenizer:
    tokenizer: Tokenizer = bundle.options("tokenizers", "text").load(folder)
    if tokenizer.blank_id != bundle.blank_id:
        raise KasrError(
            f"{folder}: expected {bundle.blank_id + 1} tokens, found {len(tokenizer.tokens)}. "
            "Restore the tokenizer's files from a copy."
        )
    return tokenizer

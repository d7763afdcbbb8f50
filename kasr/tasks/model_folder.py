"""Makes, opens and writes model folders: `kasr.json`, the weights, and the tokenizer's files."""

import dataclasses
import functools
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kasr.errors import UsageError
from kasr.inference import InferenceModel, Runner
from kasr.inference.loading import inference_model
from kasr.inference.model import take_probe
from kasr.io import console, storage
from kasr.nn import Network, set_weights
from kasr.nn.network import borrowed_weights, build_network, weight_view
from kasr.runs import WEIGHTS, Bundle, integrity, resolving
from kasr.text import Tokenizer
from kasr.text.tokenizer import lacks_head

#: The recipe sections whose keys can be set for an import.
SECTIONS = ("model", "features", "text")
#: Files that an earlier model in the same folder may have had, and that are not carried over.
_OWN_FILES = re.compile(r"embedder|codes\.txt|sentencepiece\.model|\..*\.partial")


def new_model(
    bundle: Bundle, tokenizer: Tokenizer, folder: Path | None = None, precision: str = "float32"
) -> InferenceModel:
    """A model around a new network, with random weights until others are set."""
    return inference_model(bundle, tokenizer, _network_of(bundle, precision).runner(), folder)


def open_runner(folder: Path) -> Runner:
    """The runner of a model folder, which is registered as `keras`."""
    # Both are opened first, since training may replace the folder in the seconds that building takes.
    return float32_runner(Bundle.read(folder), storage.open_arrays(folder / WEIGHTS), folder / WEIGHTS)


def float32_runner(bundle: Bundle, weights: storage.Arrays, origin: object = "The weights") -> Runner:
    """A plain network with these weights, whatever the devices and the precision that they were trained with."""
    network = _network_of(bundle, "float32")
    set_weights(network, weights, origin)
    return network.runner()


def write_model(folder: Path, model: InferenceModel, weights: storage.Arrays, **training: Any) -> None:
    """Fills an empty folder. `training` says where in a run the weights come from."""
    storage.write_arrays(folder / WEIGHTS, weights)
    with borrowed_weights(model.network, weights):
        probe = take_probe(model)
    bundle = model.store(folder)
    dataclasses.replace(bundle, training=training, probe=probe, checksums=integrity.checksums(folder)).write(folder)


def save_model(folder: Path, model: InferenceModel, weights: storage.Arrays, **training: Any) -> None:
    """Writes a model folder, or replaces the one that is there. Its tuned language model and the user's files stay."""
    with storage.replacing_folder(folder) as draft:
        write_model(draft, model.tuned_as(folder), weights, **training)
        for path in folder.glob("*"):
            if not (draft / path.name).exists() and not _OWN_FILES.fullmatch(path.name):
                copy: Any = functools.partial(shutil.copytree, symlinks=True) if path.is_dir() else shutil.copy2
                copy(path, draft / path.name)


def import_model(source: str, out: Path, settings: Mapping[str, Any] | None = None) -> InferenceModel:
    """Writes the model folder `out`, once the weights are seen to fit the network."""
    if out.is_file() or any(out.glob("*")):
        raise UsageError(f"{out} exists, and is left as it is. Give --out a new or empty folder.")
    for key in settings or {}:
        if key not in SECTIONS:
            raise UsageError(f"{key}: only keys of {', '.join(SECTIONS)} can be set for an import.")
    if not (importer := resolving.find_importer(source)):
        kinds = " or ".join(each.reads for each in resolving.installed_importers())
        raise UsageError(f"{source}: this is not {kinds}.")
    found = importer.read(source, settings or {})
    model = new_model(Bundle.of_import(found, source), found.tokenizer, out)
    set_weights(model.network, found.weights, source)
    save_model(out, model, weight_view(model.network))
    if lacks_head(found.tokenizer.tokens):
        console.warn(f"{source} has no CTC head, so it cannot transcribe yet. Fine-tune it, with `kasr init --from`.")
    return model


def _network_of(bundle: Bundle, precision: str) -> Network:
    options = bundle.options("models", "model"), bundle.options("features", "features")
    return build_network(*options, bundle.blank_id + 1, precision, bundle.objective)

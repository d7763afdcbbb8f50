"""Another toolkit's model as a model folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kasr import importers
from kasr.bundle import Bundle
from kasr.contracts import Importer
from kasr.errors import UsageError
from kasr.inference import Loaded
from kasr.nn.weights import get_weights, set_weights
from kasr.tasks.model_folder import new_model, save_model

SECTIONS = ("model", "features", "text")


def find_importer(source: str) -> Importer:
    if importer := importers.find(source):
        return importer
    raise UsageError(f"{source}: this is not {' or '.join(each.reads for each in importers.installed())}.")


def import_model(source: str, out: Path, settings: Mapping[str, Any] | None = None) -> Loaded:
    """Writes the model folder `out`, once the weights are seen to fit the network."""
    if out.is_file() or any(out.glob("*")):
        raise UsageError(f"{out} exists, and is left as it is. Give --out a new or empty folder.")
    for key in settings or {}:
        if key not in SECTIONS:
            raise UsageError(f"{key}: only keys of {', '.join(SECTIONS)} can be set for an import.")
    found = find_importer(source).read(source, settings or {})
    bundle = Bundle.describe(found.model, found.features, found.text, found.tokenizer.blank_id)
    model = new_model(bundle, found.tokenizer, out)
    set_weights(model.network, found.weights, source)
    save_model(out, model, get_weights(model.network))
    return model

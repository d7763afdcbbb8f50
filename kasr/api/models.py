"""`kasr.evaluate` and `kasr.export`. They take a folder, what `kasr.load` returns, or a Keras model of kasr's."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kasr.data import Dataset
from kasr.data.clips import records_in
from kasr.data.splits import read_sets, require_no_problems
from kasr.errors import KasrError, UsageError
from kasr.inference import InferenceModel
from kasr.inference.loading import load
from kasr.io import console
from kasr.io.remote import Url, is_url, locate
from kasr.io.transfers import is_copy
from kasr.recipe import choose
from kasr.recipe.schema import DECODE_KEYS
from kasr.runs import Run, enclosing_run
from kasr.runs.resolving import home_of, is_converted
from kasr.runs.staging import publishing
from kasr.scoring import Scores
from kasr.text.normalization import describe_tags, dropped_tags


def evaluate(
    model: Any,
    data: Any = (),
    *,
    tokens: Sequence[str] | None = None,
    tier: str | Sequence[str] = (),
    drafts: bool = False,
    **decode: Any,
) -> Scores:
    """Scores a model on one source, on several, or on rows in memory; by default on its recipe's test data.

    A model from `create_model` needs its `tokens`. `tier` names those of annotation files. With `drafts`, rows that a
    model labelled are scored too.
    """
    sets = require_no_problems(read_sets(data, "test", tiers=[tier] if isinstance(tier, str) else tier, drafts=drafts))
    scored = _inference_model(model, tokens).with_decoding(**decode)
    sets = sets or scored.own_sets("test")
    texts = (text for record in records_in(sets) for text in record.targets.values())
    if tags := dropped_tags(texts, scored.text.normalize):
        console.say(describe_tags(tags, "A model trained with text.normalize.tags=keep"))
    return scored.evaluate(sets)


def export(
    model: Any,
    format: str = "tflite",
    *,
    out: str | os.PathLike[str] | None = None,
    data: Any = (),
    tokens: Sequence[str] | None = None,
    **options: Any,
) -> Path:
    """Writes a verified export and returns its folder. It is checked on `data`, by default the dev data.

    `options` are the keys of a recipe's `export` item, such as `int8` and `zip`. The others come from
    the run's own item for that format, if it has one. Keys of `decode`, such as `lm`, are stored with it.
    An export to a URL is uploaded, and the folder that is returned is its local copy.
    A model from `create_model` needs its `tokens`.
    """
    decode = {key: options.pop(key) for key in DECODE_KEYS if key in options}
    format = format.replace("-", "_")
    choose("exporters", {"name": format, **options}, "export")  # A wrong option shows before anything slow.
    sets = require_no_problems(read_sets(data, "dev"))
    source = _inference_model(model, tokens).with_decoding(**decode)
    if source.bundle.export:
        raise UsageError(f"{source.folder} is an export already. Name the run or model that it came from.")
    run = enclosing_run(source.folder) if source.folder else None
    section = run.export_section(format) if run else {}
    card = section.get("card", {}) | dict(options.get("card", {}))
    exporter = choose("exporters", section | options | {"name": format, "card": card}, "export")
    out = _default_place(model, source, run, exporter.folder_name) if out is None else out
    try:
        sets = sets or source.own_sets("dev")
    except KasrError as error:
        console.warn(f"No dev clips were found, so the check is numerics only; --data names some. {error}")
    test: Sequence[Dataset] = ()
    with contextlib.suppress(KasrError):  # Without its test data, a model's card has no test score.
        test = require_no_problems(source.own_sets("test"))

    from kasr.exporting.pipeline import export_model

    if isinstance(place := locate(out), Url):
        with publishing(place, exporter.zip) as folder:
            return export_model(source, exporter, folder, sets, test)
    return export_model(source, exporter, Path(out), sets, test, keep_tuning="lm" not in decode)


def _default_place(given: Any, model: InferenceModel, run: Run | None, format_name: str) -> str | Path:
    """The default output folder. It is beside the model, unless that has no folder or lies in the cache."""
    folder, name = model.folder, format_name
    if folder is None:
        return Path("exports", f"{model.bundle.plugin['name']}-{format_name}")
    if run and folder.resolve().name != "best":
        name += f"-{folder.resolve().name}"  # The best model's export stays.
    if is_url(given):
        home = home_of(url := Url(str(given).rstrip("/")))
        return f"{home}/exports/{name if run or home == url or url.name == 'best' else f'{name}-{url.name}'}"
    if is_converted(folder) or is_copy(folder):
        return Path("exports", f"{folder.name}-{format_name}")
    return (run.folder if run else folder) / "exports" / name


def _inference_model(model: Any, tokens: Sequence[str] | None) -> InferenceModel:
    if not isinstance(model, str | os.PathLike | InferenceModel):
        from kasr.training.snapshots import snapshot

        return snapshot(model, tokens)
    if tokens is not None:
        raise UsageError("tokens: this model has its own. Only a model from kasr.create_model needs them.")
    return model if isinstance(model, InferenceModel) else load(model)

"""The library. Each function imports what it needs, so `import kasr` is instant and exports need no Keras."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from kasr import cluster, console
from kasr.errors import KasrError, UsageError
from kasr.remote import Url, is_url, locate

if TYPE_CHECKING:
    from kasr.data.records import Dataset
    from kasr.inference import Loaded
    from kasr.recipe import Recipe
    from kasr.runs import Run
    from kasr.scoring import Scores
    from kasr.training.job import Job

PathLike: TypeAlias = str | os.PathLike[str]
Sources: TypeAlias = PathLike | Sequence[PathLike]


def train(
    recipe: PathLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: PathLike | None = None,
    restart: bool = False,
    reset_learning_rate: bool = False,
) -> Run:
    """Trains into `out` (by default `runs/<recipe name>`), or resumes what is there, then scores `data.test`."""
    options, run = _open(recipe, overrides, out)
    place = cluster.current()
    if not place.is_chief:  # It follows the chief, and needs the run only for the tokens that it began with.
        earlier = None if restart else run
        options = run.continued(options, reset_learning_rate) if earlier and run.exists else options
        return _job(options, _prepare(options, earlier), run).fit()
    run.require_idle()
    if restart:
        data = _prepare(options, None)  # A mistake in the data should not cost the old run its name.
        run.move_aside()
        return _job(run.continued(options), data, run).fit()
    options = run.continued(options, reset_learning_rate)
    data = _prepare(options, run)
    if (
        place.size == 1 and not data.changed_sets(run) and run.is_finished_for(options)
    ):  # Workers would wait to be told.
        return run
    return _job(options, data, run, reset_learning_rate).fit()


def build(recipe: PathLike, overrides: Mapping[str, Any] | None = None, *, out: PathLike | None = None) -> Job:
    """The recipe's compiled Keras model and data. Nothing is written until `job.fit()`."""
    options, run = _open(recipe, overrides, out)
    try:
        continued = run.continued(options)
        options, data = continued, _prepare(continued, run)
    except UsageError as error:
        job = _job(options, _prepare(options, None), run)
        job.refusal = error if run.exists else None  # That matters only to `job.fit`.
        return job
    return _job(options, data, run)


def load(model: PathLike, **decode: Any) -> Loaded:
    """A run's best model, a model folder, or an export's folder or zip. TFLite and ONNX never import TensorFlow.

    `decode` overrides keys of the stored `decode` section, such as `lm`, `beam` and `hotwords`.
    """
    from kasr.bundle import Bundle, is_complete
    from kasr.integrity import require_intact
    from kasr.runs import model_folder
    from kasr.tasks import load_export
    from kasr.zips import Unpacked

    if isinstance(url := locate(model), Url):
        from kasr.transfers import fetch_model

        model = fetch_model(url)
    if Path(model).suffix.lower() == ".zip" and Path(model).is_file():
        unpacked = Unpacked(Path(model))
        if not is_complete(unpacked.folder):
            raise UsageError(f"{model}: there is no kasr.json in it. Give a zip that `kasr export --zip` wrote.")
        recognizer = load(unpacked.folder, **decode)
        weakref.finalize(recognizer.runner, id, unpacked)  # keeps the files for as long as any copy of the model
        return recognizer
    folder = model_folder(model)
    bundle = Bundle.read(folder)
    if bundle.export:
        require_intact(folder, bundle)
        if any(folder.glob("*/saved_model.pb*")):
            from kasr.tasks.saved_graphs import require_arithmetic

            require_arithmetic(folder)
        return load_export(folder, bundle).with_decoding(**decode)
    from kasr.tasks.model_folder import load_model

    return load_model(folder).with_decoding(**decode)


def evaluate(model: Loaded | PathLike, data: Sources = (), **decode: Any) -> Scores:
    """Scores a model on one source or several; by default on its recipe's test data."""
    from kasr.data.clips import records_in
    from kasr.data.splits import require_whole
    from kasr.inference.own_data import own_sets
    from kasr.text.normalization import describe_tags, dropped_tags

    sets = require_whole(_read(data, "test"))
    recognizer = _loaded(model).with_decoding(**decode)
    sets = sets or own_sets(recognizer, "test")
    if tags := dropped_tags(
        (text for each in records_in(sets) for text in each.targets.values()), recognizer.text.normalize
    ):
        console.say(describe_tags(tags, "A model trained with text.normalize.tags=keep"))
    return recognizer.evaluate(sets)


def export(
    model: Loaded | PathLike,
    format: str = "tflite",
    *,
    out: PathLike | None = None,
    data: Sources = (),
    **options: Any,
) -> Path:
    """Writes a verified export and returns its folder. It is checked on `data`, by default the dev data.

    `options` are the keys of a recipe's `export` item, such as `int8` and `zip`. The others come from
    the run's own item for that format, if it has one. Keys of `decode`, such as `lm`, are stored with it.
    An export to a URL is uploaded, and the folder that is returned is its local copy.
    """
    from kasr.data.splits import require_whole
    from kasr.importers import is_converted
    from kasr.inference.own_data import own_sets
    from kasr.recipe import Decode, choose
    from kasr.runs import run_around
    from kasr.transfers import is_copy

    decode = {key: options.pop(key) for key in Decode.model_fields if key in options}
    format = format.replace("-", "_")
    choose("exporters", {"name": format, **options}, "export")  # before anything slow
    sets = require_whole(_read(data, "dev"))
    recognizer = _loaded(model).with_decoding(**decode)
    if recognizer.bundle.export:
        raise UsageError(f"{recognizer.folder} is an export already. Name the run or model that it came from.")
    run = run_around(recognizer.folder) if recognizer.folder else None
    section = run.export_section(format) if run else {}
    card = section.get("card", {}) | dict(options.get("card", {}))
    exporter = choose("exporters", section | options | {"name": format, "card": card}, "export")
    name = exporter.folder_name
    if run and recognizer.folder and recognizer.folder.resolve().name != "best":
        name += f"-{recognizer.folder.resolve().name}"  # The best model's export stays.
    if out is None and is_url(model):
        home = _home_of(url := Url(str(model).rstrip("/")))
        out = f"{home}/exports/{name if run or home == url or url.name == 'best' else f'{name}-{url.name}'}"
    if out is None:
        if recognizer.folder is None:
            raise UsageError("This model has no folder of its own. Pass out=.")
        out = (run.folder if run else recognizer.folder) / "exports" / name
        if is_converted(recognizer.folder) or is_copy(recognizer.folder):
            out = Path("exports", f"{recognizer.folder.name}-{exporter.folder_name}")
    try:
        sets = sets or own_sets(recognizer, "dev")
    except KasrError as error:
        console.warn(f"No dev clips were found, so the check is numerics only; --data names some. {error}")

    from kasr.exporting.pipeline import export_model

    if isinstance(place := locate(out), Url):
        from kasr.transfers import publishing

        with publishing(place, exporter.zip) as folder:
            return export_model(recognizer, exporter, folder, sets)
    return export_model(recognizer, exporter, Path(out), sets, keep_tuning="lm" not in decode)


def _home_of(model: Url) -> Url:
    """The run that a remote model lies in, or else the model itself."""
    from kasr.runs import Run

    return next((url for url in (model, model.parent, model.parent.parent) if (url / Run.marker).is_file()), model)


def _loaded(model: Loaded | PathLike) -> Loaded:
    return load(model) if isinstance(model, str | os.PathLike) else model


def _read(data: Sources, role: str) -> list[Dataset]:
    from kasr.data.splits import read_sets

    return read_sets([data] if isinstance(data, str | os.PathLike) else data, role)


def _open(recipe: PathLike, overrides: Mapping[str, Any] | None, out: PathLike | None) -> tuple[Recipe, Run]:
    from kasr.recipe import backends, find_recipe, load_recipe
    from kasr.runs import RUNS, Run

    path, options = find_recipe(recipe), load_recipe(recipe, overrides)
    backends.require_trainable(options)
    own_run = Run(path.parent)
    default = own_run.folder if own_run.exists and path == own_run.recipe_file else RUNS / path.stem
    if out is not None and isinstance(url := locate(out), Url):
        from kasr.staging import StagedRun

        return options, StagedRun.open(url)
    return options, Run(Path(out) if out is not None else default)


def _prepare(recipe: Recipe, earlier: Run | None) -> Any:
    """The checked data. A resumed run keeps the tokens and the splits that it began with."""
    from kasr.integrity import newest_whole
    from kasr.tasks import task_of

    saved = newest_whole(earlier.folder) if earlier else None
    earlier = earlier if saved and earlier and earlier.exists else None
    data = task_of(recipe.model.task).prepare(recipe, recipe.text.load(saved) if saved else None, earlier)
    data.require_trainable(recipe.data)
    if earlier:
        data.require_as_format_1_left_it(earlier)
    return data


def _job(recipe: Recipe, data: Any, run: Run, reset_learning_rate: bool = False) -> Job:
    from kasr.training.job import Job

    return Job(recipe, data, run, reset_learning_rate)

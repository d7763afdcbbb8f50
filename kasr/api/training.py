"""`kasr.train`, `kasr.build` and `kasr.create_model`. Keras is imported only once the recipe and the data are valid."""

from __future__ import annotations

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kasr.data.in_memory import with_rows_stored
from kasr.errors import UsageError
from kasr.io.remote import Url, locate
from kasr.recipe import Recipe, backends, cluster, find_recipe, load_recipe
from kasr.recipe.loading import check_recipe, check_speech_model
from kasr.runs import RUNS, Run
from kasr.runs.integrity import newest_intact
from kasr.runs.staging import StagedRun
from kasr.tasks import task_of

if TYPE_CHECKING:
    from kasr.nn import SpeechModel
    from kasr.training.job import Job

PathLike = str | os.PathLike[str]


def train(
    recipe: PathLike | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    out: PathLike | None = None,
    restart: bool = False,
    reset_learning_rate: bool = False,
) -> Run:
    """Trains into `out` (by default `runs/<recipe name>`), or resumes what is there, then scores `data.test`.

    The recipe is a file, a packaged name, or a dict of sections. In a dict or an override, data may be rows in memory.
    """
    options, run = _open(recipe, overrides, out)
    place = cluster.current()
    if not place.is_chief:  # It follows the chief, and needs the run only for the tokens that it began with.
        earlier = None if restart else run
        options = run.continued(options, reset_learning_rate) if earlier and run.exists else options
        return _job(options, _prepare(options, earlier), run).fit()
    run.require_idle()
    if restart:
        data = _prepare(options, None)  # Check the data first, so that a mistake does not move the old run.
        run.move_aside()
        return _job(run.continued(options), data, run).fit()
    options = run.continued(options, reset_learning_rate)
    data = _prepare(options, run)
    # With several workers, the job has to tell the others that the run is finished.
    if place.size == 1 and not data.changed_sets(run) and run.is_finished_for(options):
        return run
    return _job(options, data, run, reset_learning_rate).fit()


def build(
    recipe: PathLike | Mapping[str, Any], overrides: Mapping[str, Any] | None = None, *, out: PathLike | None = None
) -> Job:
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


def create_model(
    name: str, classes: int, *, features: str | Mapping[str, Any] | None = None, **options: Any
) -> SpeechModel:
    """A registered speech model as a plain `keras.Model` with random weights. The last of `classes` is the blank.

    `options` are the keys of a recipe's `model` section, and `features` is its `features` section.
    """
    if not isinstance(classes, numbers.Integral) or classes < 2:
        raise UsageError(f"classes: expected the number of tokens plus one for the blank, found {classes!r}.")
    sections = check_speech_model({"name": name, **options}, features)

    from kasr.nn import SpeechModel

    return SpeechModel(*sections, int(classes))


def _open(
    recipe: PathLike | Mapping[str, Any], overrides: Mapping[str, Any] | None, out: PathLike | None
) -> tuple[Recipe, Run]:
    overrides = with_rows_stored(overrides or {})
    if isinstance(recipe, Mapping):
        options = check_recipe(with_rows_stored(recipe), overrides)
        default = RUNS / options.model.name
    else:
        path, options = find_recipe(recipe), load_recipe(recipe, overrides)
        own_run = Run(path.parent)
        default = own_run.folder if own_run.exists and path == own_run.recipe_file else RUNS / path.stem
    backends.require_trainable(options)
    if out is not None and isinstance(url := locate(out), Url):
        return options, StagedRun.open(url)
    return options, Run(Path(out) if out is not None else default)


def _prepare(recipe: Recipe, earlier: Run | None) -> Any:
    """The checked data. A resumed run keeps the tokens and the splits that it began with."""
    saved = newest_intact(earlier.folder) if earlier else None
    earlier = earlier if saved and earlier and earlier.exists else None
    data = task_of(recipe.task).prepare(recipe, recipe.text.load(saved) if saved else None, earlier)
    data.require_trainable(recipe.data)
    if earlier:
        data.require_format_1_rows_unchanged(earlier)
    return data


def _job(recipe: Recipe, data: Any, run: Run, reset_learning_rate: bool = False) -> Job:
    from kasr.training.job import Job

    return Job(recipe, data, run, reset_learning_rate)

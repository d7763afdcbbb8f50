"""The checks that `kasr check` runs on a recipe or on DATA."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kasr.contracts import Normalization
from kasr.data.faults import blank, duplicates, overlong
from kasr.data.preparation import Prepared
from kasr.data.records import Dataset, Problem, Record, require_audio
from kasr.data.signs.inputs import check_sizes, common_size
from kasr.data.signs.preparation import too_many_tokens
from kasr.data.sources import read_source
from kasr.data.splits import measure
from kasr.errors import DataError
from kasr.io.remote import is_url
from kasr.recipe import Data, packaged_recipes
from kasr.text import normalize
from kasr.text.normalization import describe_tags, dropped_tags

#: Without a recipe the model's frame rate is unknown. Fast speech has about 25 characters a second.
MAX_CHARACTERS_PER_SECOND = 50


@dataclass(frozen=True)
class Findings:
    """`utterances` and `hours` count what is usable, over all splits. Audio that cannot be read has no hours."""

    utterances: int
    hours: float
    dropped_utterances: int
    dropped_hours: float
    problems: list[Problem]
    notes: list[str]


def names_recipe(target: str) -> bool:
    path = Path(target)
    packaged = not is_url(target) and not path.exists() and path.name in packaged_recipes()
    return packaged or path.suffix.lower() in (".yaml", ".yml")


def _findings(usable: list[Record], dropped: int, hours: float, problems: list[Problem], notes: list[str]) -> Findings:
    # One file may serve as several splits; its problems are listed once.
    problems = sorted(set(problems), key=lambda problem: (problem.file, problem.line or 0, problem.message))
    return Findings(len(usable), Dataset("", usable, []).hours, dropped, hours, problems, notes)


def check_prepared(data: Prepared, options: Data, recipe: str) -> Findings:
    """If the findings list no problem, training accepts the data."""
    usable, dropped = [example.record for example in data.examples], data.training_rows - len(data.examples)
    problems = [*data.unreadable, *data.unlearnable, *data.unspellable, *data.bad_augmentation_files, *data.warnings]
    for dataset in data.scored_sets:
        usable += dataset.records
        problems += dataset.problems
        dropped += len(dataset.problems)
    try:
        data.require_trainable(options)
    except DataError as error:
        problems = problems or [Problem(recipe, None, " ".join(str(error).split()))]
    return _findings(usable, dropped - len(data.set_aside), data.dropped_hours, problems, data.notes)


def check_data(source: str, tiers: Sequence[str] = ()) -> Findings:
    dataset = measure(read_source(source, role="", tiers=tiers))
    if not any("audio" in record.inputs for record in dataset.records):
        check_sizes(dataset, common_size(dataset.records))
        checked = (too_many_tokens(each, each.targets.values(), str.split) or each for each in dataset.records)
        dataset = Dataset.of(dataset.name, [*dataset.problems, *checked])
        return _findings(dataset.records, len(dataset.problems), 0.0, dataset.problems, [])
    require_audio(dataset.records)
    usable, problems, seconds, rules = [], list(dataset.problems), 0.0, Normalization()
    for record in dataset.records:
        text = normalize(record.text, rules)
        if problem := blank(record, text) or overlong(record) or _text_too_long(record, text):
            problems.append(problem)
            seconds += record.seconds
        else:
            usable.append(record)
    tags = dropped_tags((record.text for record in dataset.records), rules)
    notes = [describe_tags(tags, "text.normalize.tags=keep")] if tags else []
    return _findings(usable, len(problems), seconds / 3600, problems + duplicates(dataset.records), notes)


def _text_too_long(record: Record, text: str) -> Problem | None:
    if len(text) <= max(1, MAX_CHARACTERS_PER_SECOND * record.seconds):
        return None
    message = f"the text is too long for {record.id}: {len(text)} characters in {record.seconds:.2f} s."
    return record.problem(f"{message} Check that they belong together.")

"""What `kasr check` finds."""

from dataclasses import dataclass
from pathlib import Path

from kasr.contracts import Normalization
from kasr.data.preparation import Prepared
from kasr.data.records import Problem, Record
from kasr.data.signs.inputs import common_size, of_size
from kasr.data.sources import read_source
from kasr.data.splits import measure
from kasr.recipe import packaged_recipes
from kasr.text import normalize

#: Without a recipe there is no frame rate to go by. Fast speech has about 25 characters a second.
MAX_CHARACTERS_PER_SECOND = 50


@dataclass(frozen=True)
class Findings:
    """`utterances` and `hours` count what is usable, over all splits."""

    utterances: int
    hours: float
    problems: list[Problem]
    notes: list[str]


def names_recipe(target: str) -> bool:
    path = Path(target)
    return path.suffix.lower() in (".yaml", ".yml") or (not path.exists() and path.name in packaged_recipes())


def _findings(usable: list[Record], problems: list[Problem], notes: list[str]) -> Findings:
    # One file may serve as several splits; its faults are listed once.
    problems = sorted(set(problems), key=lambda problem: (problem.file, problem.line or 0, problem.message))
    return Findings(len(usable), sum(record.seconds for record in usable) / 3600, problems, notes)


def check_prepared(data: Prepared) -> Findings:
    usable = [example.record for example in data.examples]
    problems = [*data.unreadable, *data.unlearnable, *data.unspellable, *data.unmixable]
    for dataset in data.scored_sets:
        usable += dataset.records
        problems += dataset.problems
    return _findings(usable, problems, data.notes)


def check_data(source: str) -> Findings:
    dataset = measure(read_source(source, role=""))
    if not any("audio" in record.inputs for record in dataset.records):
        dataset = of_size(dataset, common_size(dataset.records))
        return _findings(dataset.records, dataset.problems, [])
    usable, problems = [], list(dataset.problems)
    for record in dataset.records:
        characters = len(normalize(record.text, Normalization()))
        if characters > max(1, MAX_CHARACTERS_PER_SECOND * record.seconds):
            message = f"the text is too long for {record.id}: {characters} characters in {record.seconds:.2f} s."
            problems.append(record.problem(f"{message} Check that they belong together."))
        else:
            usable.append(record)
    return _findings(usable, problems, [])

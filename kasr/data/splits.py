"""A recipe's data, read, measured and divided."""

import dataclasses
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kasr import console
from kasr.data.records import Dataset, Problem, Record
from kasr.data.signs.inputs import measure_signs
from kasr.data.sources import read_source
from kasr.errors import DataError, some_of
from kasr.recipe import Data

HELD_OUT = "held-out"


def measure(dataset: Dataset) -> Dataset:
    """The same data with its lengths filled in. Rows that cannot be read become problems."""
    from kasr.data.scanning import scan_records  # Loading a model passes through this module, and needs no scan.

    measured = Dataset(dataset.name, [], list(dataset.problems))
    speech = dataset.records and all("audio" in record.inputs for record in dataset.records)
    for row in (scan_records if speech else _measure_signs)(dataset.name, dataset.records):
        if isinstance(row, Problem):
            measured.problems.append(row)
        else:
            measured.records.append(row)
    measured.problems.sort(key=lambda problem: (problem.file, problem.line or 0))
    return measured


def _measure_signs(name: str, records: Sequence[Record]) -> Iterator[Record | Problem]:
    with console.progress(f"Reading {name}", len(records), log=False) as update:
        for done, record in enumerate(records):
            try:
                yield measure_signs(record)
            except DataError as error:
                yield record.problem(str(error))
            update(done)


def read_sets(sources: Iterable[str | os.PathLike[str]], role: str, limit: int | None = None) -> list[Dataset]:
    """Sets to score, each with at most `limit` rows and a name of its own."""
    sets: list[Dataset] = []
    seen: Counter[str] = Counter()
    for source in sources:
        dataset = measure(read_source(source, role, limit))
        seen[dataset.name] += 1
        suffix = f" ({seen[dataset.name]})" * (seen[dataset.name] > 1)
        sets.append(dataclasses.replace(dataset, name=dataset.name + suffix))
    return sets


def require_whole(sets: Sequence[Dataset]) -> Sequence[Dataset]:
    """A score over fewer rows than the user listed would mislead, so bad rows are an error here."""
    if problems := [problem for dataset in sets for problem in dataset.problems]:
        listed = some_of(problems, separator="\n  ")
        raise DataError(f"{len(problems)} of the rows to score cannot be used, and none is left out:\n  {listed}")
    return sets


def read_train(data: Data) -> Dataset:
    train = Dataset("train", [], [])
    for source in data.train:
        left = data.limit.train and data.limit.train - len(train.records) - len(train.problems)
        if left != 0:
            dataset = measure(read_source(source, "train", left))
            train.records.extend(dataset.records)
            train.problems.extend(dataset.problems)
    return train


def hold_out(train: Dataset, data: Data) -> tuple[Dataset, Dataset, str]:
    """Train, dev, and a sentence on how they were parted. The choice does not depend on `train.seed`."""
    # Rows that lack something, such as extra translation text, could not be scored like the rest.
    fullest = max(map(_fields, train.records), default=0)
    records = [record for record in train.records if _fields(record) == fullest]
    if len(records) < 2:
        found = f" The first bad row is {train.problems[0]}" if train.problems else ""
        raise DataError(f"With no data.dev, data.train needs two usable utterances, found {len(records)}.{found}")
    wanted = min(len(records) - 1, max(1, round(len(records) * data.dev_share)))
    speakers = _dev_speakers(records, wanted)
    if speakers:
        chosen = {index for index, record in enumerate(records) if record.speaker in speakers}
        how = f"all those of {len(speakers)} speaker{'s' * (len(speakers) > 1)}"
    else:
        chosen = set(sorted(range(len(records)), key=lambda index: _rank(f"{index}"))[:wanted])
        how = "chosen at random, so its speakers may be in both"
    rest = [record for index, record in enumerate(records) if index not in chosen]
    rest += [record for record in train.records if _fields(record) < fullest]
    dev = [records[index] for index in sorted(chosen)][: data.limit.dev]
    note = f"No data.dev: held out {len(chosen):,} of the training utterances, {how}."
    return Dataset(train.name, rest, train.problems), Dataset(HELD_OUT, dev, []), note


def read_dev(data: Data) -> list[Dataset]:
    return read_sets(data.dev, "dev", data.limit.dev) if data.dev else [hold_out(read_train(data), data)[1]]


def _fields(record: Record) -> int:
    if record.sound is not None and not (record.sound and record.text.strip()):
        return 0  # Training skips it, and it would only count as errors in dev.
    return 0 if "source" in record.inputs else 2 * len(record.inputs) + len(record.targets)


def _rank(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()


def _dev_speakers(records: Sequence[Record], wanted: int) -> set[str | None]:
    """Whole speakers with about `wanted` utterances; none if that would cost over a third of the data."""
    counts = Counter(record.speaker for record in records)
    chosen: set[str | None] = set()
    total, most = 0, min(len(records) - 1, max(wanted, len(records) // 3))
    for speaker in sorted(filter(None, counts), key=_rank):
        if total < wanted and total + counts[speaker] <= most:
            chosen.add(speaker)
            total += counts[speaker]
    return chosen if 2 * total >= wanted else set()

"""A recipe's data, read, measured and divided."""

import dataclasses
import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kasr.contracts import Normalization
from kasr.data.clips import Clips, among, identities, records_in, rows_of
from kasr.data.faults import overlap, place_of
from kasr.data.in_memory import as_sources
from kasr.data.records import Dataset, Problem, Record, digest_of
from kasr.data.scanning import scan_records
from kasr.data.sources import read_source
from kasr.errors import DataError, UsageError, some_of
from kasr.recipe import Data
from kasr.runs import Run

HELD_OUT = "held-out"


@dataclass
class Splits:
    """`listed` counts the rows of `data.train`, and `set_aside` those of them that are dev or test data."""

    train: Dataset
    dev: list[Dataset]
    test: list[Dataset]
    report: list[Dataset]
    listed: int
    set_aside: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Rows to score that the training data listed too.
    overlap: list[Problem] = field(default_factory=list)


def measure(dataset: Dataset) -> Dataset:
    """The same data with its lengths and identities filled in. Rows that cannot be read become problems."""
    measured = Dataset(dataset.name, [], list(dataset.problems))
    for row in scan_records(dataset.name, dataset.records):
        if isinstance(row, Problem):
            measured.problems.append(row)
        else:
            measured.records.append(row)
    measured.problems.sort(key=lambda problem: (problem.file, problem.line or 0))
    return measured


def read_sets(data: Any, role: str, limit: int | None = None) -> list[Dataset]:
    """Sets to score, from sources or from rows in memory. Each has at most `limit` rows, and a name of its own."""
    sets: list[Dataset] = []
    seen: Counter[str] = Counter()
    for source in as_sources(data, role):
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


def divide(data: Data, rules: Normalization, earlier: Run | None = None) -> tuple[Splits, Clips]:
    """A new run's splits, or those of the `earlier` run that goes on; and the record of them to store."""
    stored = Clips.read(earlier.folder) if earlier else None
    format_1 = stored.format_1 if stored else earlier is not None
    train = _read_train(data)
    dev, test, report = (
        read_sets(getattr(data, role), role, getattr(data.limit, role)) for role in ("dev", "test", "report")
    )
    splits = Splits(train, dev, test, report, len(train.records) + len(train.problems))
    if not format_1:
        _obey_split_column(splits, data)
        _leave_out_overlap(splits, data)
    if not splits.dev:
        _hold_out(splits, data, stored, format_1)
    if stored:
        _set_aside(splits, among(train.records, stored.left_out["clip"]) & ~among(train.records, stored.train["clip"]))
    rows = [rows_of(each, rules) for each in (train.records, records_in(splits.dev), records_in(splits.test))]
    left_out = rows_of(splits.set_aside, rules)
    if stored and earlier:
        _refuse_new_rows(train.records, rows[0], stored.train, earlier)
        rows[0], left_out = stored.train, np.union1d(left_out, stored.left_out)  # What it has learnt from stays so.
    _note_shared_clips(splits, rows[0]["clip"])
    return splits, Clips(rows[0], rows[1], rows[2], left_out, format_1)


def own_sets(run: Run, role: str) -> list[Dataset]:
    """A run's dev or test data, whatever has become of its training rows."""
    data, stored = run.data, Clips.read(run.folder)
    if sources := getattr(data, role):
        return read_sets(sources, role, getattr(data.limit, role))
    if role == "test" and not (stored and len(stored.test)):
        return []
    splits = Splits(_read_train(data), [], [], [], 0)
    if stored and not stored.format_1:
        _obey_split_column(splits, data)
    if role == "dev" and not splits.dev:
        _hold_out(splits, data, stored, format_1=True)
    return getattr(splits, role)


def _read_train(data: Data) -> Dataset:
    train = Dataset("train", [], [])
    for source in data.train:
        left = data.limit.train and data.limit.train - len(train.records) - len(train.problems)
        if left != 0:
            dataset = measure(read_source(source, "train", left, whole=True))
            train.records.extend(dataset.records)
            train.problems.extend(dataset.problems)
    return train


def _set_aside(splits: Splits, chosen: Iterable[bool]) -> list[Record]:
    """Takes those rows out of the training data, and returns them."""
    pairs = list(zip(splits.train.records, chosen, strict=True))
    splits.train.records[:] = [record for record, aside in pairs if not aside]
    splits.set_aside += (taken := [record for record, aside in pairs if aside])
    return taken


def _distinct(records: Sequence[Record]) -> list[Record]:
    return [records[index] for index in np.sort(np.unique(identities(records), return_index=True)[1])]


def _obey_split_column(splits: Splits, data: Data) -> None:
    for role in ("dev", "test"):
        if rows := _set_aside(splits, [record.split == role for record in splits.train.records]):
            used = "" if getattr(splits, role) else f", and are the {role} data"
            splits.notes.append(f"Left out of training: {len(rows):,} rows whose split is {role}{used}.")
            if used:
                setattr(splits, role, [Dataset(role, _distinct(rows)[: getattr(data.limit, role)], [])])


def _leave_out_overlap(splits: Splits, data: Data) -> None:
    training, chosen = splits.train.records, set[int]()
    for role in ("dev", "test"):
        for dataset, source in itertools.zip_longest(getattr(splits, role), getattr(data, role)):
            found = overlap(training, dataset.records)
            is_subset = (among(dataset.records, identities(training)) | (identities(dataset.records) == 0)).all()
            if (source in data.train and is_subset) or (
                2 * len(found) > len(training) and (is_subset or len(found) == len(training))
            ):
                continue  # an overfitting check
            chosen |= found.keys()
            for other, record in {
                id(found[id(each)]): (found[id(each)], each) for each in training if id(each) in found
            }.values():
                message = f"the {role} clip {other.id} is also in the training data, as {place_of(record)}"
                splits.overlap.append(other.problem(f"{message}, where it is left out. Remove one of them."))
    if rows := _set_aside(splits, [id(record) in chosen for record in training]):
        splits.notes.append(f"Left out of training: {len(rows):,} clips that are also dev or test data.")


def _hold_out(splits: Splits, data: Data, stored: Clips | None, format_1: bool) -> None:
    train = splits.train
    fullest = max(map(completeness, train.records), default=0)
    train.records.sort(key=lambda record: completeness(record) < fullest)
    candidates = [record for record in train.records if completeness(record) == fullest]
    if stored:
        dev, how = _distinct(list(itertools.compress(candidates, among(candidates, stored.dev["clip"])))), "as before"
        if not dev:
            raise DataError("None of the run's held-out dev clips is in data.train any more. Put them back.")
    elif len(clips := candidates if format_1 else _distinct(candidates)) < 2:
        found = f" The first bad row is {train.problems[0]}" if train.problems else ""
        notes = "".join(f" {note}" for note in splits.notes)
        raise DataError(f"With no data.dev, data.train needs two usable utterances, found {len(clips)}.{notes}{found}")
    elif format_1:
        dev, how = hold_out_as_format_1(candidates, data.dev_share), "as before"
    else:
        dev, how = hold_out(clips, data.dev_share)
    if format_1:  # A clip that was listed twice was on both sides.
        held = set(map(id, dev))
        _set_aside(splits, [id(record) in held for record in train.records])
    else:
        shared = overlap(train.records, dev)
        _set_aside(splits, [id(record) in shared for record in train.records])
    splits.dev = [Dataset(HELD_OUT, dev[: data.limit.dev], [])]
    splits.notes.append(f"No data.dev: held out {len(dev):,} of the training utterances, {how}.")


def _refuse_new_rows(records: Sequence[Record], rows: np.ndarray, known: np.ndarray, run: Run) -> None:
    new = ~np.isin(rows["clip"] ^ rows["text"], known["clip"] ^ known["text"])
    if new.any():
        listed = some_of(map(place_of, itertools.compress(records, new)), separator="\n  ")
        raise UsageError(
            f"{run.folder} was started without these training rows, or with other text:\n  {listed}\n{ways_on(run)}"
        )


def ways_on(run: Run) -> str:
    return (
        f"To learn from the data as it is now, start again with --restart; or keep what was learnt, with "
        f"`init.from={run.folder} --out NEW`. To go on with this run, put its data back as it was."
    )


def _note_shared_clips(splits: Splits, trained: np.ndarray) -> None:
    for dataset in (*splits.dev, *splits.test):
        if (count := int(among(dataset.records, trained).sum())) == len(dataset.records) > 0:
            splits.notes.append(f"{dataset.name} is the training data, so its scores are only an overfitting check.")
        elif count:
            splits.notes.append(f"{count:,} clips of {dataset.name} are trained on, which flatters its scores.")
    test = records_in(splits.test)
    if count := int((among(test, identities(records_in(splits.dev))) & ~among(test, trained)).sum()):
        splits.notes.append(f"{count:,} test clips are also dev clips, which pick the best model.")
    splits.notes[:] = dict.fromkeys(splits.notes)


#: Whole speakers are held out only if they have between these multiples of the wanted number of clips.
CLOSE = (0.75, 1.3)


def completeness(record: Record) -> int:
    """Only the most complete rows are held out: extra translation text, say, could not be scored like the rest."""
    if "audio" in record.inputs and not (record.identity and record.text.strip()):
        return 0  # Training skips it, and it would only count as errors in dev.
    return 0 if "source" in record.inputs else 2 * len(record.inputs) + len(record.targets)


def hold_out(clips: Sequence[Record], share: float) -> tuple[list[Record], str]:
    """Some of the distinct `clips`, and a phrase on how. It goes by their identities, so other rows hardly matter."""
    wanted = _wanted(clips, share)
    counts, speakers, total = Counter(clip.speaker for clip in clips), set(), 0
    for speaker in sorted(filter(None, counts), key=_rank):
        if total < 0.9 * wanted and total + counts[speaker] <= min(len(clips) - 1, CLOSE[1] * wanted):
            speakers.add(speaker)
            total += counts[speaker]
    if total >= CLOSE[0] * wanted:
        how = f"all those of {len(speakers)} speaker{'s' * (len(speakers) > 1)}"
        return [clip for clip in clips if clip.speaker in speakers], how
    seen, ranks = defaultdict[str | None, int](int), {}
    for clip in sorted(clips, key=lambda clip: clip.identity or 0):
        ranks[clip.identity] = ((seen[clip.speaker] + 0.5) / counts[clip.speaker], digest_of(clip.speaker))
        seen[clip.speaker] += 1
    chosen = set(sorted(ranks, key=ranks.__getitem__)[:wanted])
    how = "some of each speaker" if any(counts) else "chosen at random"
    return [clip for clip in clips if clip.identity in chosen], f"{how}, so its speakers are not new to the model"


def hold_out_as_format_1(records: Sequence[Record], share: float) -> list[Record]:
    """The split that a run of format 1 had, and did not store. It goes by the rows' places."""
    wanted = _wanted(records, share)
    counts, speakers, total = Counter(record.speaker for record in records), set(), 0
    for speaker in sorted(filter(None, counts), key=_rank):
        if total < wanted and total + counts[speaker] <= min(len(records) - 1, max(wanted, len(records) // 3)):
            speakers.add(speaker)
            total += counts[speaker]
    if speakers and 2 * total >= wanted:
        return [record for record in records if record.speaker in speakers]
    return [records[index] for index in sorted(sorted(range(len(records)), key=_rank)[:wanted])]


def _wanted(records: Sequence[Record], share: float) -> int:
    return min(len(records) - 1, max(1, round(len(records) * share)))


def _rank(name: object) -> bytes:
    return hashlib.sha256(str(name).encode(errors="replace")).digest()

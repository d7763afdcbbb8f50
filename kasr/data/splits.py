"""Reads and measures a recipe's data, and divides it into training, dev and test splits.

Which rows are held out as dev data never depends on `train.seed`, so runs with different seeds can be compared.
"""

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
from kasr.io import console
from kasr.recipe import Data
from kasr.runs import Run

HELD_OUT = "held-out"
#: Entire speakers are held out only if their clips come to between these multiples of the wanted number.
SPEAKER_TOLERANCE = (0.75, 1.3)
_ABOUT_DRAFTS = (
    "a score would only measure agreement with that model. Correct some rows, or ask for that score with "
    "data.score_drafts=true or `kasr evaluate --drafts`."
)


@dataclass
class Splits:
    """`training_rows` counts the rows of `data.train`, and `set_aside` holds those that are dev or test data."""

    train: Dataset
    dev: list[Dataset]
    test: list[Dataset]
    report: list[Dataset]
    training_rows: int
    set_aside: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Rows that do not stop training, but are duplicated, in two splits, or silent or empty in an evaluation set.
    warnings: list[Problem] = field(default_factory=list)

    @property
    def scored_sets(self) -> list[Dataset]:
        return [*self.dev, *self.test, *self.report]


def measure(dataset: Dataset) -> Dataset:
    """The same data with its lengths and identities filled in. Rows that cannot be read become problems."""
    measured = Dataset.of(dataset.name, [*dataset.problems, *scan_records(dataset.name, dataset.records)])
    measured.problems.sort(key=lambda problem: (problem.file, problem.line or 0))
    return measured


def read_sets(
    data: Any, role: str, limit: int | None = None, tiers: Sequence[str] = (), drafts: bool = False
) -> list[Dataset]:
    """Evaluation sets, from sources or from rows in memory. Each has at most `limit` rows, and a unique name."""
    sets: list[Dataset] = []
    seen: Counter[str] = Counter()
    for source in as_sources(data, role):
        dataset = read_source(source, role, limit, tiers=tiers)
        dataset = measure(dataset if drafts else _without_drafts(dataset))
        seen[dataset.name] += 1
        suffix = f" ({seen[dataset.name]})" if seen[dataset.name] > 1 else ""
        sets.append(dataclasses.replace(dataset, name=dataset.name + suffix))
    return sets


def _without_drafts(dataset: Dataset) -> Dataset:
    checked = [record for record in dataset.records if not record.draft]
    if dataset.records and not checked:
        raise DataError(f"{dataset.name}: a model wrote all its texts, so {_ABOUT_DRAFTS}")
    if count := len(dataset.records) - len(checked):
        console.say(f"{dataset.name}: {count:,} rows are left out, since a model wrote their texts.")
    return dataclasses.replace(dataset, records=checked)


def _sets_of(data: Data, role: str) -> list[Dataset]:
    return read_sets(getattr(data, role), role, getattr(data.limit, role), data.tier, data.score_drafts)


def require_no_problems(sets: Sequence[Dataset]) -> Sequence[Dataset]:
    """A score over fewer rows than the user listed would mislead, so bad rows are an error here."""
    if problems := [problem for dataset in sets for problem in dataset.problems]:
        listed = some_of(problems, separator="\n  ")
        raise DataError(f"{len(problems)} of the evaluation rows cannot be used, and none is left out:\n  {listed}")
    return sets


def divide(data: Data, rules: Normalization, earlier: Run | None = None) -> tuple[Splits, Clips]:
    """The splits of a new run, or of the `earlier` run that resumes; and the record of their clips to store."""
    stored = Clips.read(earlier.folder) if earlier else None
    format_1 = stored.format_1 if stored else earlier is not None
    train = _read_train(data)
    dev, test, report = (_sets_of(data, role) for role in ("dev", "test", "report"))
    splits = Splits(train, dev, test, report, len(train.records) + len(train.problems))
    if not format_1:
        _apply_split_column(splits, data)
        _leave_out_overlap(splits, data)
    if not splits.dev:
        _hold_out(splits, data, stored, format_1)
    if stored:
        _set_aside(splits, among(train.records, stored.left_out["clip"]) & ~among(train.records, stored.train["clip"]))
    rows = [rows_of(each, rules) for each in (train.records, records_in(splits.dev), records_in(splits.test))]
    left_out = rows_of(splits.set_aside, rules)
    if stored and earlier:
        _refuse_new_rows(train.records, rows[0], stored.train, earlier)
        rows[0], left_out = stored.train, np.union1d(left_out, stored.left_out)  # Trained clips stay on record.
    _note_shared_clips(splits, rows[0]["clip"])
    return splits, Clips(rows[0], rows[1], rows[2], left_out, format_1)


def own_sets(run: Run, role: str) -> list[Dataset]:
    """A run's dev or test data, even if its training rows have changed."""
    data, stored = run.data, Clips.read(run.folder)
    if getattr(data, role):
        return _sets_of(data, role)
    if role == "test" and not (stored and len(stored.test)):
        return []
    splits = Splits(_read_train(data), [], [], [], 0)
    if stored and not stored.format_1:
        _apply_split_column(splits, data)
    if role == "dev" and not splits.dev:
        _hold_out(splits, data, stored, format_1=True)
    return getattr(splits, role)


def _read_train(data: Data) -> Dataset:
    train = Dataset("train", [], [])
    for source in data.train:
        remaining = data.limit.train and data.limit.train - len(train.records) - len(train.problems)
        if remaining != 0:
            dataset = measure(read_source(source, "train", remaining, all_splits=True, tiers=data.tier))
            train.records.extend(dataset.records)
            train.problems.extend(dataset.problems)
    return train


def _set_aside(splits: Splits, chosen: Iterable[bool]) -> list[Record]:
    """Removes the chosen rows from the training data, and returns them."""
    pairs = list(zip(splits.train.records, chosen, strict=True))
    splits.train.records[:] = [record for record, aside in pairs if not aside]
    splits.set_aside += (taken := [record for record, aside in pairs if aside])
    return taken


def _distinct(records: Sequence[Record]) -> list[Record]:
    return [records[index] for index in np.sort(np.unique(identities(records), return_index=True)[1])]


def _apply_split_column(splits: Splits, data: Data) -> None:
    for role in ("dev", "test"):
        if rows := _set_aside(splits, [record.split == role for record in splits.train.records]):
            used = "" if getattr(splits, role) else f", and are the {role} data"
            splits.notes.append(f"Left out of training: {len(rows):,} rows whose split is {role}{used}.")
            if used:
                dataset = Dataset(role, _distinct(rows)[: getattr(data.limit, role)], [])
                setattr(splits, role, [dataset if data.score_drafts else _without_drafts(dataset)])


def _leave_out_overlap(splits: Splits, data: Data) -> None:
    training, chosen = splits.train.records, set[int]()
    for role in ("dev", "test"):
        for dataset, source in itertools.zip_longest(getattr(splits, role), getattr(data, role)):
            found = overlap(training, dataset.records)
            is_subset = (among(dataset.records, identities(training)) | (identities(dataset.records) == 0)).all()
            if (source in data.train and is_subset) or (
                2 * len(found) > len(training) and (is_subset or len(found) == len(training))
            ):
                continue  # Evaluating on the training data itself is a deliberate overfitting check.
            chosen |= found.keys()
            last_match = {id(found[id(record)]): record for record in training if id(record) in found}
            for record in last_match.values():
                other = found[id(record)]
                message = f"the {role} clip {other.id} is also in the training data, as {place_of(record)}"
                splits.warnings.append(other.problem(f"{message}, where it is left out. Remove one of them."))
    if rows := _set_aside(splits, [id(record) in chosen for record in training]):
        splits.notes.append(f"Left out of training: {len(rows):,} clips that are also dev or test data.")


def _hold_out(splits: Splits, data: Data, stored: Clips | None, format_1: bool) -> None:
    train = splits.train
    most_complete = max(map(completeness, train.records), default=0)
    train.records.sort(key=lambda record: completeness(record) < most_complete)
    candidates = [record for record in train.records if completeness(record) == most_complete]
    if not (data.score_drafts or stored) and any(record.draft for record in candidates):
        candidates = [record for record in candidates if not record.draft]
        if len(candidates) < 2:
            raise DataError(f"With no data.dev, and a model's texts in data.train, {_ABOUT_DRAFTS}")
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
    # Format 1 held out rows, not clips, so a clip that was listed twice could be on both sides.
    held_out = set(map(id, dev)) if format_1 else overlap(train.records, dev)
    _set_aside(splits, [id(record) in held_out for record in train.records])
    splits.dev = [Dataset(HELD_OUT, dev[: data.limit.dev], [])]
    splits.notes.append(f"No data.dev: held out {len(dev):,} of the training utterances, {how}.")


def _refuse_new_rows(records: Sequence[Record], rows: np.ndarray, known: np.ndarray, run: Run) -> None:
    new = ~np.isin(rows["clip"] ^ rows["text"], known["clip"] ^ known["text"])
    if new.any():
        listed = some_of(map(place_of, itertools.compress(records, new)), separator="\n  ")
        cause = f"{run.folder} was started without these training rows, or with other text"
        raise UsageError(f"{cause}:\n  {listed}\n{resume_advice(run)}")


def resume_advice(run: Run) -> str:
    return (
        f"To learn from the data as it is now, start again with --restart; or keep what was learnt, with "
        f"`init.from={run.folder} --out NEW`. To resume this run, put its data back as it was."
    )


def _note_shared_clips(splits: Splits, trained: np.ndarray) -> None:
    for dataset in (*splits.dev, *splits.test):
        if (count := int(among(dataset.records, trained).sum())) == len(dataset.records) > 0:
            splits.notes.append(f"{dataset.name} is the training data, so its scores are only an overfitting check.")
        elif count:
            splits.notes.append(f"{count:,} clips of {dataset.name} are trained on, so its scores are optimistic.")
    test = records_in(splits.test)
    if count := int((among(test, identities(records_in(splits.dev))) & ~among(test, trained)).sum()):
        splits.notes.append(f"{count:,} test clips are also dev clips, which are used to select the best model.")
    splits.notes[:] = dict.fromkeys(splits.notes)


def completeness(record: Record) -> int:
    """Only the most complete rows are held out: extra translation text, say, could not be scored like the rest."""
    if "audio" in record.inputs and not (record.identity and record.text.strip()):
        return 0  # Training skips it, and it would only count as errors in dev.
    return 0 if "source" in record.inputs else 2 * len(record.inputs) + len(record.targets)


def hold_out(clips: Sequence[Record], fraction: float) -> tuple[list[Record], str]:
    """Picks dev clips from distinct `clips`, and describes how. It uses identities, so other rows hardly matter."""
    wanted = _dev_size(clips, fraction)
    counts, speakers, total = Counter(clip.speaker for clip in clips), set(), 0
    for speaker in sorted(filter(None, counts), key=_rank):
        if total < 0.9 * wanted and total + counts[speaker] <= min(len(clips) - 1, SPEAKER_TOLERANCE[1] * wanted):
            speakers.add(speaker)
            total += counts[speaker]
    if total >= SPEAKER_TOLERANCE[0] * wanted:
        how = f"all those of {len(speakers)} {'speakers' if len(speakers) > 1 else 'speaker'}"
        return [clip for clip in clips if clip.speaker in speakers], how
    seen, ranks = defaultdict[str | None, int](int), {}
    for clip in sorted(clips, key=lambda clip: clip.identity or 0):
        ranks[clip.identity] = ((seen[clip.speaker] + 0.5) / counts[clip.speaker], digest_of(clip.speaker))
        seen[clip.speaker] += 1
    chosen = set(sorted(ranks, key=ranks.__getitem__)[:wanted])
    how = "some of each speaker" if any(counts) else "chosen at random"
    return [clip for clip in clips if clip.identity in chosen], f"{how}, so its speakers are not new to the model"


def hold_out_as_format_1(records: Sequence[Record], fraction: float) -> list[Record]:
    """The dev rows that a run of format 1 held out, but did not store. The choice depends on the rows' positions."""
    wanted = _dev_size(records, fraction)
    counts, speakers, total = Counter(record.speaker for record in records), set(), 0
    for speaker in sorted(filter(None, counts), key=_rank):
        if total < wanted and total + counts[speaker] <= min(len(records) - 1, max(wanted, len(records) // 3)):
            speakers.add(speaker)
            total += counts[speaker]
    if speakers and 2 * total >= wanted:
        return [record for record in records if record.speaker in speakers]
    return [records[index] for index in sorted(sorted(range(len(records)), key=_rank)[:wanted])]


def _dev_size(records: Sequence[Record], fraction: float) -> int:
    return min(len(records) - 1, max(1, round(len(records) * fraction)))


def _rank(name: object) -> bytes:
    return hashlib.sha256(str(name).encode(errors="replace")).digest()

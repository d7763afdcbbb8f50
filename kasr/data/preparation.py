"""Everything that training needs from a recipe's data, and all that is wrong with it."""

import hashlib
import operator
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from kasr.data import splits
from kasr.data.clips import Clips, records_in, same_rows
from kasr.data.faults import blank, duplicates, overlong
from kasr.data.records import Dataset, Problem, Record, require_audio
from kasr.errors import DataError, KasrError, UsageError, some_of
from kasr.io import console
from kasr.recipe import Data, Recipe
from kasr.runs import Run
from kasr.text import Tokenizer, normalize
from kasr.text.normalization import describe_tags, dropped_tags


class Example:
    """A training row with its tokens. They are packed, since a list would take more memory than all the rest."""

    __slots__ = ("_packed", "frames_needed", "record")

    def __init__(self, record: Record, labels: Sequence[int], frames_needed: int) -> None:
        self.record, self.frames_needed = record, frames_needed
        self._packed = bytes(labels) if max(labels, default=0) < 256 else array("I", labels)

    @property
    def labels(self) -> list[int]:
        return list(self._packed)


@dataclass
class Prepared:
    tokenizer: Tokenizer
    examples: list[Any]
    dev: list[Dataset]
    test: list[Dataset]
    report: list[Dataset]
    #: Training rows that cannot be read, and those that are silent, empty, or beyond what the model could say.
    unreadable: list[Problem]
    unlearnable: list[Problem] = field(default_factory=list)
    #: Rows to score that have characters the model lacks. They are scored all the same.
    unspellable: list[Problem] = field(default_factory=list)
    #: Files that an augmentation was given and cannot read.
    unmixable: list[Problem] = field(default_factory=list)
    #: Rows that are used, but are repeated, in two splits, or silent or empty among those to score.
    doubtful: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The rows that `data.train` lists, those of them that are dev or test data, and the hours of those left out.
    training_rows: int = 0
    held_out_rows: int = 0
    dropped_hours: float = 0.0
    #: Sections of the recipe, with what the data decides filled in.
    derived: dict[str, Any] = field(default_factory=dict)
    #: The run's record of all these rows.
    clips: Any = None

    @classmethod
    def of(cls, divided: splits.Splits, clips: Clips, tokenizer: Tokenizer, examples: list[Any]) -> Self:
        return cls(
            tokenizer,
            examples,
            divided.dev,
            divided.test,
            divided.report,
            divided.train.problems,
            doubtful=divided.overlap,
            notes=divided.notes,
            training_rows=divided.listed,
            held_out_rows=len(divided.set_aside),
            clips=clips,
        )

    @property
    def hours(self) -> float:
        return sum(example.record.seconds for example in self.examples) / 3600

    @property
    def scored_sets(self) -> list[Dataset]:
        return [*self.dev, *self.test, *self.report]

    def fingerprint(self) -> str:
        """Changes with any training row's name, length or tokens."""
        digest = hashlib.sha256()
        for each in self.examples:
            digest.update(f"{each.record.id} {each.record.seconds:.3f} {each.labels}\n".encode(errors="replace"))
        return digest.hexdigest()

    def changed_sets(self, run: Run) -> set[str]:
        """Which of `dev` and `test` are not the rows that the run was last scored on. Format 1 counts as `test`."""
        if not (stored := Clips.read(run.folder)):
            return {"test"}
        return {role for role in ("dev", "test") if not same_rows(getattr(stored, role), getattr(self.clips, role))}

    def require_as_format_1_left_it(self, run: Run) -> None:
        """Such a run has no record of its rows, only their `fingerprint`, in which a lossy clip's length may differ."""
        if Clips.read(run.folder) or run.state["data_fingerprint"] == self.fingerprint():
            return
        clips = [each.record.inputs.get("audio") or each.record.inputs.get("video") for each in self.examples]
        if not self.unreadable and all(not each or str(each).lower().endswith((".wav", ".flac")) for each in clips):
            raise UsageError(f"The training rows have changed since {run.folder} began. {splits.ways_on(run)}")
        console.warn(f"The training rows of {run.folder}, or their lengths as they are decoded now, have changed.")

    def require_trainable(self, data: Data) -> None:
        """The one judgement that `check` and `train` share."""
        splits.require_whole(self.scored_sets)
        bad = [*self.unreadable, *self.unlearnable]
        if len(bad) > data.max_bad_share * self.training_rows:
            raise DataError(
                f"{len(bad):,} of {self.training_rows:,} training rows cannot be used, which is over "
                f"data.max_bad_share ({data.max_bad_share:g}). `kasr check` lists them all:\n  "
                + some_of(bad, separator="\n  ")
            )
        if not self.examples:
            reasons = some_of([*self.notes, *self.unlearnable], separator="\n  ")
            raise DataError(f"No training utterance is left:\n  {reasons}")


def frames_needed(labels: Sequence[int]) -> int:
    """CTC needs a frame for each label, and one for a blank between equal neighbours."""
    return max(1, len(labels) + sum(map(operator.eq, labels, labels[1:])))


def output_frames(recipe: Recipe, samples: int) -> int:
    return recipe.model.output_length(recipe.features.output_length(samples))


def prepare(recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
    """Reads all the data, and learns the tokens from its training part unless they are given."""
    data, unmixable = recipe.data, _check_augmentations(recipe)
    divided, clips = splits.divide(data, recipe.text.normalize, earlier)
    train, notes = divided.train, divided.notes
    records = records_in([train, *divided.dev, *divided.test, *divided.report])
    require_audio(records)
    if tags := dropped_tags((record.text for record in records), recipe.text.normalize):
        notes.append(describe_tags(tags, "text.normalize.tags=keep"))

    pairs = filter_lengths([(record, _tidy(record, recipe)) for record in train.records], data, notes)
    if pairs and not any(text for _, text in pairs):
        raise DataError("Every training transcript is empty. Check the manifest's transcript column.")
    faults = [blank(record, text, data.keep_empty) or overlong(record) for record, text in pairs]
    pairs = [pair for pair, fault in zip(pairs, faults, strict=True) if not fault]
    # With no text left there is nothing to learn tokens from; `require_trainable` says why.
    tokenizer = tokenizer or recipe.text.fit([text for _, text in pairs if text] or ["a"])
    prepared = Prepared.of(divided, clips, tokenizer, [])
    prepared.unmixable = unmixable
    prepared.unlearnable += filter(None, faults)

    prepared.unlearnable += _unknown_characters(_encode(pairs, recipe, prepared), tokenizer)
    prepared.dropped_hours = max(0.0, train.hours - prepared.hours)
    scored = [(record, _tidy(record, recipe)) for dataset in prepared.scored_sets for record in dataset.records]
    if pairs and getattr(recipe.text, "alphabet", None):
        prepared.unspellable += _unknown_characters(scored, tokenizer)
    elif pairs and (unseen := Counter(each for _, text in scored for each in text if each not in tokenizer.characters)):
        # That is no fault of the rows: any small sample lacks some rare characters.
        notes.append(
            f"Characters that only the rows to score have, and that count as errors: {some_of(map(_named, unseen))}."
        )
    _find_doubtful(prepared, data, scored)
    return prepared


def _tidy(record: Record, recipe: Recipe) -> str:
    text = normalize(record.text, recipe.text.normalize)
    return record.text if text == record.text else text  # One string then serves as both.


def _encode(pairs: Iterable[tuple[Record, str]], recipe: Recipe, prepared: Prepared) -> list[tuple[Record, str]]:
    """Makes an example of each row that the model could say. Returns those that have stray characters."""
    tokenizer, strays = prepared.tokenizer, []
    for record, text in pairs:
        if (labels := tokenizer.encode(text)) is None:
            if all(character in tokenizer.characters for character in text):
                message = "the text has a word that the tokens lack. Correct it, or use tokens that can spell."
                prepared.unlearnable.append(record.problem(message))
            else:
                strays.append((record, text))
            continue
        needed = frames_needed(labels)
        frames = output_frames(recipe, round(record.seconds * recipe.features.sample_rate))
        if needed <= frames:
            prepared.examples.append(Example(record, labels, needed))
        else:
            message = (
                f"the text is too long for {record.id}: it needs {needed} output frames, and "
                f"{record.seconds:.2f} s give {frames}. Correct it, subsample less, or use longer tokens."
            )
            prepared.unlearnable.append(record.problem(message))
    return strays


def _find_doubtful(prepared: Prepared, data: Data, scored: Iterable[tuple[Record, str]]) -> None:
    groups = [[example.record for example in prepared.examples], *(each.records for each in prepared.scored_sets)]
    doubts = {
        "duplicates": [problem for records in groups for problem in duplicates(records)],
        "rows to score that are silent or empty": [
            problem for record, text in scored if (problem := blank(record, text, data.keep_empty))
        ],
    }
    prepared.doubtful += [problem for problems in doubts.values() for problem in problems]
    if counts := [f"{what} ({len(set(problems)):,})" for what, problems in doubts.items() if problems]:
        prepared.notes.append(f"Used all the same, and listed by `kasr check`: {'; '.join(counts)}.")


def _check_augmentations(recipe: Recipe) -> list[Problem]:
    problems: list[Problem] = []
    for place, augmentation in enumerate(recipe.augment):
        try:
            problems += augmentation.check()
        except KasrError as error:
            raise type(error)(f"augment.{place} ({augmentation.name}): {error}") from error
    return problems


def filter_lengths(pairs: list[tuple[Record, str]], data: Data, notes: list[str]) -> list[tuple[Record, str]]:
    def broken_limit(record: Record, text: str) -> str | None:
        if record.seconds < data.min_seconds:
            return f"shorter than data.min_seconds ({data.min_seconds:g})"
        if data.max_seconds and record.seconds > data.max_seconds:
            return f"longer than data.max_seconds ({data.max_seconds:g})"
        if data.max_characters and len(text) > data.max_characters:
            return f"longer than data.max_characters ({data.max_characters})"
        return None

    reasons = [broken_limit(*pair) for pair in pairs]
    for reason, count in Counter(filter(None, reasons)).items():
        notes.append(f"Dropped {count:,} of {len(pairs):,} training utterances as {reason}.")
    return [pair for pair, reason in zip(pairs, reasons, strict=True) if not reason]


def _unknown_characters(pairs: Iterable[tuple[Record, str]], tokenizer: Tokenizer) -> list[Problem]:
    strays = [(record, [each for each in text if each not in tokenizer.characters]) for record, text in pairs]
    counts = Counter(character for _, characters in strays for character in characters)

    def describe(character: str) -> str:
        return f"{_named(character)[:-1]}, {counts[character]} in all)"

    return [
        record.problem(
            f"the model's alphabet lacks {some_of(map(describe, dict.fromkeys(characters)), 3)}. "
            "Correct the text, or add it to text.alphabet or the training text."
        )
        for record, characters in strays
        if characters
    ]


def _named(character: str) -> str:
    return f"{character!r} (U+{ord(character):04X} {unicodedata.name(character, 'unnamed')})"

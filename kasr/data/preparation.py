"""Prepares a recipe's speech data for training, and collects every problem in it."""

import hashlib
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from kasr.data import splits
from kasr.data.clips import Clips, records_in
from kasr.data.faults import blank, duplicates, overlong
from kasr.data.records import Problem, Record, require_audio
from kasr.errors import DataError, KasrError, UsageError, some_of
from kasr.io import console
from kasr.recipe import Data, Recipe
from kasr.runs import Bundle, Run, model_folder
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
class Prepared(splits.Splits):
    """A recipe's splits, with the tokenizer, the training examples, and every problem found in the data."""

    _: KW_ONLY
    tokenizer: Tokenizer
    #: The run's record of which clips are in which split.
    clips: Clips
    examples: list[Any] = field(default_factory=list)
    #: Training rows that are silent or empty, or whose text the model could not output.
    unlearnable: list[Problem] = field(default_factory=list)
    #: Evaluation rows that have characters the model lacks. They are still scored.
    unspellable: list[Problem] = field(default_factory=list)
    #: Files that an augmentation was given and cannot read.
    bad_augmentation_files: list[Problem] = field(default_factory=list)
    #: The duration of the training rows that were left out.
    dropped_hours: float = 0.0
    #: Sections of the recipe, with the values that depend on the data filled in.
    derived: dict[str, Any] = field(default_factory=dict)

    @property
    def unreadable(self) -> list[Problem]:
        return self.train.problems

    @property
    def hours(self) -> float:
        return sum(example.record.seconds for example in self.examples) / 3600

    def fingerprint(self) -> str:
        """A digest that changes with any training row's name, duration or tokens."""
        digest = hashlib.sha256()
        for each in self.examples:
            digest.update(f"{each.record.id} {each.record.seconds:.3f} {each.labels}\n".encode(errors="replace"))
        return digest.hexdigest()

    def changed_sets(self, run: Run) -> set[str]:
        """Which of `dev` and `test` are not the rows that the run was last scored on. Format 1 counts as `test`."""
        if not (stored := Clips.read(run.folder)):
            return {"test"}
        pairs = {"dev": (stored.dev, self.clips.dev), "test": (stored.test, self.clips.test)}
        return {role for role, (old, new) in pairs.items() if not np.array_equal(np.sort(old), np.sort(new))}

    def require_format_1_rows_unchanged(self, run: Run) -> None:
        """Checks that the training rows of a format 1 run have not changed.

        Such a run stored only their `fingerprint`, in which a lossy clip's duration may differ from today's.
        """
        if Clips.read(run.folder) or run.state["data_fingerprint"] == self.fingerprint():
            return
        clips = [each.record.inputs.get("audio") or each.record.inputs.get("video") for each in self.examples]
        if not self.unreadable and all(not each or str(each).lower().endswith((".wav", ".flac")) for each in clips):
            raise UsageError(f"The training rows have changed since {run.folder} began. {splits.resume_advice(run)}")
        console.warn(f"The training rows of {run.folder}, or their lengths as they are decoded now, have changed.")

    def require_trainable(self, data: Data) -> None:
        """Raises `DataError` if the data cannot be trained on. `kasr check` and `kasr train` both decide by this."""
        splits.require_no_problems(self.scored_sets)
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


def output_frames(recipe: Recipe, samples: int) -> int:
    return recipe.model.output_length(recipe.features.output_length(samples))


def prepare(recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
    """Reads all the data, and learns the tokens from its training part unless they are given."""
    data, bad_augmentation_files = recipe.data, _check_augmentations(recipe)
    divided, clips = splits.divide(data, recipe.text.normalize, earlier)
    train, notes = divided.train, divided.notes
    records = records_in([train, *divided.scored_sets])
    require_audio(records)
    if tags := dropped_tags((record.text for record in records), recipe.text.normalize):
        notes.append(describe_tags(tags, "text.normalize.tags=keep"))

    pairs = filter_lengths([(record, _normalized(record, recipe)) for record in train.records], data, notes)
    if pairs and not any(text for _, text in pairs):
        raise DataError("Every training transcript is empty. Check the manifest's transcript column.")
    faults = [blank(record, text, data.keep_empty) or overlong(record) for record, text in pairs]
    pairs = [pair for pair, fault in zip(pairs, faults, strict=True) if not fault]
    # With no text left there is nothing to learn tokens from; `require_trainable` reports why.
    tokenizer = tokenizer or _inherited_tokens(recipe) or recipe.text.fit([text for _, text in pairs if text] or ["a"])
    prepared = Prepared(
        **vars(divided), tokenizer=tokenizer, clips=clips, bad_augmentation_files=bad_augmentation_files
    )
    prepared.unlearnable += filter(None, faults)

    prepared.unlearnable += _unknown_characters(_encode(pairs, recipe, prepared), tokenizer)
    prepared.dropped_hours = max(0.0, train.hours - prepared.hours)
    scored = [(record, _normalized(record, recipe)) for dataset in prepared.scored_sets for record in dataset.records]
    if pairs and getattr(recipe.text, "alphabet", None):
        prepared.unspellable += _unknown_characters(scored, tokenizer)
    elif pairs and (unseen := Counter(each for _, text in scored for each in text if each not in tokenizer.characters)):
        # This is only a note, since any small training set lacks some rare characters.
        listed = some_of(map(_describe_character, unseen))
        notes.append(f"Characters that occur only in evaluation rows, and count as errors: {listed}.")
    _add_warnings(prepared, data, scored)
    _weigh_drafts(prepared, data.corrected_weight)
    return prepared


def _weigh_drafts(prepared: Prepared, corrected_weight: int) -> None:
    """Beside drafts, each row that a person wrote or corrected comes up that many times in an epoch."""
    if models := Counter(each.record.draft.model for each in prepared.examples if each.record.draft):
        prepared.notes.append(f"{models.total():,} training rows are model-labelled, by {some_of(models)}.")
        prepared.examples += [each for each in prepared.examples if not each.record.draft] * (corrected_weight - 1)


def _inherited_tokens(recipe: Recipe) -> Tokenizer | None:
    if not (recipe.text.inherits and recipe.init):
        return None
    folder = model_folder(recipe.init.source)
    if (name := Bundle.read(folder).text["name"]) != recipe.text.name:
        raise UsageError(f"text: {recipe.init.source} has no {recipe.text.name} to inherit. Set text.name to {name}.")
    return recipe.text.load(folder)


def _normalized(record: Record, recipe: Recipe) -> str:
    text = normalize(record.text, recipe.text.normalize)
    return record.text if text == record.text else text  # Sharing one string saves memory.


def _encode(pairs: Iterable[tuple[Record, str]], recipe: Recipe, prepared: Prepared) -> list[tuple[Record, str]]:
    """Adds an example for each row that the model could output. Returns the rows that have unknown characters."""
    tokenizer, unknown = prepared.tokenizer, []
    for record, text in pairs:
        if (labels := tokenizer.encode(text)) is None:
            if all(character in tokenizer.characters for character in text):
                message = "the text has a word that the tokens lack. Correct it, or use tokens that can spell."
                prepared.unlearnable.append(record.problem(message))
            else:
                unknown.append((record, text))
            continue
        needed = recipe.task.frames_needed(labels)
        frames = output_frames(recipe, round(record.seconds * recipe.features.sample_rate))
        if needed <= frames:
            prepared.examples.append(Example(record, labels, needed))
        else:
            message = (
                f"the text is too long for {record.id}: it needs {needed} output frames, and "
                f"{record.seconds:.2f} s give {frames}. Correct it, subsample less, or use longer tokens."
            )
            prepared.unlearnable.append(record.problem(message))
    return unknown


def _add_warnings(prepared: Prepared, data: Data, scored: Iterable[tuple[Record, str]]) -> None:
    groups = [[example.record for example in prepared.examples], *(each.records for each in prepared.scored_sets)]
    warnings = {
        "duplicates": [problem for records in groups for problem in duplicates(records)],
        "evaluation rows that are silent or empty": [
            problem
            for record, text in scored
            if record.is_transcribed and (problem := blank(record, text, data.keep_empty))
        ],
    }
    prepared.warnings += [problem for problems in warnings.values() for problem in problems]
    if counts := [f"{what} ({len(set(problems)):,})" for what, problems in warnings.items() if problems]:
        prepared.notes.append(f"Still used, but listed by `kasr check`: {'; '.join(counts)}.")


def _check_augmentations(recipe: Recipe) -> list[Problem]:
    problems: list[Problem] = []
    for index, augmentation in enumerate(recipe.augment):
        try:
            problems += augmentation.check()
        except KasrError as error:
            raise type(error)(f"augment.{index} ({augmentation.name}): {error}") from error
    return problems


def filter_lengths(pairs: list[tuple[Record, str]], data: Data, notes: list[str]) -> list[tuple[Record, str]]:
    def broken_limit(record: Record, text: str) -> str | None:
        if record.draft and record.draft.confidence < data.min_confidence:
            return f"drafts below data.min_confidence ({data.min_confidence:g})"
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
    unknown = [(record, [each for each in text if each not in tokenizer.characters]) for record, text in pairs]
    counts = Counter(character for _, characters in unknown for character in characters)

    def describe(character: str) -> str:
        return f"{_describe_character(character)[:-1]}, {counts[character]} in all)"

    return [
        record.problem(
            f"the model's alphabet lacks {some_of(map(describe, dict.fromkeys(characters)), 3)}. "
            "Correct the text, or add it to text.alphabet or the training text."
        )
        for record, characters in unknown
        if characters
    ]


def _describe_character(character: str) -> str:
    return f"{character!r} (U+{ord(character):04X} {unicodedata.name(character, 'unnamed')})"

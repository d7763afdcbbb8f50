"""A sign language recipe's data: the tasks that it allows, its tokens, and all that is wrong with it."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kasr.data.preparation import Prepared, filter_lengths
from kasr.data.records import Dataset, Problem, Record
from kasr.data.signs.contracts import TASKS, SignFeatures
from kasr.data.signs.inputs import common_size, of_size
from kasr.data.splits import divide
from kasr.errors import DataError, KasrError, UsageError
from kasr.recipe import Recipe
from kasr.runs import Bundle, Run, model_folder
from kasr.text import normalize
from kasr.text.joint import EXTRA, UNKNOWN

#: Of one sentence.
MAX_TOKENS = 2048


@dataclass(frozen=True, slots=True)
class SignExample:
    """`texts` are normalised. `labels` are the tokens of its text, or else of its gloss."""

    record: Record
    texts: dict[str, str]
    tasks: tuple[str, ...]
    labels: list[int]


def texts_of(record: Record, rules: Any) -> dict[str, str]:
    texts = {key: normalize(text, rules) for key, text in record.targets.items()}
    if "source" in record.inputs:
        texts["source"] = f"{EXTRA} {normalize(record.inputs['source'], rules)}"
    return texts


def tasks_of(record: Record, signs: Collection[str]) -> list[str]:
    """The tasks that a row can serve, where `signs` names the inputs that the model can use."""
    has = {*record.targets, *("sign" if key in signs else key for key in record.inputs)}
    return [task for task, needs in TASKS.items() if has.issuperset(needs)]


def scored_task(dataset: Dataset, tasks: Collection[str], signs: Collection[str], wanted: str | None) -> str:
    """`wanted`, or the first of a model's tasks that a row allows. Raises `DataError` unless every row does."""
    if any("audio" in record.inputs for record in dataset.records):
        raise DataError(f"{dataset.name}: this is speech, and the model is for sign language.")
    allowed = [tasks_of(record, signs) for record in dataset.records]
    ours = [task for task in TASKS if task in tasks]
    task = wanted or next((task for task in ours if any(task in each for each in allowed)), ours[0])
    for record, each in zip(dataset.records, allowed, strict=True):
        if task not in each:
            raise DataError(str(record.problem(f"{task} cannot be scored on this row: {_lack(task, [record])}")))
    return task


def _lack(task: str, records: Sequence[Record]) -> str:
    source, target = TASKS[task]
    if source == "sign" and any("video" in record.inputs and target in record.targets for record in records):
        return "a video needs an embedder. Train one such as phoenix_smkd, and set features.embedder to it."
    return f"it needs {'features or a video' if source == 'sign' else source}, with {target}."


def embedder_bundle(source: Path) -> tuple[Path, Bundle]:
    try:
        folder = model_folder(source)
    except KasrError as error:
        raise type(error)(f"The embedder: {error}") from error
    bundle = Bundle.read(folder)
    if bundle.options("models", "model").takes != "video":
        raise UsageError(f"The embedder: {source} is a {bundle.plugin['name']} model, which does not take video.")
    return folder, bundle


def prepare_signs(recipe: Recipe, tokenizer: Any = None, earlier: Run | None = None) -> Prepared:
    divided, clips = divide(recipe.data, recipe.text.normalize, earlier)
    train, scored, notes = divided.train, [divided.dev, divided.test, divided.report], divided.notes
    if any("audio" in record.inputs for record in train.records):
        raise DataError(f"data.train: this is speech, and {recipe.model.name} is for sign language.")
    features, signs = recipe.features, {"video"}
    if isinstance(features, SignFeatures):
        features = _derived_features(features, train)
        signs = {"features", "video"} if features.embedder else {"features"}
        train, scored = (
            of_size(train, features.size),
            [[of_size(each, features.size) for each in sets] for sets in scored],
        )
    tasks = _tasks(recipe, train, signs, notes)
    if (wanted := recipe.decode.task) and wanted not in tasks:
        served = any(wanted in tasks_of(record, signs) for record in train.records)
        remedy = "add it to model.tasks." if served else _lack(wanted, train.records)
        raise UsageError(f"decode.task: this run trains {', '.join(tasks)}, and not {wanted}: {remedy}")
    for dataset in (dataset for sets in scored for dataset in sets):
        scored_task(dataset, tasks, signs, recipe.decode.task)

    watched = any(TASKS[task][0] == "sign" for task in tasks)
    records = [_timed(record, features.frame_rate, watched) for record in train.records]
    pairs = filter_lengths([(record, max(record.targets.values(), key=len)) for record in records], recipe.data, notes)
    examples = []
    for record, _ in pairs:
        if own := tuple(task for task in tasks_of(record, signs) if task in tasks):
            used = {key for task in own for key in TASKS[task]} | ({"gloss"} if "sign2text" in own else set())
            texts = {key: text for key, text in texts_of(record, recipe.text.normalize).items() if key in used}
            examples.append(SignExample(record, texts, own, []))
    if unused := len(pairs) - len(examples):
        notes.append(f"Left out {unused:,} training rows that serve none of the tasks.")
    tokenizer = tokenizer or recipe.text.fit([text for each in examples for text in each.texts.values()] or ["a"])
    examples = [each for each in examples if not _too_long(each.record, each.texts, tokenizer, train)]
    for dataset in (dataset for sets in scored for dataset in sets):
        dataset.records[:] = [
            each
            for each in dataset.records
            if not _too_long(each, texts_of(each, recipe.text.normalize), tokenizer, dataset)
        ]
    for example in examples:
        example.labels.extend(tokenizer.encode(example.texts.get("text", example.texts.get("gloss"))))
    counts = Counter(task for example in examples for task in example.tasks)
    notes.append(
        f"Tasks: {', '.join(f'{task} ({counts[task]:,} rows)' for task in tasks)}; {tokenizer.blank_id:,} tokens."
    )
    if unknown := sum(UNKNOWN in tokenizer.encode(" ".join(each.texts.values())) for each in examples):
        notes.append(f"{unknown:,} training rows have <unk>. Check text.vocabulary, and text.normalize.case.")

    divided.train, (divided.dev, divided.test, divided.report) = train, scored
    prepared = Prepared.of(divided, clips, tokenizer, examples)
    prepared.derived = {
        "model": recipe.model.model_copy(update={"tasks": tasks}),
        "features": features if watched else features.model_copy(update={"size": None, "embedder": None}),
        "text": recipe.text.model_copy(update={"vocabulary": None, "codes": None}),
    }
    return prepared


def _too_long(record: Record, texts: dict[str, str], tokenizer: Any, dataset: Dataset) -> bool:
    """If so, it becomes one of the data's problems."""
    if problem := too_many_tokens(record, max(len(tokenizer.encode(text)) for text in texts.values())):
        dataset.problems.append(problem)
    return problem is not None


def too_many_tokens(record: Record, tokens: int) -> Problem | None:
    if tokens > MAX_TOKENS:
        return record.problem(f"{record.id} has {tokens:,} tokens, and the limit is {MAX_TOKENS:,}. Split it.")
    return None


def _derived_features(features: SignFeatures, train: Dataset) -> SignFeatures:
    if not features.embedder:
        return features.model_copy(update={"size": features.size or common_size(train.records)})
    folder, bundle = embedder_bundle(features.embedder)
    size = bundle.options("models", "model").embedding_size
    if features.size not in (None, size):
        raise UsageError(f"features.size: the embedder gives {size} values a frame, found {features.size}. Remove it.")
    return features.model_copy(update={"embedder": folder, "size": size, "frame_rate": 1 / bundle.frame_seconds})


def _tasks(recipe: Recipe, train: Dataset, signs: Collection[str], notes: list[str]) -> tuple[str, ...]:
    possible = {task for record in train.records for task in tasks_of(record, signs)}
    wanted = getattr(recipe.model, "tasks", ())
    if train.problems and not possible.issuperset(wanted or possible or TASKS):
        purpose = f" for {' and '.join(task for task in wanted if task not in possible)}" * bool(wanted)
        raise DataError(f"No training row can be used{purpose}. The first bad one is {train.problems[0]}")
    if not wanted and not possible:
        wanted = ("sign2gloss" if "gloss" in train.records[0].targets else "sign2text",)
    for task in wanted:
        if task not in possible:
            raise UsageError(f"model.tasks: no training row serves {task}: {_lack(task, train.records)}")
    if not wanted and "video" not in signs and any("video" in record.inputs for record in train.records):
        notes.append("The videos are not used, since features.embedder is not set.")
    return tuple(task for task in TASKS if task in (wanted or possible - {"text2gloss"}))


def _timed(record: Record, frame_rate: float, watched: bool) -> Record:
    seconds = record.shape[0] / frame_rate if "features" in record.inputs else record.seconds
    return dataclasses.replace(record, seconds=seconds * watched)

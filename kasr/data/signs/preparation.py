"""Prepares a sign language recipe's data: its tasks, its tokens, and every problem in it."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kasr.data.preparation import Prepared, filter_lengths
from kasr.data.records import Dataset, Problem, Record
from kasr.data.signs.contracts import TASKS, Landmarks, SignFeatures
from kasr.data.signs.inputs import check_sizes, common_size
from kasr.data.signs.landmarks import described, is_estimator, require_layout
from kasr.data.splits import divide
from kasr.errors import DataError, KasrError, UsageError
from kasr.recipe import Recipe
from kasr.runs import Bundle, Run, model_folder
from kasr.text import normalize
from kasr.text.joint import EXTRA, UNKNOWN, JointTokenizer

#: The limit for one sentence.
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
    """The tasks that a row can be used for, where `signs` names the inputs that the model can use."""
    has = {*record.targets, *("sign" if key in signs else key for key in record.inputs)}
    return [task for task, needs in TASKS.items() if has.issuperset(needs)]


def scored_task(dataset: Dataset, tasks: Collection[str], signs: Collection[str], wanted: str | None) -> str:
    """`wanted`, or the first of a model's tasks that a row allows. Raises `DataError` unless every row does."""
    if any("audio" in record.inputs for record in dataset.records):
        raise DataError(f"{dataset.name}: this is speech, and the model is for sign language.")
    allowed = [tasks_of(record, signs) for record in dataset.records]
    ordered = [task for task in TASKS if task in tasks]
    task = wanted or next((task for task in ordered if any(task in each for each in allowed)), ordered[0])
    for record, each in zip(dataset.records, allowed, strict=True):
        if task not in each:
            raise DataError(str(record.problem(f"{task} cannot be scored on this row: {_missing_for(task, [record])}")))
    return task


def _missing_for(task: str, records: Sequence[Record]) -> str:
    source, target = TASKS[task]
    if source == "sign" and any("video" in record.inputs and target in record.targets for record in records):
        return "a video needs an embedder or an estimator. Set features.embedder, or features.estimator for landmarks."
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
    rules = recipe.text.normalize
    divided, clips = divide(recipe.data, rules, earlier)
    train, notes = divided.train, divided.notes
    if any("audio" in record.inputs for record in train.records):
        raise DataError(f"data.train: this is speech, and {recipe.model.name} is for sign language.")
    features, signs = recipe.features, {"video"}
    if isinstance(features, SignFeatures):
        features = _derived_features(features, train)
        takes_video = features.embedder or is_estimator(getattr(features, "estimator", None))
        signs = {"features", "video"} if takes_video else {"features"}
        for dataset in (train, *divided.scored_sets):
            check_sizes(dataset, features.size)
            _check_layouts(dataset, features)
    tasks = _tasks(recipe, train, signs, notes)
    if (wanted := recipe.decode.task) and wanted not in tasks:
        served = any(wanted in tasks_of(record, signs) for record in train.records)
        remedy = "add it to model.tasks." if served else _missing_for(wanted, train.records)
        raise UsageError(f"decode.task: this run trains {', '.join(tasks)}, and not {wanted}: {remedy}")
    for dataset in divided.scored_sets:
        scored_task(dataset, tasks, signs, recipe.decode.task)

    reads_signs = any(TASKS[task][0] == "sign" for task in tasks)
    records = [_with_seconds(record, features.frame_rate, reads_signs) for record in train.records]
    pairs = filter_lengths([(record, max(record.targets.values(), key=len)) for record in records], recipe.data, notes)
    examples = []
    for record, _ in pairs:
        if own := tuple(task for task in tasks_of(record, signs) if task in tasks):
            used = {key for task in own for key in TASKS[task]} | ({"gloss"} if "sign2text" in own else set())
            texts = {key: text for key, text in texts_of(record, rules).items() if key in used}
            examples.append(SignExample(record, texts, own, []))
    if unused := len(pairs) - len(examples):
        notes.append(f"Left out {unused:,} training rows that suit none of the tasks.")
    tokenizer = tokenizer or recipe.text.fit([text for each in examples for text in each.texts.values()] or ["a"])

    def fits(record: Record, texts: dict[str, str], dataset: Dataset) -> bool:
        """A row that has too many tokens is added to the dataset's problems."""
        if problem := too_many_tokens(record, texts.values(), tokenizer.encode):
            dataset.problems.append(problem)
        return problem is None

    examples = [each for each in examples if fits(each.record, each.texts, train)]
    for dataset in divided.scored_sets:
        dataset.records[:] = [each for each in dataset.records if fits(each, texts_of(each, rules), dataset)]
    for example in examples:
        example.labels.extend(tokenizer.encode(example.texts.get("text", example.texts.get("gloss"))))
    counts = Counter(task for example in examples for task in example.tasks)
    notes.append(
        f"Tasks: {', '.join(f'{task} ({counts[task]:,} rows)' for task in tasks)}; {tokenizer.blank_id:,} tokens."
    )
    is_joint = isinstance(tokenizer, JointTokenizer)
    if unknown := is_joint and sum(UNKNOWN in tokenizer.encode(" ".join(each.texts.values())) for each in examples):
        notes.append(f"{unknown:,} training rows have <unk>. Check text.vocabulary, and text.normalize.case.")

    derived = {
        "model": recipe.model.model_copy(update={"tasks": tasks}),
        "features": features if reads_signs else features.model_copy(update={"size": None, "embedder": None}),
        "text": recipe.text.model_copy(update={"vocabulary": None, "codes": None} if is_joint else {}),
    }
    return Prepared(**vars(divided), tokenizer=tokenizer, clips=clips, examples=examples, derived=derived)


def too_many_tokens(record: Record, texts: Iterable[str], tokenize: Callable[[str], Sized]) -> Problem | None:
    if (tokens := max(len(tokenize(text)) for text in texts)) > MAX_TOKENS:
        return record.problem(f"{record.id} has {tokens:,} tokens, and the limit is {MAX_TOKENS:,}. Split it.")
    return None


def _derived_features(features: SignFeatures, train: Dataset) -> SignFeatures:
    if isinstance(features, Landmarks):
        return described(features, train.records)
    if not features.embedder:
        return features.model_copy(update={"size": features.size or common_size(train.records)})
    folder, bundle = embedder_bundle(features.embedder)
    size = bundle.options("models", "model").embedding_size
    if features.size not in (None, size):
        raise UsageError(f"features.size: the embedder gives {size} values a frame, found {features.size}. Remove it.")
    return features.model_copy(update={"embedder": folder, "size": size, "frame_rate": 1 / bundle.frame_seconds})


def _check_layouts(dataset: Dataset, features: SignFeatures) -> None:
    kept = []
    for record in dataset.records:
        try:
            if "features" in record.inputs:
                require_layout(record.inputs["features"], features)
            kept.append(record)
        except DataError as error:
            dataset.problems.append(record.problem(str(error)))
    dataset.records[:] = kept


def _tasks(recipe: Recipe, train: Dataset, signs: Collection[str], notes: list[str]) -> tuple[str, ...]:
    possible = {task for record in train.records for task in tasks_of(record, signs)}
    wanted = getattr(recipe.model, "tasks", ())
    if train.problems and not possible.issuperset(wanted or possible or TASKS):
        purpose = f" for {' and '.join(task for task in wanted if task not in possible)}" if wanted else ""
        raise DataError(f"No training row can be used{purpose}. The first bad one is {train.problems[0]}")
    if not wanted and not possible:
        wanted = ("sign2gloss" if "gloss" in train.records[0].targets else "sign2text",)
    for task in wanted:
        if task not in possible:
            raise UsageError(f"model.tasks: no training row serves {task}: {_missing_for(task, train.records)}")
    if not wanted and "video" not in signs and any("video" in record.inputs for record in train.records):
        notes.append("The videos are not used, since features.embedder is not set.")
    return tuple(task for task in TASKS if task in (wanted or possible - {"text2gloss"}))


def _with_seconds(record: Record, frame_rate: float, reads_signs: bool) -> Record:
    seconds = record.shape[0] / frame_rate if "features" in record.inputs else record.seconds
    return dataclasses.replace(record, seconds=seconds if reads_signs else 0.0)

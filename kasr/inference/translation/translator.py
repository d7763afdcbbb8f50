"""A sign language model that is ready to use: what it takes, and how it is scored."""

import copy
import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias, overload

import numpy as np

from kasr.data import Dataset, FeatureFile, Record, Video, VideoSegment
from kasr.data.signs.contracts import TASKS
from kasr.data.signs.preparation import MAX_TOKENS, scored_task, texts_of
from kasr.decoding import Translation
from kasr.errors import DataError, UsageError, suggest
from kasr.inference.model import InferenceModel
from kasr.inference.runners import Runner
from kasr.io import console
from kasr.recipe.loading import check_decode, stored_decode
from kasr.recipe.schema import SignDecode
from kasr.runs import Bundle
from kasr.scoring import Scores
from kasr.scoring.translation import Sentence, TranslationScores, clean_phoenix, compare_all, overlap
from kasr.text import normalize
from kasr.text.joint import END, EXTRA, JointTokenizer, desegment

Input: TypeAlias = str | os.PathLike[str] | np.ndarray | FeatureFile | VideoSegment

BEAM = 4
#: A batch holds at most this many hypotheses, and this many frames or tokens.
BATCH_HYPOTHESES, BATCH_FRAMES = 256, 8192


@dataclass(frozen=True)
class ReferenceScore:
    """A model's loss, -log P, for a given sentence, and the frames of its words if the input is signing."""

    loss: float | None
    spans: Sequence[tuple[int, int]] = ()


class Translator(InferenceModel):
    """What `kasr.load` returns for a sign language model."""

    kind, command = "sign language translator", "translate"
    metrics: ClassVar[tuple[str, ...]] = (*InferenceModel.metrics, "bleu", "chrf")
    batch_frames: ClassVar[int] = BATCH_FRAMES
    tokenizer: JointTokenizer

    def __init__(self, bundle: Bundle, tokenizer: Any, runner: Runner, folder: Path | None = None) -> None:
        super().__init__(bundle, tokenizer, runner, folder)
        self.options = stored_decode(SignDecode, bundle.decode)
        self.tasks: tuple[str, ...] = tuple(bundle.model["tasks"])

    @property
    @abstractmethod
    def signs(self) -> set[str]:
        """Which of a row's `features` and `video` it can use."""

    @abstractmethod
    def read(self, signing: Video | np.ndarray | FeatureFile, keep: bool = False) -> np.ndarray:
        """What its network takes for one sentence. With `keep`, a video's features are cached."""

    @abstractmethod
    def decode(self, task: str, inputs: Sequence[np.ndarray]) -> list[Translation]:
        """Translates one batch of network inputs."""

    def decode_with_references(
        self, task: str, inputs: Sequence[np.ndarray], references: Sequence[list[int]]
    ) -> list[tuple[Translation, ReferenceScore]]:
        """Translates a batch without word times or attention, and scores each reference by teacher forcing."""
        raise NotImplementedError

    @property
    def beam(self) -> int:
        return self.options.beam or BEAM

    def with_decoding(self, **options: Any) -> Self:
        """The same model with other keys of a recipe's `decode` section, such as `beam` and `length_penalty`."""
        if not options:
            return self
        model = copy.copy(self)
        model.options = check_decode(SignDecode, dict(self.options) | options)
        model.check()
        return model

    def with_embedder(self, embedder: str | os.PathLike[str]) -> Self:
        raise UsageError(f"This {self.kind} takes no embedder.")

    def greedy(self) -> Self:
        return self.portable().with_decoding(beam=1)

    def check(self) -> None:
        if self.options.task:
            self._known(self.options.task)

    def monitor(self, dev: Sequence[Dataset]) -> str:
        return "wer" if self.task_for(dev[0]).endswith("gloss") else "bleu"

    def task_for(self, dataset: Dataset) -> str:
        return scored_task(dataset, self.tasks, self.signs, self.options.task)

    def task_of(self, signing: bool, task: str | None = None) -> str:
        """`task`, or the stored or first one for that kind of input."""
        if task:
            return self._known(task)
        for each in filter(None, (self.options.task, *self.tasks)):
            if (TASKS[each][0] == "sign") == signing:
                return each
        takes = "glosses or text" if signing else "features or video"
        raise UsageError(f"This model has learnt only {', '.join(self.tasks)}, so it takes {takes}.")

    @overload
    def translate(self, source: list[Any], task: str | None = None) -> list[Translation]: ...

    @overload
    def translate(self, source: Input, task: str | None = None) -> Translation: ...

    def translate(self, source: Input | list[Any], task: str | None = None) -> Translation | list[Translation]:
        """Takes a video, a folder of frames, features (a `.npy` file or an array), glosses, or a list of one kind."""
        if not isinstance(source, list):
            return self.translate([source], task)[0]
        if not source:
            return []
        task = self.task_of(_is_signing(source[0]), task)
        results = [Translation("")] * len(source)
        # Videos are large, so only a few are read at a time.
        count = max(1, self.batch_frames // 256) if TASKS[task][0] == "sign" else len(source)
        for start in range(0, len(source), count):
            read = enumerate((self.network_input(each, task) for each in source[start : start + count]), start)
            inputs = [(index, x) for index, x in read if x.ndim > 1 or len(x) > 1 + (task == "text2text")]  # not blank
            for batch in self._batches([len(x) for _, x in inputs]):
                for place, result in zip(batch, self.decode(task, [inputs[place][1] for place in batch]), strict=True):
                    results[inputs[place][0]] = result
        return results

    def network_input(self, source: Input, task: str) -> np.ndarray:
        if TASKS[task][0] == "sign":
            if not isinstance(source, str | os.PathLike | np.ndarray | FeatureFile | VideoSegment):
                raise UsageError(f"Expected a path or a NumPy array, found {type(source).__name__}.")
            return self.read(Path(source) if isinstance(source, str | os.PathLike) else source)
        if not isinstance(source, str):
            raise UsageError(f"{task} takes a sentence as a str, found {type(source).__name__}.")
        text = normalize(desegment(source).strip().removeprefix(EXTRA), self.text.normalize)
        tokens = self.tokenizer.encode(f"{EXTRA} {text}" if task == "text2text" else text)
        if len(tokens) > MAX_TOKENS:
            raise DataError(f"A sentence has {len(tokens):,} tokens; the limit is {MAX_TOKENS:,}. Split it.")
        return np.array([*tokens, END], np.int32)

    def record_input(self, record: Record, task: str) -> np.ndarray:
        source = source_of(record, task)
        try:
            return self.network_input(source, task) if isinstance(source, str) else self.read(source, keep=True)
        except DataError as error:
            raise DataError(str(record.problem(str(error)))) from error

    def score(self, dataset: Dataset) -> Scores:
        task, records = self.task_for(dataset), dataset.records
        source, target = TASKS[task]
        sizes = [each.shape[0] if source == "sign" else len(source_of(each, task).split()) for each in records]
        sentences: dict[int, Sentence] = {}
        with console.progress(f"Scoring {dataset.name}", len(records)) as update:
            for batch in self._batches(sizes):
                inputs = [self.record_input(records[index], task) for index in batch]
                texts = [texts_of(records[index], self.text.normalize)[target] for index in batch]
                labels = [[*self.tokenizer.encode(text), END] for text in texts]
                results = self.decode_with_references(task, inputs, labels)
                for index, x, tokens, result in zip(batch, inputs, labels, results, strict=True):
                    sentences[index] = self._sentence(records[index], target, len(tokens), len(x), *result)
                update(len(sentences))
        return self.pooled(task, [sentences[index] for index in range(len(records))])

    def pooled(self, task: str, sentences: Sequence[Sentence]) -> TranslationScores:
        lowercase = self.text.normalize.case != "keep"
        return TranslationScores(sentences, task=task, tokenize=self.options.bleu_tokenize, lowercase=lowercase)

    def compared(self, record: Record, target: str, output: str, **details: Any) -> Sentence:
        def normalized(text: str) -> str:
            return normalize(clean_phoenix(text) if record.cleanup and target == "gloss" else text, self.text.normalize)

        references = [record.targets[target], *(record.references if target == "text" else ())]
        return compare_all(record.id, references, output, normalize=normalized, spaced=target == "gloss", **details)

    def _sentence(
        self, record: Record, target: str, tokens: int, frames: int, found: Translation, forced: ReferenceScore
    ) -> Sentence:
        expected, match = (record.spans or {}).get(target, ()), None
        if expected and len(forced.spans) == len(expected):
            scale = record.shape[0] / frames  # An embedder gives fewer frames than the video has.
            match = overlap([(start * scale, end * scale) for start, end in forced.spans], expected, record.shape[0])
        details = {"speaker": record.speaker, "loss": forced.loss, "tokens": tokens}
        return self.compared(record, target, found.text, overlap=match, **details)

    def _batches(self, sizes: Sequence[int]) -> Iterator[list[int]]:
        """Indices grouped by size, largest first."""
        order = sorted(range(len(sizes)), key=lambda index: -sizes[index])
        while order:
            rows = max(1, min(BATCH_HYPOTHESES // self.beam, self.batch_frames // max(1, sizes[order[0]])))
            yield order[:rows]
            del order[:rows]

    def _known(self, task: str) -> str:
        if task not in TASKS:
            raise UsageError(f"There is no task '{task}'. {suggest(task, TASKS)}")
        if task not in self.tasks:
            raise UsageError(f"This model has learnt {', '.join(self.tasks)}, and not {task}.")
        return task

    def _store(self, folder: Path) -> dict[str, Any]:
        return {"decode": self.options.model_dump(mode="json")}


def source_of(record: Record, task: str) -> Any:
    """What `translate` takes for this row."""
    if TASKS[task][0] == "sign":
        return record.inputs["features" if "features" in record.inputs else "video"]
    return {**record.inputs, **record.targets}[TASKS[task][0]]


def _is_signing(source: Any) -> bool:
    """A str is a sentence unless it names a file, or looks as if it were meant to."""
    if not isinstance(source, str):
        return True
    return os.path.exists(source) or re.fullmatch(r"\S+\.(npy|pose|mp4|mov|avi|mkv|webm|png|jpg)", source) is not None

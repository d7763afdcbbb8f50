"""Batches of sign language. Each example gives a row for each of its tasks."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kasr.data.batching import Batches, BatchPlan
from kasr.data.loader import pad_rows
from kasr.data.records import Record
from kasr.data.signs.contracts import TASKS, Landmarks
from kasr.data.signs.preparation import SignExample
from kasr.recipe import Recipe
from kasr.text.joint import END, JointTokenizer

#: Reads a row's features or video frames, using the generator to choose among its copies or views.
Reader = Callable[[Record, np.random.Generator], np.ndarray]
_NO_TOKENS = np.zeros(0, np.int32)


class SignLoader(Batches):
    """Rows that read signs are under `sign/`, and rows that read tokens under `text/`.

    Each group has `inputs` and `targets` (tokens end in `<eos>`) with their lengths, and `tasks`, as indices into
    `TASKS`. Of an example's sign rows, the first also has the gloss as `labels`, for CTC.
    """

    def __init__(
        self,
        recipe: Recipe,
        examples: Sequence[SignExample],
        tokenizer: JointTokenizer,
        read: Reader,
        frame: np.ndarray,
    ) -> None:
        """`frame` has the shape and type of one frame that `read` gives."""
        super().__init__(recipe, examples, BatchPlan([len(example.labels) + 1 for example in examples], recipe.train))
        self._tokenizer, self._read = tokenizer, read
        empty = {"sign": frame[None][:0], "text": _NO_TOKENS}
        groups = {_group(task) for example in examples for task in example.tasks}
        self._empty = {group: empty[group] for group in sorted(groups)}
        self.specs = {
            name: ((None,) * min(2, array.ndim) + array.shape[2:], array.dtype.name)
            for name, array in self._batch([], 0).items()
        }

    def load(self, step: int, part: int = 0, replica: int = 0, replicas: int = 1) -> dict[str, np.ndarray]:
        return self._batch(self.shard(step, part, replica, replicas), step)

    def _batch(self, indices: Sequence[int], step: int) -> dict[str, np.ndarray]:
        rows = [row for own in self.each(self._rows, indices, [step] * len(indices)) for row in own]
        lengths = np.array([len(self.examples[index].labels) + 1 for index in indices] or [0], np.int32)
        batch = {"lengths": lengths, "seconds": np.zeros(len(lengths), np.float32)}
        for group, empty in self._empty.items():
            own = [row for row in rows if _group(row[0]) == group] or [("sign2text", empty, _NO_TOKENS, _NO_TOKENS)]
            tasks, *columns = zip(*own, strict=True)
            batch[f"{group}/tasks"] = np.array([list(TASKS).index(task) for task in tasks], np.int32)
            for name, column in zip(("input", "target", "label"), columns, strict=True):
                batch[f"{group}/{name}s"], batch[f"{group}/{name}_lengths"] = pad_rows(column)
        return batch

    def _rows(self, index: int, step: int) -> list[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        example: SignExample = self.examples[index]
        recipe: Any = self.recipe
        rng = np.random.default_rng([recipe.train.seed, step // self.plan.steps_per_epoch, index, 1])
        dropout = recipe.text.dropout if rng.uniform() < recipe.text.dropout_share else 0.0
        values = {
            key: np.array([*self._tokenizer.encode(text, rng, dropout), END], np.int32)
            for key, text in example.texts.items()
        }
        labels = _NO_TOKENS
        if _group(example.tasks[0]) == "sign":
            values["sign"] = self._augmented(self._read(example.record, rng), rng, self.progress(step))
            labels = values.get("gloss", labels)
            if getattr(recipe.model, "ctc_merge_repeats", False):
                labels = np.array([label for label, _ in itertools.groupby(labels)], np.int32)
        return [
            (task, values[TASKS[task][0]], values[TASKS[task][1]], _NO_TOKENS if position else labels)
            for position, task in enumerate(example.tasks)
        ]

    def _augmented(self, x: np.ndarray, rng: np.random.Generator, progress: float) -> np.ndarray:
        recipe: Any = self.recipe
        for augmentation in (each for each in recipe.augment if rng.uniform() < each.p):
            if isinstance(options := recipe.features, Landmarks) and options.shape:
                x = augmentation.apply_to_landmarks(x.reshape(len(x), -1, options.shape[-1]), options, rng, progress)
            else:
                x = augmentation.apply(x, rng, progress)
            x = x.reshape(len(x), -1).astype(np.float32)
        return x


def _group(task: str) -> str:
    return "sign" if TASKS[task][0] == "sign" else "text"

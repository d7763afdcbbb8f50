"""What every model that is ready to use has in common, whatever it takes and however it is run."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from kasr.bundle import Bundle
from kasr.contracts import Text
from kasr.data.clips import Clips, among
from kasr.data.records import Dataset
from kasr.data.splits import require_whole
from kasr.errors import KasrError, UsageError
from kasr.inference.runner import Runner
from kasr.scoring import Scores
from kasr.text import Tokenizer


class Loaded(ABC):
    """Training's validation, `evaluate` and the check of an export all decode through one of these."""

    #: What it is, and the command that uses it.
    kind: ClassVar[str]
    command: ClassVar[str]
    #: What its scores have, for `train.monitor`.
    metrics: ClassVar[tuple[str, ...]] = ("wer", "cer", "loss")
    #: The Keras network, which an export lacks.
    network: Any = None

    def __init__(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None = None) -> None:
        self.bundle, self.tokenizer, self.runner, self.folder = bundle, tokenizer, runner, folder
        self.text: Text = bundle.options("tokenizers", "text")

    @classmethod
    def of(cls, model: "Loaded") -> Self:
        """`model`, if it is of this kind."""
        return model if isinstance(model, cls) else model._refuse()

    @abstractmethod
    def with_decoding(self, **options: Any) -> Self:
        """The same model with other keys of a recipe's `decode` section."""

    @abstractmethod
    def greedy(self) -> Self:
        """The same model with its quickest search, and none of the files that others need."""

    @abstractmethod
    def check(self) -> None:
        """Fails now if a file or an option that decoding needs is unusable."""

    @abstractmethod
    def score(self, dataset: Dataset) -> Scores:
        """Every row counts, once."""

    @abstractmethod
    def _store(self, folder: Path) -> dict[str, Any]:
        """Copies the files that decoding needs, and returns the fields of `kasr.json` that name them."""

    def monitor(self, dev: Sequence[Dataset]) -> str:
        """The one of `metrics` that picks the best model, unless the recipe does."""
        return "wer"

    def portable(self) -> Self:
        """The same model, but `store` leaves out what a device could not use."""
        return self

    def evaluate(self, sets: Sequence[Dataset]) -> Scores:
        """Clips that it was trained on are marked so."""
        scored = {}
        for dataset in require_whole(sets):
            scores = self.score(dataset)
            pairs = zip(scores.details, among(dataset.records, self.trained), strict=True)
            details = [dataclasses.replace(each, trained_on=True) if seen else each for each, seen in pairs]
            scored[dataset.name] = dataclasses.replace(scores, details=details)
        return Scores.of_sets(scored)

    @functools.cached_property
    def trained(self) -> np.ndarray:
        """The identities of its training clips, as far as its run has recorded them."""
        clips = Clips.around(self.folder)
        return clips.train["clip"] if clips else np.zeros(0, np.uint64)

    def probe(self) -> np.ndarray | None:
        """Its output for a fixed input. A model folder stores that, to notice a change in its plugin's code."""
        return None

    def tuned_as(self, folder: Path) -> Self:
        """The same model with any language model that was tuned in `folder`, which is about to be replaced."""
        return self

    def store(self, folder: Path) -> Bundle:
        """Writes all but the weights and `kasr.json` into `folder`, and returns what that is to say."""
        self.tokenizer.save(folder)
        return dataclasses.replace(self.bundle, **self._store(folder))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.bundle.plugin["name"]
        raise UsageError(f"This {name} model is a {self.kind}. Use `kasr {self.command}`, or its {self.command}().")

    def transcribe(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse()

    def stream(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse()

    def align(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse()

    def translate(self, *args: Any, **kwargs: Any) -> Any:
        self._refuse()


def probe_values(*shape: int) -> np.ndarray:
    """From 0 to 1, and the same in every version of NumPy."""
    return np.random.RandomState(0).random_sample(shape).astype(np.float32)


def load_tokenizer(folder: Path, bundle: Bundle) -> Tokenizer:
    tokenizer: Tokenizer = bundle.options("tokenizers", "text").load(folder)
    if tokenizer.blank_id != bundle.blank_id:
        raise KasrError(
            f"{folder}: expected {bundle.blank_id + 1} tokens, found {len(tokenizer.tokens)}. "
            "Restore the tokenizer's files from a copy."
        )
    return tokenizer

"""What every model that is ready to use has in common, whatever it takes and however it is run."""

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self

import numpy as np

from kasr.contracts import Text
from kasr.data import Dataset, among
from kasr.data.clips import Clips
from kasr.data.splits import own_sets, read_sets, require_no_problems
from kasr.errors import KasrError, UsageError
from kasr.inference.runners import Runner
from kasr.runs import Bundle, enclosing_run
from kasr.runs.bundle import MARKER
from kasr.scoring import Scores
from kasr.text import Tokenizer

if TYPE_CHECKING:
    from kasr.nn import Network

PROBE_VALUES = 64
#: How far the probe's values may move, as a fraction of their spread. A stored model always runs in float32.
PROBE_TOLERANCE, MIXED_PRECISION_PROBE_TOLERANCE = 0.02, 0.25
_MIN_PROBE_SPREAD = 0.2


class InferenceModel(ABC):
    """The runtime half of a task. Validation, `evaluate` and the check of an export all decode through one."""

    #: What kind of model this is, and the command that uses it.
    kind: ClassVar[str]
    command: ClassVar[str]
    #: The metrics that its scores have, for `train.monitor`.
    metrics: ClassVar[tuple[str, ...]] = ("wer", "cer", "loss")

    def __init__(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None = None) -> None:
        self.bundle, self.tokenizer, self.runner, self.folder = bundle, tokenizer, runner, folder
        self.text: Text = bundle.options("tokenizers", "text")
        #: The dev and test data of a model that is being trained, and so has no run on disk to ask.
        self.training_sets: Mapping[str, Sequence[Dataset]] = {}

    @property
    def network(self) -> "Network":
        if self.runner.network is None:
            raise UsageError(f"{self.folder} is an export already. Name the run or model that it came from.")
        return self.runner.network

    @classmethod
    def of(cls, model: "InferenceModel") -> Self:
        """`model`, if it is of this kind."""
        return model if isinstance(model, cls) else model._wrong_kind()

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
        """Scores every row of the dataset exactly once."""

    @abstractmethod
    def _store(self, folder: Path) -> dict[str, Any]:
        """Copies the files that decoding needs, and returns the fields of `kasr.json` that name them."""

    def monitor(self, dev: Sequence[Dataset]) -> str:
        """The metric that picks the best model, unless the recipe names another."""
        return "wer"

    def portable(self) -> Self:
        """The same model, but `store` leaves out what a device could not use."""
        return self

    def evaluate(self, sets: Sequence[Dataset]) -> Scores:
        """Scores the sets, and marks the clips that the model was trained on."""
        scored = {}
        for dataset in require_no_problems(sets):
            scores = self.score(dataset)
            pairs = zip(scores.details, among(dataset.records, self.trained_clips), strict=True)
            details = [dataclasses.replace(each, trained_on=True) if seen else each for each, seen in pairs]
            scored[dataset.name] = dataclasses.replace(scores, details=details)
        return Scores.of_sets(scored)

    @functools.cached_property
    def trained_clips(self) -> np.ndarray:
        """The digests of the model's training clips, as far as its run has recorded them."""
        clips = Clips.for_model(self.folder)
        return clips.train["clip"] if clips else np.zeros(0, np.uint64)

    def own_sets(self, role: str) -> Sequence[Dataset]:
        """The `dev` or `test` data that its recipe named. Outside its run, a model still knows its corpora."""
        sets = self.training_sets.get(role, ())
        if run := self.folder and enclosing_run(self.folder):
            sets = own_sets(run, role)
        elif not sets and (sources := self.bundle.data.get(role)):
            sets = read_sets(sources, role)
        if not sets:
            raise UsageError(f"This model knows of no {role} data. Name a manifest, a corpus folder or CORPUS:SPLIT.")
        return sets

    def probe(self) -> np.ndarray | None:
        """The output for a fixed input. A model folder stores it, to detect a change in the plugin's code."""
        return None

    def tuned_as(self, folder: Path) -> Self:
        """The same model with any language model that was tuned in `folder`, which is about to be replaced."""
        return self

    def store(self, folder: Path) -> Bundle:
        """Writes all but the weights and `kasr.json` into `folder`, and returns the contents for `kasr.json`."""
        self.tokenizer.save(folder)
        return dataclasses.replace(self.bundle, **self._store(folder))

    def _wrong_kind(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.bundle.plugin["name"]
        raise UsageError(f"This {name} model is a {self.kind}. Use `kasr {self.command}`, or its {self.command}().")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """`kasr.load` returns any kind of model, so a call meant for another kind gets an explanation."""
            if name in ("transcribe", "stream", "utterances", "align", "translate"):
                return self._wrong_kind
            return object.__getattribute__(self, name)


def probe_values(*shape: int) -> np.ndarray:
    """Pseudo-random values from 0 to 1, which are the same in every version of NumPy."""
    return np.random.RandomState(0).random_sample(shape).astype(np.float32)


def take_probe(model: InferenceModel) -> dict[str, Any] | None:
    if (output := model.probe()) is None or not np.isfinite(output).all():
        return None
    mixed = model.network.dtype_policy.name != "float32"
    places = np.random.RandomState(0).randint(output.size, size=PROBE_VALUES)
    return {
        "shape": list(output.shape),
        "values": " ".join(f"{value:.4f}" for value in output.ravel()[places]),
        "tolerance": MIXED_PRECISION_PROBE_TOLERANCE if mixed else PROBE_TOLERANCE,
    }


def require_same_probe(model: InferenceModel, stored: dict[str, Any] | None, folder: Path) -> None:
    if not stored:
        return
    if (found := take_probe(model)) and found["shape"] == stored["shape"]:
        before, now = (np.array(each["values"].split(), float) for each in (stored, found))
        tolerance = max(stored["tolerance"], found["tolerance"])
        if np.sqrt(np.mean((now - before) ** 2)) <= tolerance * max(_MIN_PROBE_SPREAD, before.std()):
            return
    plugin = model.bundle.plugin
    raise KasrError(
        f"{folder}: these weights no longer give the output that they gave when they were saved, so the code of the "
        f"plugin '{plugin['name']}' ({plugin['package']}) has changed. Go back to that code, or train again. "
        f'To run them all the same, delete "probe" from {MARKER}.'
    )

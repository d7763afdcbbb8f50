"""What a task plugin provides. Its module imports no Keras: checks of data and exports pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kasr import registry
from kasr.bundle import Bundle
from kasr.contracts import Exporter, Tensor
from kasr.data.batching import Batches
from kasr.data.preparation import Prepared
from kasr.data.records import Record
from kasr.errors import UsageError
from kasr.inference import Loaded, Runner
from kasr.inference.loaded import load_tokenizer
from kasr.recipe import Recipe, choose
from kasr.runs import Run
from kasr.text import Tokenizer

Losses = dict[str, tuple[Tensor, Tensor]]


class Task(ABC):
    @abstractmethod
    def prepare(self, recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
        """Reads and checks the data, without Keras. A run that goes on is `earlier`, and gives its tokens."""

    @abstractmethod
    def open(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None) -> Loaded:
        """What `kasr.load` returns, which decodes and scores. Without Keras."""

    @abstractmethod
    def build(self, model: Any, features: Any, classes: int) -> Any:
        """The whole network, as a built `keras.Model` with `model_options` and `features_options`."""

    @abstractmethod
    def runner(self, network: Any) -> Runner:
        """Runs the network as it stands at each call."""

    @abstractmethod
    def batches(self, recipe: Recipe, examples: Sequence[Any], model: Loaded, loaded: Sequence[str]) -> Batches:
        """The training data. It also sets what the network learns from the data beforehand, unless `loaded`."""

    def initialize(self, network: Any) -> None:  # noqa: B027
        """Sets any published weights that a new run starts from."""

    @abstractmethod
    def losses(self, network: Any, batch: Mapping[str, Tensor], batches: Any) -> Losses:
        """Named (sum, count) pairs for one replica's share of a batch.

        Training minimises the total of sum / count, each taken over all replicas.
        """

    def weight(self, batch: Mapping[str, Tensor], losses: Losses) -> Tensor:
        """What a share counts for when the gradients of several batches are averaged."""
        return next(iter(losses.values()))[1]

    def verify(self, source: Any, export: Any, records: Sequence[Record], exporter: Exporter) -> dict[str, Any]:
        """Raises `ExportError` if the export differs from its source. Returns what `kasr.json` records of it."""
        raise UsageError("Models of this kind cannot be exported.")

    def findings(self, bundle: Bundle) -> list[str]:
        """What `verify` found, in sentences."""
        return []

    def instructions(self, bundle: Bundle) -> list[str]:
        """Lines for the model card, on how to get text from the signatures."""
        return []

    def scripts(self) -> dict[str, Path]:
        """Programs that run a TFLite export without kasr, by the name that they get in it."""
        return {}


def task_of(name: str) -> Task:
    return registry.load("tasks", name)()


def load_export(folder: Path, bundle: Bundle) -> Loaded:
    """Needs neither TensorFlow nor the model's plugin."""
    exporter = choose("exporters", (bundle.export or {}).get("format"), "export")
    return task_of(bundle.task).open(bundle, load_tokenizer(folder, bundle), exporter.open(folder), folder)

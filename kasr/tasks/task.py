"""The training half of a task. Its runtime half is a `kasr.inference.InferenceModel` of the same registered name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from kasr import registry
from kasr.contracts import Exporter
from kasr.data.batching import Batches
from kasr.data.preparation import Prepared
from kasr.data.records import Record
from kasr.errors import UsageError
from kasr.recipe import Recipe
from kasr.runs import Bundle, Run
from kasr.text import Tokenizer

if TYPE_CHECKING:
    from kasr.nn import Network


@dataclass(frozen=True)
class Description:
    """What is said about an export: sentences on what its verification found, and lines on how to get text from it."""

    findings: Sequence[str] = ()
    instructions: Sequence[str] = ()


class Task(ABC):
    """Its module imports no Keras, so that mistakes in the data are reported at once."""

    #: Programs that run a TFLite export without kasr, by the name that they get in it.
    scripts: ClassVar[Mapping[str, Path]] = {}

    @abstractmethod
    def prepare(self, recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
        """Reads and checks the data, without Keras. A run that is resumed is `earlier`, and gives its tokenizer."""

    @abstractmethod
    def build(self, model: Any, features: Any, classes: int) -> "Network":
        """The whole network, with all its weights made."""

    @abstractmethod
    def batches(self, recipe: Recipe, examples: Sequence[Any], model: Any, loaded: Sequence[str]) -> Batches:
        """The training data. It also measures the network's feature statistics, unless they were `loaded`."""

    def verify(self, source: Any, export: Any, records: Sequence[Record], exporter: Exporter) -> dict[str, Any]:
        """Raises `ExportError` if the export differs from its source. Returns what `kasr.json` records of it."""
        raise UsageError("Models of this kind cannot be exported.")

    def describe(self, export: Bundle) -> Description:
        return Description()


def task_of(name: str) -> Task:
    return registry.load("tasks", name)()

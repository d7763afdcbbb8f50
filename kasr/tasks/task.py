"""The training half of a task. Its runtime half is a `kasr.inference.InferenceModel` of the same registered name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from kasr import registry
from kasr.contracts import Exporter
from kasr.data import Prepared, Record
from kasr.data.batching import Batches
from kasr.errors import ExportError, UsageError
from kasr.recipe import Recipe
from kasr.recipe.objectives import Objective
from kasr.runs import Bundle, Run
from kasr.text import Tokenizer

if TYPE_CHECKING:
    from kasr.nn import Network

MAX_LOG_PROB_ERROR = 1e-3
#: Two choices this close are a tie, which float32 rounding may decide either way.
TIE = 2e-5
#: For int8: the mean fraction of an output's probability that may move to other classes.
MAX_PROBABILITY_SHIFT = 0.1


@dataclass(frozen=True)
class Description:
    """The description of an export: what its verification found, and how to get text from it."""

    findings: Sequence[str] = ()
    instructions: Sequence[str] = ()


class Task(ABC):
    """Prepares data, builds networks and verifies exports. Its module imports no Keras, so data errors show at once."""

    #: Programs that run a TFLite export without kasr, by the name that they get in it.
    scripts: ClassVar[Mapping[str, Path]] = {}

    def __init__(self, options: Objective | None = None) -> None:
        #: The recipe's `task` section.
        self.options = options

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

    def write_reference(self, model: Any, folder: Path) -> None:  # noqa: B027
        """Adds an input and the model's output for it to an export, so that a port can check itself."""

    def describe(self, export: Bundle) -> Description:
        return Description()


def task_of(options: Objective) -> Task:
    return registry.load("tasks", options.name)(options)


def require_float_match(place: str, error: float, limit: float, texts: tuple[str, str], tied: bool) -> None:
    """Refuses a float export whose error is over the limit, or whose text is not Keras's except through a tie."""
    if not error <= limit:
        raise ExportError(
            f"{place} the export's log-probabilities differ from Keras's by {error:.2g}; "
            f"the limit is {limit:.2g}. It was not kept."
        )
    if texts[0] != texts[1] and not tied:
        raise ExportError(f"{place} Keras says {texts[0]!r} and the export {texts[1]!r}. It was not kept.")


def require_int8_match(
    keras_wer: float | None, export_wer: float | None, rows: int, shift: float, max_wer_increase: float
) -> None:
    if keras_wer is not None and export_wer is not None:
        if 100 * (export_wer - keras_wer) > max_wer_increase + 1e-9:
            raise ExportError(
                f"int8 raises the WER on {rows} clips from {keras_wer:.2%} to {export_wer:.2%}; the limit is "
                f"{max_wer_increase:g} points. It was not kept. Export without --int8, or raise --max-wer-increase."
            )
        if keras_wer < 0.9:
            return  # Past that, the WER has too little room to rise to show any damage.
    if not shift <= MAX_PROBABILITY_SHIFT:
        raise ExportError(
            f"int8 moves {shift:.0%} of each frame's probability; the limit is "
            f"{MAX_PROBABILITY_SHIFT:.0%}. It was not kept. Export without --int8."
        )

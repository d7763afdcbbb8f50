"""Speech to text with connectionist temporal classification."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kasr.bundle import Bundle
from kasr.contracts import Exporter, Features, Model, Tensor
from kasr.data.loader import Loader
from kasr.data.preparation import Example, Prepared, prepare
from kasr.data.records import Record
from kasr.inference import Loaded, Recognizer, Runner
from kasr.recipe import Recipe
from kasr.runs import Run
from kasr.tasks.ctc import card, verification
from kasr.tasks.task import Losses, Task
from kasr.text import Tokenizer


class CtcTask(Task):
    """Audio in, text out."""

    def prepare(self, recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
        return prepare(recipe, tokenizer, earlier)

    def open(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None) -> Recognizer:
        return Recognizer(bundle, tokenizer, runner, folder)

    def build(self, model: Model, features: Features, classes: int) -> Any:
        from kasr.tasks.ctc.network import build_network

        return build_network(model, features, classes)

    def runner(self, network: Any) -> Runner:
        from kasr.tasks.ctc.network import KerasRunner

        return KerasRunner(network)

    def batches(self, recipe: Recipe, examples: Sequence[Example], model: Loaded, loaded: Sequence[str]) -> Loader:
        from kasr.tasks.ctc.loading import adapt_normalizer, make_loader

        if recipe.features.normalize == "global" and not any(name.startswith("front_end/") for name in loaded):
            adapt_normalizer(recipe, examples, model.network.front_end)
        return make_loader(recipe, examples, model.network)

    def losses(self, network: Any, batch: Mapping[str, Tensor], batches: Loader) -> Losses:
        from kasr.tasks.ctc.network import ctc_losses

        return ctc_losses(network, batch, batches)

    def verify(self, source: Any, export: Any, records: Sequence[Record], exporter: Exporter) -> dict[str, Any]:
        return verification.verify_export(source, export, records, exporter)

    def findings(self, bundle: Bundle) -> list[str]:
        return card.findings(bundle)

    def instructions(self, bundle: Bundle) -> list[str]:
        return card.instructions(bundle)

    def scripts(self) -> dict[str, Path]:
        return {"transcribe.py": Path(__file__).with_name("standalone.py")}

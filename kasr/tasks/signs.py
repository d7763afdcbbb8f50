"""What the tasks of sign language share."""

from collections.abc import Mapping
from typing import Any

from kasr.contracts import Tensor
from kasr.data.preparation import Prepared
from kasr.data.signs.preparation import prepare_signs
from kasr.inference import Runner
from kasr.recipe import Recipe
from kasr.runs import Run
from kasr.tasks.task import Losses, Task
from kasr.text import Tokenizer


class SignTask(Task):
    """Its network has `signatures()`, and its batches come from a `SignLoader`."""

    def prepare(self, recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
        return prepare_signs(recipe, tokenizer, earlier)

    def runner(self, network: Any) -> Runner:
        from kasr.tasks.keras_runner import SignatureRunner

        return SignatureRunner(network, network.signatures)

    def weight(self, batch: Mapping[str, Tensor], losses: Losses) -> Tensor:
        """Its examples, since a batch may have no row for one of the losses."""
        from keras import ops

        return ops.sum(ops.cast(batch["lengths"] > 0, "float32"))

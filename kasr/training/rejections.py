"""Says why a step was rejected, and ends a run in which they all are."""

import math

from kasr.errors import KasrError, some_of
from kasr.io import console
from kasr.training.updater import Updater

MAX_REJECTED_IN_A_ROW = 20


class Rejections:
    def __init__(self) -> None:
        self._in_a_row = 0

    def check(self, updater: Updater, steps: range, logs: dict[str, float]) -> None:
        if not logs["utterances"]:
            return
        self._in_a_row = self._in_a_row + len(steps) if logs["rejected"] == len(steps) else 0
        guard = updater.device_step.options.max_gradient_norm
        too_large = bool(guard and guard < logs["gradient_norm"] < math.inf)
        fault = f"over train.max_gradient_norm ({guard:g})" if too_large else "not finite"
        finding_loss_scale = updater.scales_loss and math.isfinite(logs["loss"])
        if logs["rejected"] and not finding_loss_scale:
            console.warn(f"Step {steps.stop} was {fault} and changed nothing. {_blame(updater, steps, too_large)}")
        if self._in_a_row >= MAX_REJECTED_IN_A_ROW:
            raise KasrError(
                f"{self._in_a_row} steps in a row were {fault}. "
                "Lower train.learning_rate, or set train.precision=float32."
            )


def _blame(updater: Updater, steps: range, too_large: bool) -> str:
    """Runs each clip of those steps alone, and names those that are not finite, or else the largest."""
    loader, norms = updater.device_step.loader, []
    for step in steps:
        for part, indices in enumerate(loader.plan.step(step)):
            for place, index in enumerate(indices):
                norm = updater.device_step.norm_alone(loader.load(step, part, place, len(indices)))
                norms.append((norm if math.isfinite(norm) else math.inf, loader.examples[index].record.id))
        loader.take_skipped(step)
    if too_large:
        return f"Its clip with the largest gradient: {max(norms)[1]}."
    if not (faulty := [name for norm, name in norms if norm == math.inf]):
        return f"No clip fails alone. Its clips: {some_of((name for _, name in norms), 20)}."
    return f"{'All its clips fail' if len(faulty) == len(norms) > 1 else 'The clips at fault'}: {some_of(faulty, 20)}."

"""Runs the steps, and keeps their count, the learning rate and the loss scale. It also explains a rejected step."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kasr.data.batching import Batches
from kasr.errors import KasrError, UsageError, some_of
from kasr.io import console
from kasr.io.storage import Arrays
from kasr.nn import Network, named_weights
from kasr.training.devices import Devices
from kasr.training.step import Schedule

FIRST_LOSS_SCALE = 2.0**15
LOSS_SCALE_DOUBLES_AFTER = 2000
MAX_REJECTED_IN_A_ROW = 20
#: The logs that are not added up over steps.
LATEST = ("gradient_norm", "learning_rate", "parameter_norm")


class Updater:
    def __init__(self, devices: Devices, network: Network, loader: Batches, optimizer: Any, schedule: Schedule) -> None:
        self._devices, self._loader, self._schedule = devices, loader, schedule
        self.step, self.rate_factor, self._accepted_in_a_row = 0, 1.0, 0
        self.scales_loss = loader.recipe.train.precision == "mixed_float16"
        self.loss_scale, self._doubles_after = FIRST_LOSS_SCALE if self.scales_loss else 1.0, LOSS_SCALE_DOUBLES_AFTER
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):  # Rejecting a step is what it would do too.
            self.scales_loss, self.loss_scale = True, float(optimizer.initial_scale)
            self._doubles_after, optimizer = optimizer.dynamic_growth_steps, optimizer.inner_optimizer
        if not isinstance(getattr(optimizer, "learning_rate", None), keras.Variable) or optimizer.built:
            raise UsageError(
                "compile() takes a new Keras optimiser with a number as its learning rate. "
                "Pass a schedule as schedule=, a function from the step to a fraction of that learning rate."
            )
        self.optimizer = optimizer
        self.device_step = devices.step(network, loader, optimizer)
        self._latest: tuple[Any, float] | None = None

    def check_memory(self) -> None:
        """Runs the largest batches and discards the results, so that a lack of memory shows now, not hours later."""
        devices, step = self._devices, self.device_step
        for place in self._loader.plan.largest():
            shards = [self._loader.load(*place, shard, devices.shards) for shard in devices.own_shards]
            totals = step.accumulate(None, [step.place(each, own) for own, each in enumerate(shards)], 0, self._scale)
            np.asarray(step.gradients(totals)[0])

    def run(self, batches: Iterator[Sequence[Any]], count: int) -> dict[str, float]:
        """Makes `count` updates, and sums their logs, except that the norms and learning rate are the latest."""
        step, parts, results, waited = self.device_step, self._loader.recipe.train.accumulate, [], 0.0
        for _ in range(count):
            totals = self._latest = None
            for part in range(parts):
                began = time.perf_counter()
                shards = next(batches)
                waited += time.perf_counter() - began
                totals = step.accumulate(totals, shards, self.step * parts + part, self._scale)
            self.step += 1  # A rejected batch still uses up its step.
            results.append(step.apply(totals, self.rate_factor * float(self._schedule(self.step)), self._scale))
            self._latest = totals, self._scale
            if self.scales_loss:
                self._adjust_loss_scale(not step.logs(results[-1])["rejected"])
        logs = [step.logs(each) for each in results]
        summed = {name: logs[-1][name] if name in LATEST else sum(each[name] for each in logs) for name in logs[0]}
        return summed | {"waiting_seconds": waited}

    def last_gradients(self) -> dict[str, np.ndarray]:
        if self._latest is None:
            return {}
        (totals, scale), step = self._latest, self.device_step
        names = {id(weight): name for name, weight in named_weights(step.network).items()}
        pairs = zip(step.variables, step.gradients(totals), strict=True)
        return {names[id(weight)]: ops.convert_to_numpy(gradient) / np.float32(scale) for weight, gradient in pairs}

    def get_state(self) -> dict[str, np.ndarray]:
        own: dict[str, np.ndarray] = {
            "step": np.array(self.step, np.int64),
            "rate_factor": np.array(self.rate_factor, np.float32),
            "loss_scale": np.array(self.loss_scale, np.float32),
            "accepted_in_a_row": np.array(self._accepted_in_a_row, np.int64),
        }
        return own | {name: np.array(variable.numpy()) for name, variable in self._slots().items()}

    def set_state(self, arrays: Arrays) -> None:
        self.step, self._accepted_in_a_row = int(arrays["step"]), int(arrays["accepted_in_a_row"])
        self.rate_factor = float(arrays["rate_factor"])
        # With the precision `auto`, a run may resume on a card that scales its loss, or on one that does not.
        if self.scales_loss and (arrays["loss_scale"] > 1 or self._accepted_in_a_row):
            self.loss_scale = float(arrays["loss_scale"])
        for name, variable in self._slots().items():
            variable.assign(np.asarray(arrays[name], variable.dtype))

    def migrated(self, arrays: Arrays) -> dict[str, np.ndarray]:
        """Earlier checkpoints have slots for `pack_N`: for each weight, or for all matrices and for all the rest."""
        weights = sorted(self.device_step.variables, key=lambda weight: len(weight.shape) <= 1)
        result, packs = dict(arrays), dict[str, dict[int, np.ndarray]]()
        for name in arrays:
            if match := re.fullmatch(r"optimizer/pack_(\d+)_(\w+)", name):
                packs.setdefault(match[2], {})[int(match[1])] = result.pop(name)
        sizes = [math.prod(weight.shape) for weight in weights]
        for slot, parts in packs.items():
            flat = np.concatenate([parts[number].ravel() for number in sorted(parts)])
            if len(flat) == sum(sizes):
                for weight, part in zip(weights, np.split(flat, np.cumsum(sizes)[:-1]), strict=True):
                    result[f"optimizer/{weight.path.replace('/', '_')}_{slot}"] = part.reshape(weight.shape)
        return result

    @property
    def _scale(self) -> float:
        return self.loss_scale * (self.optimizer.loss_scale_factor or 1.0)

    def _slots(self) -> dict[str, Any]:
        """The optimiser's variables by name. Keras uses their weights' paths, with `_` for `/`, so names may clash."""
        self.device_step.build_optimizer()
        slots: dict[str, Any] = {}
        for variable in self.optimizer.variables:
            name = f"optimizer/{variable.name}"
            while name in slots:
                name += "_"
            slots[name] = variable
        return slots

    def _adjust_loss_scale(self, accepted: bool) -> None:
        self._accepted_in_a_row = self._accepted_in_a_row + 1 if accepted else 0
        if not accepted:
            self.loss_scale = max(self.loss_scale / 2, 1.0)
        elif self._accepted_in_a_row % self._doubles_after == 0:
            self.loss_scale *= 2


class Rejections:
    def __init__(self) -> None:
        self._in_a_row = 0

    def check(self, updater: Updater, steps: range, logs: dict[str, float]) -> None:
        if not logs["utterances"]:
            return
        self._in_a_row = self._in_a_row + len(steps) if logs["rejected"] == len(steps) else 0
        limit = updater.device_step.options.max_gradient_norm
        too_large = bool(limit and limit < logs["gradient_norm"] < math.inf)
        fault = f"over train.max_gradient_norm ({limit:g})" if too_large else "not finite"
        finding_loss_scale = updater.scales_loss and math.isfinite(logs["loss"])
        if logs["rejected"] and not finding_loss_scale:
            console.warn(f"Step {steps.stop} was {fault} and changed nothing. {_diagnose(updater, steps, too_large)}")
        if self._in_a_row >= MAX_REJECTED_IN_A_ROW:
            raise KasrError(
                f"{self._in_a_row} steps in a row were {fault}. "
                "Lower train.learning_rate, or set train.precision=float32."
            )


def _diagnose(updater: Updater, steps: range, too_large: bool) -> str:
    """Runs each clip of those steps alone, and names those whose gradient is not finite, or else the largest."""
    loader, norms = updater.device_step.loader, []
    for step in steps:
        for part, indices in enumerate(loader.plan.step(step)):
            for place, index in enumerate(indices):
                norm = updater.device_step.local_gradient_norm(loader.load(step, part, place, len(indices)))
                norms.append((norm if math.isfinite(norm) else math.inf, loader.examples[index].record.id))
        loader.take_skipped(step)
    if too_large:
        return f"Its clip with the largest gradient: {max(norms)[1]}."
    if not (faulty := [name for norm, name in norms if norm == math.inf]):
        return f"No clip fails alone. Its clips: {some_of((name for _, name in norms), 20)}."
    return f"{'All its clips fail' if len(faulty) == len(norms) > 1 else 'The clips at fault'}: {some_of(faulty, 20)}."

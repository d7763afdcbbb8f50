"""Estimates of a starter recipe's export size and training time, from its model's arithmetic."""

import itertools
import math
import time
from collections.abc import Mapping
from fnmatch import fnmatchcase

import numpy as np

from kasr.io import console, storage
from kasr.recipe import Recipe, gpu_name
from kasr.runs import WEIGHTS, model_folder

#: On a CPU: the fraction of NumPy's speed at matrix products that training reaches; the seconds that reading,
#: augmenting and scoring add to each second of audio; and those for starting, tuning and exporting.
EFFICIENCY, SECONDS_PER_AUDIO_SECOND, FIXED_SECONDS = 0.55, 0.002, 150
#: Assumed for a GPU, and not measured.
GPU_FLOPS, GPU_SECONDS_PER_STEP = 1e13, 0.05
#: The graph, the front end's constants, the head and a language model add this fraction, up to so many bytes.
OTHER_FRACTION, MOST_OTHER_BYTES = 0.15, 1e6
Costs = Mapping[str, tuple[int, float]]


def about_costs(recipe: Recipe, hours: float) -> str:
    """Two lines for the user, or none if the model's costs are unknown."""
    if not (costs := recipe.model.costs(recipe.features.size) or _stored_costs(recipe)):
        return ""
    parameters, int8 = sum(count for count, _ in costs.values()), recipe.export[0].int8
    weights = parameters * (1.02 if int8 else 4)
    size = console.format_size(_rounded(weights + min(weights * OTHER_FRACTION, MOST_OTHER_BYTES)))
    seconds, epochs = 3600 * hours, recipe.train.epochs or 1
    flops = 2 * _passes(recipe, costs) * seconds * recipe.features.sample_rate / recipe.features.hop
    if gpu := gpu_name():
        steps = epochs * seconds / (recipe.train.batch_seconds or seconds)
        duration, place = flops / GPU_FLOPS + steps * GPU_SECONDS_PER_STEP, f"the {gpu}, as a rough guess"
    else:
        duration = flops / (EFFICIENCY * cpu_flops()) + epochs * seconds * SECONDS_PER_AUDIO_SECOND
        place = "this machine's CPU"
    minutes = (duration + FIXED_SECONDS) / 60
    shown = f"{_rounded(minutes):,.0f} minutes" if minutes < 100 else f"{_rounded(minutes / 60):,g} hours"
    return (
        f"Export: about {size}, in {'int8' if int8 else 'float32'}\n"
        f"Training: about {shown} for {epochs} epochs on {place}"
    )


def _passes(recipe: Recipe, costs: Costs) -> float:
    """The whole run's multiply-adds for one input frame. A layer that learns costs three times its forward pass."""
    patterns, epochs = recipe.init.freeze if recipe.init else (), recipe.train.epochs or 1
    frozen = list(itertools.takewhile(lambda name: any(fnmatchcase(name, each) for each in patterns), costs))
    cached = recipe.data.cache != "none" and not recipe.augment
    return sum(
        work * (3 * epochs if name not in frozen else 1 if cached else epochs) for name, (_, work) in costs.items()
    )


def _stored_costs(recipe: Recipe) -> Costs:
    """Assumes that each weight of the starting model is used once for each output frame."""
    if not recipe.init:
        return {}
    parameters = sum(array.size for array in storage.open_arrays(model_folder(recipe.init.source) / WEIGHTS).values())
    return {"model": (parameters, parameters * recipe.model.output_length(10_000) / 10_000)}


def cpu_flops() -> float:
    """The best speed of a few matrix products like those of a small model."""
    left, right, fastest = np.ones((800, 384), np.float32), np.ones((384, 1536), np.float32), math.inf
    for _ in range(10):
        began = time.perf_counter()
        left @ right
        fastest = min(fastest, time.perf_counter() - began)
    return 2 * len(left) * right.size / fastest


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")

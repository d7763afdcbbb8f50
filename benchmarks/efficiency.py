"""Measures where training's time and memory go. Run it on Linux, with nothing else busy.

    python benchmarks/efficiency.py step|waiting|padding|epochs...

step:    the Conformer-S step of `run`: its fraction of the CPU's matrix FLOPS, with other options and clip lengths.
waiting: the fraction of the steps' time spent waiting for augmented data. Needs AN4 and LibriSpeech.
padding: the fraction of LibriSpeech's batches that is padding.
epochs:  resident memory after each epoch of AN4.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sides import work

import kasr
from kasr.data.batching import BatchPlan
from kasr.data.loader import first_stretch, padded_length
from kasr.data.splits import read_sets
from kasr.recipe import load_recipe

TRAIN_CLEAN_100 = 28_539


def step_operations() -> float:
    return work.step_operations([work.SECONDS] * work.CLIPS)


def step() -> None:
    matrix = np.ones((2048, 2048), np.float32)
    flops = 2 * len(matrix) ** 3 / min(work.median_seconds(lambda: matrix @ matrix, 3) for _ in range(5))
    print(f"NumPy multiplies matrices at {flops / 1e9:.0f} GFLOPS; the step has {step_operations() / 1e9:.0f} GFLOP")
    for arguments in ("10", "10 train.op_threads=2", "10 train.recompute=true", "2", "20"):
        began, command = time.time(), [sys.executable, Path(__file__).with_name("sides") / "step_kasr.py"]
        found = json.loads(subprocess.run([*command, *arguments.split()], check=True, capture_output=True).stdout)
        usage = f", {step_operations() / found['step'] / flops:.0%} of that rate" if arguments.startswith("10") else ""
        first, megabytes = found["first_step_at"] - began, found["megabytes"]
        print(f"{arguments}: {found['step']:.2f} s{usage}, {megabytes:.0f} MB, first step at {first:.0f} s", flush=True)


def fit(job: Any, **hooks: Callable[..., object]) -> None:
    import keras

    job.model.fit(**job.fit_args, callbacks=[keras.callbacks.LambdaCallback(**hooks)], verbose=0)


def waiting_fraction(recipe: str, overrides: dict[str, Any]) -> float:
    """The fraction of training time spent waiting for data, without the first step, which traces the graph."""
    steps = []
    fit(kasr.build(recipe, overrides), on_train_batch_end=lambda batch, logs: steps.append(logs))
    return sum(logs["waiting_seconds"] for logs in steps[1:]) / sum(logs["step_seconds"] for logs in steps[1:])


def waiting() -> None:
    runs = {
        "an4_conformer": {"train.max_steps": 200, "data.cache": "none"},
        "librispeech_conformer": {"train.max_steps": 24, "train.batch_seconds": 35, "train.accumulate": 1},
    }
    for recipe, overrides in runs.items():
        print(f"{recipe}: {waiting_fraction(recipe, overrides):.2%} of the time waiting for data", flush=True)


def padding() -> None:
    """Where only a part of train-clean-100 is present, a corpus of its size is drawn from that part's lengths."""
    rng, recipe = np.random.default_rng(0), load_recipe("librispeech_conformer")
    lengths = np.array([record.seconds for record in read_sets(["librispeech:train-clean-100"], "train")[0].records])
    corpora = {f"{len(lengths):,} real clips": lengths}
    if len(lengths) < TRAIN_CLEAN_100:
        drawn = rng.choice(lengths, TRAIN_CLEAN_100) * rng.uniform(0.97, 1.03, TRAIN_CLEAN_100)
        corpora[f"{TRAIN_CLEAN_100:,} drawn from them"] = drawn
    for name, seconds in corpora.items():
        samples = np.round(seconds * work.RATE).astype(int)
        sizes = [padded_length(int(each)) / work.RATE for each in samples]
        for what, stretch in {"as recorded": None, "with the recipe's speeds": first_stretch(recipe)}.items():
            stretched = samples * [stretch(0, index) if stretch else 1 for index in range(len(samples))]
            batches = BatchPlan(sizes, recipe.train, stretch).epoch(0)
            padded = sum(len(batch) * padded_length(int(stretched[batch].max())) for batch in batches)
            print(f"{name}, {what}: {1 - stretched.sum() / padded:.1%} padding")


def epochs() -> None:
    def show(epoch: int, logs: Any) -> None:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        print(f"Epoch {epoch + 1}: {pages * resource.getpagesize() / 1e6:.0f} MB", flush=True)

    fit(kasr.build("an4_conformer", {"train.epochs": 8}), on_epoch_end=show)


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (step, waiting, padding, epochs)}
    if not sys.argv[1:] or not set(sys.argv[1:]) <= set(benchmarks):
        sys.exit(__doc__)
    for name in sys.argv[1:]:
        benchmarks[name]()

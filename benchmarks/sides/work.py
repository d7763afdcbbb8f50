"""The work that both sides of a benchmark do, and how a side reports. It needs only NumPy."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import SupportsFloat

import numpy as np

RATE = 16_000
CLIPS, SECONDS, LABELS_A_SECOND = 8, 10, 12
SYMBOLS = "abcdefghijklmnopqrstuvwxyz' "
CLASSES = len(SYMBOLS) + 1
WIDTH, HEADS, BLOCKS, KERNEL, BANDS, DROPOUT = 144, 4, 16, 32, 80, 0.1
#: The first step builds the graph and the second grows the allocator's pool, so neither is timed.
WARM_STEPS, TIMED_STEPS = 2, 3

LOSS_CLASSES = 29, 1024
CTC_ROWS, CTC_FRAMES, CTC_LABELS, CTC_REPEATS = 16, 300, 150, 15
#: Ten seconds of speech have so many characters, or subwords.
TRANSDUCER_LABELS = {29: 120, 1024: 40}
JOINT, TRANSDUCER_REPEATS = 320, 3
BEAM = 100


def batch(seconds: int = SECONDS) -> tuple[np.ndarray, np.ndarray]:
    """Synthetic clips [CLIPS, N], and labels from 0 that use every symbol and have single inner spaces."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, len(SYMBOLS) - 1, (CLIPS, seconds * LABELS_A_SECOND), np.int32)
    labels[:, 5:-1:6] = len(SYMBOLS) - 1
    return rng.normal(0, 0.1, (CLIPS, seconds * RATE)).astype(np.float32), labels


def ctc_batch(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Logits [B, T, V], whose last class is the blank, and labels."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(CTC_ROWS, CTC_FRAMES, classes)).astype(np.float32)
    return logits, rng.integers(0, classes - 1, (CTC_ROWS, CTC_LABELS), np.int32)


def transducer_batch(classes: int) -> list[np.ndarray]:
    """Labels [B, U]; what the encoder [B, T, J] and the predictor [B, U + 1, J] give; the joint's kernel and bias."""
    rng, count = np.random.default_rng(0), TRANSDUCER_LABELS[classes]
    shapes = (CLIPS, 25 * SECONDS, JOINT), (CLIPS, count + 1, JOINT), (JOINT, classes), (classes,)
    floats = [rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes]
    return [rng.integers(0, classes - 1, (CLIPS, count), np.int32), *floats]


def median_seconds(function: Callable[[], object], repeats: int) -> float:
    function()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def report(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def report_losses(measure: Callable[[int], tuple[float, SupportsFloat, SupportsFloat]]) -> None:
    """`measure` returns the seconds, the loss and the norm of its gradient, for a number of classes."""
    names = "seconds", "loss", "norm"
    report(**{f"{name}_{n}": float(x) for n in LOSS_CLASSES for name, x in zip(names, measure(n), strict=True)})


def report_steps(ends: list[float], parameters: int, loss: float, **more: object) -> None:
    """`ends` holds `time.time()` after each step."""
    step = float(np.median(np.diff(ends[WARM_STEPS - 1 :])))
    report(step=step, first_step_at=ends[0], megabytes=peak_megabytes(), parameters=parameters, loss=loss, **more)


def timed_transcripts(transcribe: Callable[[np.ndarray], str], inputs: str) -> dict[str, object]:
    """Times one pass over the arrays of an .npz file, after a warm-up on part of the first.

    Returns the seconds and the transcripts.
    """
    with np.load(inputs) as file:
        arrays = [file[name] for name in file.files]
    transcribe(arrays[0][: len(arrays[0]) // 4])
    began = time.perf_counter()
    texts = [transcribe(array) for array in arrays]
    return {"seconds": time.perf_counter() - began, "texts": texts}


def step_operations(
    seconds: Sequence[float], width: int = WIDTH, blocks: int = BLOCKS, classes: int = CLASSES
) -> float:
    """Multiplications and additions in a step's matrix products and convolutions, on these clips without padding."""
    frames = 25 * np.asarray(seconds)
    subsampling = 9 * width * BANDS + 9 * width**2 * BANDS // 4 + width**2 * BANDS // 4
    block = 23 * width**2 + KERNEL * width + 3 * frames * width
    forward = 2 * np.sum(frames * (subsampling + blocks * block + width * classes))
    return 3 * float(forward)  # The backward pass makes two products for each.


def turns() -> Iterator[None]:
    """Waits while the other sides run. Each line of input starts one timed round, which ends with a report."""
    for _ in sys.stdin:
        yield

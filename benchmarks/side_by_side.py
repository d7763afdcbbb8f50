"""The benchmarks of `benchmarks/run`: what each compares, when a comparison is fair, and how the runs alternate."""

import argparse
import contextlib
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from environments import python_of
from sides.pretrained import PARAKEET, WAV2VEC2

SCRIPTS = Path(__file__).resolve().parent / "sides"
Figures = dict[str, float]


@dataclass(frozen=True)
class Side:
    """One side of a comparison.

    `arguments` go to the environment's Python, in the folder where `prepare.py` has made the files in `needs`.
    """

    environment: str
    arguments: tuple[object, ...]
    needs: tuple[str, ...] = ()


def script(environment: str, name: str, *arguments: str, needs: tuple[str, ...] = ()) -> Side:
    return Side(environment, (SCRIPTS / f"{name}_{environment}.py", *arguments), needs)


def transcribing(export: str) -> Side:
    return script("kasr", "transcribe", export, "clips.npz", needs=("clips.npz", export))


BEAM_FILES = ("clips.npz", "wav2vec2.onnx", "frames.npz")
SIDES = {
    "kasr step": script("kasr", "step"),
    "TensorFlowASR": script("tensorflowasr", "step"),
    "PyTorch step": script("torch", "step"),
    "torch.compile": script("torch", "step", "compiled"),
    "kasr CTC": script("kasr", "ctc"),
    "PyTorch CTC": script("torch", "ctc"),
    "kasr transducer": script("kasr", "transducer"),
    "torchaudio": script("torch", "transducer"),
    "kasr wav2vec2": transcribing("wav2vec2.onnx"),
    "transformers wav2vec2": script("transformers", "wav2vec2", WAV2VEC2, "clips.npz"),
    "kasr Parakeet": transcribing("parakeet.onnx"),
    "transformers Parakeet": script("transformers", "parakeet", PARAKEET, "clips.npz"),
    "kasr beam": script("kasr", "beam", *BEAM_FILES[1:], needs=BEAM_FILES),
    "pyctcdecode": script("pyctcdecode", "beam", "labels.json", "frames.npz"),
    "kasr beam, trigram": script("kasr", "beam", *BEAM_FILES[1:], "lm.arpa", needs=("lm.arpa",)),
    "pyctcdecode, trigram": script("pyctcdecode", "beam", "labels.json", "frames.npz", "lm.arpa"),
    "kasr transcribe": Side("kasr", ("-m", "kasr", "transcribe", "demo/exports/tflite", "demo.wav"), ("demo.wav",)),
    "import tensorflow": Side("tensorflow", ("-c", "import tensorflow")),
}


def same_size(ours: Figures, theirs: Figures) -> str | None:
    if abs(ours["parameters"] / theirs["parameters"] - 1) > 0.02:
        return "the models' sizes differ by over 2%"
    return None if math.isfinite(ours["loss"] + theirs["loss"]) else "a loss is not finite"


def same_values(ours: Figures, theirs: Figures) -> str | None:
    keys = (key for key in ours if key.startswith(("loss", "norm")))
    return next((f"{key} differs" for key in keys if not math.isclose(ours[key], theirs[key], rel_tol=2e-3)), None)


def wer_within(points: float) -> Callable[[Figures, Figures], str | None]:
    return lambda ours, theirs: "kasr's WER is too high" if ours["wer"] > theirs["wer"] + points / 100 else None


@dataclass(frozen=True)
class Benchmark:
    """A comparison whose result is the worst ratio over its (kasr, peer) `pairs` and its `costs`.

    It has no result if `objection` returns a reason why the comparison is unfair.
    """

    pairs: list[tuple[str, str]]
    costs: list[str]
    objection: Callable[[Figures, Figures], str | None] = lambda ours, theirs: None


BENCHMARKS = {
    "step": Benchmark([("kasr step", "TensorFlowASR")], ["step"], same_size),
    "step_memory": Benchmark([("kasr step", "TensorFlowASR")], ["megabytes"], same_size),
    "step_torch": Benchmark([("kasr step", "PyTorch step")], ["step"], same_size),
    "step_compiled": Benchmark([("kasr step", "torch.compile")], ["step"], same_size),
    "first_step": Benchmark([("kasr step", "TensorFlowASR")], ["first_step"], same_size),
    "ctc": Benchmark([("kasr CTC", "PyTorch CTC")], ["seconds_29", "seconds_1024"], same_values),
    "transducer": Benchmark([("kasr transducer", "torchaudio")], ["seconds_29", "seconds_1024"], same_values),
    "wav2vec2": Benchmark([("kasr wav2vec2", "transformers wav2vec2")], ["seconds"], wer_within(0.5)),
    "parakeet": Benchmark([("kasr Parakeet", "transformers Parakeet")], ["seconds"], wer_within(0.5)),
    "beam": Benchmark(
        [("kasr beam", "pyctcdecode"), ("kasr beam, trigram", "pyctcdecode, trigram")], ["seconds"], wer_within(0)
    ),
    "cold_start": Benchmark([("kasr transcribe", "import tensorflow")], ["process"]),
}
WER = "import jiwer, json, sys; print(jiwer.wer(json.load(open('references.json')), json.load(sys.stdin)))"


def execute(command: list[Any], folder: Path, text: str = "") -> str:
    done = subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def measure(side: Side, pythons: dict[str, str], folder: Path) -> Figures:
    began = time.time()
    output = execute([pythons[side.environment], *side.arguments], folder)
    figures = {"process": time.time() - began}
    if isinstance(side.arguments[0], Path):
        figures |= json.loads(output.splitlines()[-1])
    if "first_step_at" in figures:
        figures["first_step"] = figures.pop("first_step_at") - began
    if "texts" in figures:
        texts = [re.sub(r"[^\w' ]", "", text.lower().replace("-", " ")) for text in figures.pop("texts")]
        figures["wer"] = float(execute([pythons["kasr"], "-c", WER], folder, json.dumps(texts)))
    return figures


def take_turns(names: list[str], runs: int, folder: Path) -> dict[str, list[Figures]]:
    """Runs the sides in turn, and returns each side's figures from each round."""
    sides = {name: SIDES[name] for name in names}
    pythons = {name: python_of(name, folder / "environments") for name in {each.environment for each in sides.values()}}
    needs = dict.fromkeys(need for side in sides.values() for need in side.needs)
    execute([pythons["kasr"], SCRIPTS / "prepare.py", folder, *needs], folder)
    rows: dict[str, list[Figures]] = {name: [] for name in sides}
    for turn in range(runs):
        for name, side in sides.items():
            rows[name].append(figures := measure(side, pythons, folder))
            shown = ", ".join(f"{key} {value:.4g}" for key, value in figures.items())
            print(f"Run {turn + 1} of {runs}, {name}: {shown}", file=sys.stderr, flush=True)
    return rows


def medians_of(rounds: list[Figures]) -> Figures:
    return {key: statistics.median(row[key] for row in rounds) for key in rounds[0]}


def judge(benchmark: Benchmark, rows: dict[str, list[Figures]]) -> tuple[float | None, str]:
    """Returns the benchmark's ratio of medians, and a description of its figures and of its spread over the rounds."""
    results = []
    for own, peer in benchmark.pairs:
        ours, theirs = medians_of(rows[own]), medians_of(rows[peer])
        if cause := benchmark.objection(ours, theirs):
            return None, f"no fair comparison: {cause}"
        for cost in benchmark.costs:
            ratios = [other[cost] / one[cost] for one, other in zip(rows[own], rows[peer], strict=True)]
            spread = f"rounds from {min(ratios):.2f} to {max(ratios):.2f}"
            results.append(
                (theirs[cost] / ours[cost], f"{cost}: kasr {ours[cost]:.4g}, {peer} {theirs[cost]:.4g}; {spread}")
            )
    return min(results)


def main(description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--json", action="store_true", help='print {"ratios": {NAME: ...}, "medians": ...}')
    parser.add_argument("--runs", type=int, default=5, help="the number of runs of each side (default: 5)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the environments and models there, for reuse")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    chosen = {name: BENCHMARKS[name] for name in options.names or BENCHMARKS}
    names = list(dict.fromkeys(side for each in chosen.values() for pair in each.pairs for side in pair))
    with contextlib.nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as place:
        Path(place).mkdir(parents=True, exist_ok=True)
        rows = take_turns(names, options.runs, Path(place).resolve())
    results = {name: judge(benchmark, rows) for name, benchmark in chosen.items()}
    for name, (ratio, detail) in results.items():
        shown = "none" if ratio is None else f"{ratio:.2f}"
        print(f"{name:13} {shown:>6}  {detail}", file=sys.stderr if options.json else sys.stdout)
    if options.json:
        medians = {name: medians_of(rounds) for name, rounds in rows.items()}
        print(json.dumps({"ratios": {name: ratio for name, (ratio, _) in results.items()}, "medians": medians}))
    sys.exit(any(ratio is None for ratio, _ in results.values()))

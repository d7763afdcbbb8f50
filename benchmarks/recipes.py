"""Trains a packaged recipe from the command line, and prints the figures of docs/results.md.

    python benchmarks/recipes.py NAME [KEY=VALUE...]

NAME is demo, stock_fit, an4, an4_best, an4_streaming, an4_transducer, fsdd, librispeech or full_size.

Run it with nothing else busy. It writes to runs/benchmark-*, moving earlier runs there aside.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kasr import load
from kasr.data.sources import read_source
from kasr.runs import Run
from kasr.scoring import Scores, compare


def kasr(*arguments: object) -> str:
    command = [sys.executable, "-m", "kasr", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def train(recipe: str, name: str, *overrides: str) -> Run:
    run, began = Run(Path("runs", f"benchmark-{name}")), time.monotonic()
    print(kasr("train", recipe, *overrides, *sys.argv[2:], "--out", run.folder, "--restart"), end="")
    print(f"From the command to its exit: {time.monotonic() - began:.0f} s", flush=True)
    return run


def transcripts(model: object, out: Path, *data: str) -> tuple[float, dict[str, str]]:
    wer = json.loads(kasr("evaluate", model, *data, "--json", "--out", out))["wer"]
    return wer, {row["wav_filename"]: row["res"] for row in json.loads(out.read_text("utf-8"))}


def demo() -> None:
    model = load(train("demo", "demo").folder / "exports/tflite")
    comparisons = []
    for record in read_source("demo:test", "test").records:
        quiet = (model.samples(record.audio) * 10 ** (-25 / 20) * 32767).round().astype("int16")
        comparisons.append(compare(record.id, record.text, model.transcribe(quiet, model.sample_rate).text))
    print(f"25 dB quieter, in 16 bits: test WER {Scores(comparisons).wer:.2%}")


def stock_fit() -> None:
    """Runs the code of docs/keras.md as it stands."""
    guide = (Path(__file__).parent.parent / "docs/keras.md").read_text("utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        code = "\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL))
        subprocess.run([sys.executable, "-c", code], check=True, cwd=scratch)


def an4() -> None:
    run = train("an4_conformer", "an4")
    _, expected = transcripts(run.folder, run.folder / "test.json")
    for name, flags in {"tflite": [], "tflite-int8": ["--int8"]}.items():
        print(kasr("export", run.folder, "--tflite", *flags), end="")
        wer, found = transcripts(run.folder / "exports" / name, run.folder / f"test-{name}.json")
        same = sum(found[clip] == text for clip, text in expected.items())
        print(f"{name}: test WER {wer:.2%}; {same} of {len(expected)} transcripts equal Keras's", flush=True)


def an4_best() -> None:
    for seed in (0, 1):
        train("an4_conformer_best", f"an4-best-{seed}", f"train.seed={seed}")


def an4_streaming() -> None:
    print(kasr("export", train("an4_conformer_streaming", "an4-streaming").folder, "--tflite"), end="")


def an4_transducer() -> None:
    train("an4_conformer_transducer", "an4-transducer")


def fsdd() -> None:
    for model in ("deepspeech", "wav2letter"):
        train(f"fsdd_{model}", model)


def full_size() -> None:
    """Only shows that these recipes take steps and export, with batches that a CPU's memory holds."""
    short = ["train.max_steps=2", "train.batch_seconds=20", "train.accumulate=1", "data.limit.dev=3", "data.test=[]"]
    for model in ("deepspeech", "wav2letter", "conformer_streaming", "conformer_transducer"):
        train(f"librispeech_{model}", f"librispeech-{model}", *short)


def librispeech() -> None:
    """Only shows that the full-size recipe runs, exports and starts to learn."""
    train("librispeech_conformer", "librispeech", "train.max_steps=2")
    short = ["train.batch_seconds=35", "train.accumulate=1", "train.warmup_steps=5", "train.log_steps=1"]
    run = train("librispeech_conformer", "librispeech-20", "train.max_steps=20", *short, "export=[]", "data.test=[]")
    losses = [line["loss"] for line in run.metrics if "loss" in line]
    print(f"Loss per token: {losses[0]:.2f} at step 1, {losses[-1]:.2f} at step {len(losses)}")


if __name__ == "__main__":
    benchmarks = {
        each.__name__: each
        for each in (demo, stock_fit, an4, an4_best, an4_streaming, an4_transducer, fsdd, librispeech, full_size)
    }
    benchmarks.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()

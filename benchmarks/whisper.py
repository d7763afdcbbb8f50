"""Prints the figures of docs/results.md for Whisper's encoder, and for a new language.

    python benchmarks/whisper.py parity|an4|mboshi [KEY=VALUE...]

parity: whisper-tiny's encoder against transformers, which is installed under runs/, on clips of librispeech:test-other.
an4:    the recipes an4_whisper and an4_whisper_streaming, with their int8 exports.
mboshi: the recipes of `kasr init`, pretrained and from scratch, on $KASR_DATA/mboshi and on a random ten minutes of it.
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from environments import python_of

from kasr.data.sources import read_source
from kasr.inference.loading import load_model
from kasr.runs import model_folder
from recipes import kasr, train

MODEL, CLIPS, SAMPLES = "openai/whisper-tiny", 8, 480_000


def parity() -> None:
    model, clips = load_model(model_folder(f"hf:{MODEL}")), np.zeros((CLIPS, SAMPLES), np.float32)
    for clip, record in zip(clips, read_source("librispeech:test-other", "test").records, strict=False):
        samples = model.samples(record.audio)[:SAMPLES]
        clip[: len(samples)] = samples
    with tempfile.TemporaryDirectory() as scratch:
        given, written = Path(scratch, "clips.npz"), Path(scratch, "encoded.npz")
        np.savez(given, clips=clips)
        peer = python_of("transformers", Path("runs", "benchmark-environments"))
        subprocess.run(
            [peer, Path(__file__).parent / "sides/whisper_transformers.py", MODEL, given, written], check=True
        )
        outputs = dict(np.load(written))
    network = model.network
    outputs["kasr"] = np.asarray(network.model.encode(*network.front_end(clips, np.full(CLIPS, SAMPLES, np.int32)))[0])
    for one, other in itertools.combinations(outputs, 2):
        errors = np.abs(outputs[one] - outputs[other])
        print(
            f"{one} against {other}: mean {errors.mean():.2g}; largest by clip {errors.max((1, 2)).round(5)}; "
            f"{(errors.max(2) > 1e-3).sum()} of {errors[..., 0].size} frames are over 0.001"
        )


def an4() -> None:
    for name in ("an4_whisper", "an4_whisper_streaming"):
        print(kasr("export", train(name, name.replace("_", "-")).folder, "--tflite", "--int8"), end="")


def mboshi() -> None:
    whole = Path(os.environ["KASR_DATA"], "mboshi").resolve()
    for (name, folder), flags in itertools.product(
        {"90": whole, "10": _ten_minutes(whole)}.items(), (["--pretrained"], [])
    ):
        recipe = Path("runs", f"benchmark-mboshi-{name}{''.join(flags)[1:]}.yaml")
        recipe.unlink(missing_ok=True)
        print(kasr("init", folder / "train.jsonl", *flags, "--out", recipe), end="")
        train(str(recipe), recipe.stem.removeprefix("benchmark-"))


def _ten_minutes(source: Path) -> Path:
    """Manifests with the same dev and test rows, and random training rows up to ten minutes."""
    (folder := Path("runs", "benchmark-mboshi-data")).mkdir(parents=True, exist_ok=True)
    for name in ("train.jsonl", "dev.jsonl", "test.jsonl"):
        rows = [json.loads(line) for line in (source / name).read_text("utf-8").splitlines()]
        if name == "train.jsonl":
            random.Random(0).shuffle(rows)
            rows = rows[: np.searchsorted(np.cumsum([row["duration"] for row in rows]), 600) + 1]
        lines = [json.dumps(row | {"audio_filepath": str(source / row["audio_filepath"])}) + "\n" for row in rows]
        (folder / name).write_text("".join(lines), "utf-8")
    return folder


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (parity, an4, mboshi)}
    benchmarks.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()

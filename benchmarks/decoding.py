"""Prints the decoding figures of docs/results.md.

    python benchmarks/decoding.py lm|joined|memory|align...

KASR_DATA must hold LibriSpeech (dev-clean, test-clean and test-other), `librispeech-text/train-clean-100.txt`,
`common-voice/en` and FSDD. `memory` needs `kasr train demo` first. Files go to runs/benchmark-decoding.
"""

import csv
import functools
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import soundfile

from kasr import build_lm
from kasr.data.audio import read_audio
from kasr.data.records import Record
from kasr.data.splits import read_sets

DATA = Path(os.environ.get("KASR_DATA", "."))
OUT = Path("runs", "benchmark-decoding")
WAV2VEC2, TEST = "hf:facebook/wav2vec2-base-960h", "librispeech:test-other"
TEXT, LM, RATE = DATA / "librispeech-text" / "train-clean-100.txt", OUT / "lm.arpa", 16000
# A child process's peak memory starts from its parent's, so a small intermediate process takes the measurement.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def kasr(*arguments: object, through: Sequence[str] = ()) -> str:
    command = [*through, sys.executable, "-m", "kasr", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def wer(*arguments: object) -> float:
    return json.loads(kasr("evaluate", *arguments, "--json"))["wer"]


def records(source: str) -> list[Record]:
    return read_sets([source], "test")[0].records


def manifest(name: str, rows: Iterable[tuple[Path, str]]) -> Path:
    lines = [json.dumps({"audio_filepath": str(path.absolute()), "text": text}) + "\n" for path, text in rows]
    (OUT / name).write_text("".join(lines))
    return OUT / name


def join(name: str, clips: Iterable[Record], gaps: Iterable[float], seconds: float = np.inf) -> tuple[Path, str, list]:
    """Joins the clips into one file. Returns the file, its text, and each clip's start and end."""
    texts, spans, read = [], [], functools.cache(read_audio)
    with soundfile.SoundFile(OUT / name, "w", RATE, 1, "PCM_16") as file:
        for record, gap in zip(clips, gaps, strict=False):
            if file.frames >= seconds * RATE:
                break
            file.write(np.zeros(round(gap * RATE)))
            start = file.frames / RATE
            file.write(read(record.audio, RATE).clip(-1, 1))
            texts.append(record.text)
            spans.append((start, file.frames / RATE))
    return OUT / name, " ".join(texts), spans


def lm() -> None:
    """The weights are tuned on clips that are neither in the test nor in the language model's text."""
    began = time.monotonic()
    kasr("lm", "build", TEXT, "--out", LM, "--model", WAV2VEC2)
    print(f"Built in {time.monotonic() - began:.0f} s")
    with (DATA / "common-voice/en/validated.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    voices = manifest("voices.jsonl", ((DATA / "common-voice/en/clips" / row["path"], row["sentence"]) for row in rows))
    print(kasr("lm", "tune", WAV2VEC2, "librispeech:dev-clean", "librispeech:test-clean", voices, "--lm", LM), end="")
    greedy, tuned = wer(WAV2VEC2, TEST), wer(WAV2VEC2, TEST, "--lm", LM)
    print(f"{TEST}: {greedy:.2%} greedy, {tuned:.2%} with the model, {1 - tuned / greedy:.1%} fewer errors")


def joined() -> None:
    path, text, spans = join("joined.flac", records(TEST), itertools.repeat(0))
    whole = manifest("joined.jsonl", [(path, text)])
    print(f"{wer(WAV2VEC2, TEST):.2%} as {len(spans)} clips, {wer(WAV2VEC2, whole):.2%} as one file")


def memory() -> None:
    export, digits = Path("runs/demo/exports/tflite"), build_lm("demo:train", OUT / "digits.arpa")
    for minutes in (6, 60):
        path, text, _ = join("long.wav", itertools.cycle(records("demo:test")), itertools.repeat(0.3), 60 * minutes)
        (OUT / "long.txt").write_text(text)
        commands = {
            "transcribe": ["transcribe", export, path],
            "transcribe --lm": ["transcribe", export, path, "--lm", digits],
            "evaluate": ["evaluate", export, manifest("long.jsonl", [(path, text)]), "--json"],
            "align": ["align", export, path, OUT / "long.txt"],
        }
        for name, command in commands.items():
            *lines, peak = kasr(*command, through=[sys.executable, "-c", MEASURE]).splitlines()
            score = f", WER {json.loads(lines[0])['wer']:.2%}" if name == "evaluate" else ""
            print(f"{minutes} minutes, {name}: {int(peak) * 1024 / 1e6:.0f} MB at the peak{score}", flush=True)


def align() -> None:
    rng, clips = np.random.default_rng(0), records("fsdd:test")
    gaps = rng.uniform(0.1, 1.0, len(clips))
    path, text, spans = join("digits.wav", [clips[index] for index in rng.permutation(len(clips))], gaps)
    words = json.loads(kasr("align", WAV2VEC2, path, text, "--format", "json"))["words"]
    inside = sum(
        start <= (word["start"] + word["end"]) / 2 <= end for word, (start, end) in zip(words, spans, strict=True)
    )
    print(f"{inside} of {len(spans)} words in {spans[-1][1]:.0f} s have their midpoint inside the true span")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (lm, joined, memory, align)}
    if not sys.argv[1:] or not set(sys.argv[1:]) <= set(benchmarks):
        sys.exit(__doc__)
    OUT.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:]:
        benchmarks[name]()

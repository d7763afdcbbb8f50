"""Prints the wav2vec2 figures of docs/results.md, through the command line.

    python benchmarks/wav2vec2.py parity|an4|export [KEY=VALUE...]

parity: the pretrained model against transformers' transcripts, in $KASR_DATA/librispeech-text.
an4:    the AN4 test WER before and after fine-tuning. Run it with nothing else busy.
export: the pretrained model as TFLite, in int8 and float32, verified on librispeech:dev-clean.
"""

import json
import os
import sys
from pathlib import Path

from recipes import kasr, train, transcripts

MODEL = "hf:facebook/wav2vec2-base-960h"
OUT = Path("runs", "benchmark-wav2vec2")


def parity() -> None:
    wer, found = transcripts(MODEL, OUT / "test-other.json", "librispeech:test-other")
    lines = Path(os.environ["KASR_DATA"], "librispeech-text", "test-other.wav2vec2-base-960h.txt").read_text()
    expected = {name: " ".join(words) for name, *words in map(str.split, lines.lower().splitlines())}
    same = sum(expected[Path(clip).stem] == text for clip, text in found.items())
    print(f"WER {wer:.2%}; {same} of {len(found)} transcripts equal transformers'")


def an4() -> None:
    before = json.loads(kasr("evaluate", MODEL, "an4:test", "--json"))["wer"]
    after = train("an4_wav2vec2", "an4-wav2vec2").scores
    print(f"AN4 test WER: {before:.2%} as published, {after['wer']:.2%} fine-tuned")


def export() -> None:
    for name, flags in {"tflite-int8": ["--int8"], "tflite": []}.items():
        print(kasr("export", MODEL, "--tflite", *flags, "--data", "librispeech:dev-clean", "--out", OUT / name), end="")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (parity, an4, export)}
    benchmarks.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()

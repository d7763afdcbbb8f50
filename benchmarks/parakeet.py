"""Prints the Parakeet figures of docs/results.md, through the command line, with each command's time and peak memory.

    python benchmarks/parakeet.py parity|export|long

parity: both models against transformers' transcripts in $KASR_DATA/references.
export: their import, and their int8 exports with the WER on the same clips.
long:   $KASR_DATA/long/chapter.opus whole, against its clips one by one, with the TFLite export that `export` wrote.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from kasr.contracts import Normalization
from kasr.data.sources import read_source
from kasr.scoring import compare
from kasr.text import normalize

MODELS = {"parakeet-ctc-0.6b": ["tflite"], "parakeet-tdt-0.6b-v3": ["tflite", "onnx"]}
DATA, OUT = Path(os.environ.get("KASR_DATA", "")), Path("runs", "benchmark-parakeet")
SETS = {"test-other": "librispeech:test-other", "common-voice-de": DATA / "common-voice/de/validated.tsv"}


def kasr(*arguments: object) -> str:
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "kasr", *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(1)
    costs = f"{time.monotonic() - began:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    print("kasr", *arguments[:3], f"({costs})", flush=True)
    return output


def score(model: object, data: object, reference: Path) -> None:
    """The references keep case and punctuation, and so are compared with what `transcribe` writes."""
    expected = {
        Path(line.split()[0]).stem: line.partition(" ")[2] for line in reference.read_text("utf-8").splitlines()
    }
    records = [each for each in read_source(str(data), "test").records if Path(each.audio.name).stem in expected]
    texts = kasr("transcribe", model, *(each.audio for each in records)).splitlines()
    same = sum(text == expected[Path(each.audio.name).stem] for each, text in zip(records, texts, strict=True))
    pairs = [compare("", plain(each.text), plain(text)) for each, text in zip(records, texts, strict=True)]
    errors, words = sum(each.errors for each in pairs), sum(each.words for each in pairs)
    print(f"  {same} of {len(expected)} transcripts equal transformers'; {errors} errors in {words} words", flush=True)


def plain(text: str) -> str:
    return normalize(text, Normalization())


def parity() -> None:
    for reference in sorted((DATA / "references").glob("*.parakeet-*.txt")):
        name, _, model = reference.stem.partition(".")
        score(f"hf:nvidia/{model}", SETS[name], reference)


def export() -> None:
    for model, formats in MODELS.items():
        shutil.rmtree(OUT / model, ignore_errors=True)
        kasr("import", f"hf:nvidia/{model}", "--out", OUT / model)
        for name in formats:
            print(kasr("export", OUT / model, f"--{name}", "--int8", "--data", "librispeech:dev-clean"), end="")
            reference = DATA / "references" / f"test-other.{model}.txt"
            score(OUT / model / "exports" / f"{name}-int8", SETS["test-other"], reference)


def long() -> None:
    model, clips = OUT / "parakeet-tdt-0.6b-v3/exports/tflite-int8", DATA / "long/chapter.jsonl"
    reference = " ".join(json.loads(line)["text"] for line in clips.read_text("utf-8").splitlines())
    whole = compare("", plain(reference), plain(kasr("transcribe", model, DATA / "long/chapter.opus")))
    alone = json.loads(kasr("evaluate", model, clips, "--json"))["wer"]
    print(f"  WER {whole.errors / whole.words:.2%} whole, and {alone:.2%} clip by clip, on {whole.words:,} words")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (parity, export, long)}
    benchmarks.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()

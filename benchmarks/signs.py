"""Prints the sign language figures of docs/results.md, through the command line.

    python benchmarks/signs.py gloss2text|wlasl100|auslan|boston104|simulated|video|full_size [KEY=VALUE...]

simulated and video run on stand-ins, which they write to runs/benchmark-stand-ins.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from stand_ins import render_videos, simulate_phoenix

from recipes import kasr, train

STAND_INS = Path("runs", "benchmark-stand-ins")
SMALL = "name: sltunet, encoder_layers: 2, norm: pre, attention_dropout: 0, relu_dropout: 0"
SIMULATED = f"""
data:
  train: {{source: train.gloss, target: train.de, features: train.h5}}
  dev: {{source: dev.gloss, target: dev.de, features: dev.h5}}
  test: {{source: test.gloss, target: test.de, features: test.h5}}
text: {{merges: 1000, dropout: 0.1, dropout_share: 0.2}}
features: {{stack: 2, stride: 2}}
model: {{{SMALL}, decoder_layers: 2, width: 96, feed_forward: 192, dropout: 0.1, residual_dropout: 0.05,
  tasks: [sign2text, sign2gloss, gloss2text, text2gloss, text2text]}}
decode: {{beam: 5, length_penalty: 2, extra_length: 30}}
train: {{epochs: 8, batch_tokens: 600, learning_rate: 4e-3, warmup_steps: 200, clip_norm: 1, op_threads: 1,
  eval_epochs: 2, log_steps: 50}}
"""
VIDEOS = "data: {train: train.jsonl, dev: dev.jsonl, test: test.jsonl, cache: memory}\n"
EMBEDDER = f"""{VIDEOS}
features: {{resize: 36, crop: 32}}
model: {{name: smkd, depth: 18, stages: 2, embedding_size: 128, lstm_size: 64}}
train: {{epochs: 8, batch_size: 4, learning_rate: 1e-3, warmup_steps: 20}}
"""
TRANSLATOR = f"""{VIDEOS}
text: {{merges: null}}
features: {{embedder: ../../benchmark-embedder, copies: 3}}
model: {{{SMALL}, decoder_layers: 2, width: 64, feed_forward: 128, dropout: 0.1, residual_dropout: 0.1}}
train: {{epochs: 60, batch_size: 16, learning_rate: 3e-3, eval_epochs: 10, op_threads: 1}}
export: [tflite]
"""


def written(path: Path, recipe: str) -> str:
    path.write_text(recipe)
    return str(path)


def scores(model: object, *arguments: object) -> dict:
    return json.loads(kasr("evaluate", model, *arguments, "--json"))


def gloss2text() -> None:
    run = train("phoenix_gloss2text", "gloss2text")
    files = [run.folder / "translations" / f"phoenix_test.gloss2text.{name}.txt" for name in ("ref", "best")]
    command = [sys.executable, "-m", "sacrebleu", files[0], "-i", files[1], "-m", "bleu", "chrf", "-b", "-w", "2"]
    command += ["-lc", "--chrf-lowercase"]
    print("BLEU and chrF from the sacrebleu command:", *subprocess.check_output(command, text=True).split())
    print(kasr("export", run.folder, "--tflite"), end="")


def wlasl100() -> None:
    if not (folder := Path("runs", "benchmark-wlasl100-data")).exists():
        shutil.unpack_archive(Path(os.environ["KASR_DATA"], "wlasl100.tar.xz"), folder, filter="data")
    (recipe := folder / "recipe.yaml").unlink(missing_ok=True)
    kasr("init", folder / "wlasl100/train", "--out", recipe)
    runs = [train(str(recipe), f"wlasl100-{seed}", f"train.seed={seed}") for seed in range(3)]
    found = [scores(run.folder / "exports/tflite") for run in runs]
    for key in ("top_1", "top_5"):
        print(
            f"{key} of the exports: mean {statistics.mean(each[key] for each in found):.4f} of",
            *(each[key] for each in found),
        )


def auslan() -> None:
    train("auslan_sltunet", "auslan")


def boston104() -> None:
    found = [train("boston104_sltunet", f"boston104-{seed}", f"train.seed={seed}").scores for seed in range(3)]
    for key in ("wer", "iou", "equal_spans_iou", "complete_coverage"):
        values = [each[key] for each in found]
        print(f"{key}: mean {statistics.mean(values):.4f} of", *(f"{value:.4f}" for value in values))


def simulated() -> None:
    folder = STAND_INS / "simulated"
    simulate_phoenix(folder)
    run = train(written(folder / "recipe.yaml", SIMULATED), "simulated")
    shuffled = f"source={folder}/test.gloss,target={folder}/test.de,features={folder}/shuffled.h5"
    print(f"With shuffled features: BLEU-4 {scores(run.folder, shuffled)['bleu']:.2f}")
    for task in ("gloss2text", "sign2gloss", "text2gloss"):
        found = scores(run.folder, "--task", task)
        print(f"{task}: BLEU-4 {found['bleu']:.2f}, WER {found['wer']:.2%}")


def video() -> None:
    folder = STAND_INS / "video"
    render_videos(folder, {"train": 240, "dev": 30, "test": 60})
    train(written(folder / "embedder.yaml", EMBEDDER), "embedder")
    run = train(written(folder / "translator.yaml", TRANSLATOR), "translator")
    rows = [json.loads(line) for line in (folder / "test.jsonl").read_text().splitlines()]
    lines = kasr("translate", run.folder, *(folder / row["video"] for row in rows)).splitlines()
    right = sum(row["text"] == line for row, line in zip(rows, lines, strict=True))
    print(f"kasr translate: {right} of {len(rows)} right")
    real = Path(os.environ.get("KASR_DATA", ""), "formats", "asl_house.mp4")
    if real.exists():
        print(f"{real.name}, whose sign this model never learnt:", kasr("translate", run.folder, real), end="")


def full_size() -> None:
    """Only shows that the published settings take steps and export, on rendered videos, with ResNet-18."""
    folder = STAND_INS / "full-size"
    render_videos(folder, {"train": 4, "dev": 2})
    short = [f"data.train={folder}/train.jsonl", f"data.dev={folder}/dev.jsonl", "data.test=[]", "train.max_steps=2"]
    embedder = train("phoenix_smkd", "phoenix-smkd", *short, "model.depth=18")
    train("phoenix_sltunet", "phoenix-sltunet", *short, f"features.embedder={embedder.folder}", "features.copies=2")


if __name__ == "__main__":
    benchmarks = {
        each.__name__: each for each in (gloss2text, wlasl100, auslan, boston104, simulated, video, full_size)
    }
    benchmarks.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()

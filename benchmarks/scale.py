"""Measures start-up time and memory against the number of rows in a manifest.

    python benchmarks/scale.py [ROWS...] [KEY=VALUE...]

Each start is a new process that reads and checks the manifest, learns the tokens, plans the batches and loads the
first one, all as `kasr train` does but without TensorFlow. The first start decodes every clip; the second finds
them in the cache. A row is a different 5 to 7 s of one of 1,000 recordings, with 15 words. The recordings are noise
at 1 kHz, so that the figures show kasr's work for each row rather than a codec's for each sample.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

RECORDINGS, RATE, SECONDS = 1000, 1000, 10
RECIPE = "data: {train: train.jsonl, dev_share: 0.002}\ntext: {name: char}\nmodel: {name: conformer}\n"


def write_data(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    (folder / "audio").mkdir()
    for index in range(RECORDINGS):
        soundfile.write(folder / f"audio/recording-{index:06}.wav", rng.normal(0, 0.1, RATE * SECONDS), RATE)
    words = np.array(
        ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), rng.integers(2, 9))) for _ in range(20000)]
    )
    with (folder / "train.jsonl").open("w") as file:
        for row in range(rows):
            fields = {
                "audio_filepath": f"audio/recording-{row % RECORDINGS:06}.wav",
                "offset": row // RECORDINGS / RATE,
                "duration": 5 + row % 2001 / RATE,
                "text": " ".join(words[rng.integers(len(words), size=15)]).capitalize() + ".",
                "speaker": f"speaker-{row % RECORDINGS}",  # A recording's rows overlap, so they stay on one side.
            }
            file.write(json.dumps(fields) + "\n")
    (folder / "recipe.yaml").write_text(RECIPE)
    time.sleep(2)  # Files that were modified more recently are not cached.


def start(recipe_file: str, overrides: list[str]) -> None:
    # Only the measured process imports kasr, since a child's peak memory starts from its parent's.
    from kasr.data.audio import read_audio
    from kasr.data.loader import Loader
    from kasr.data.preparation import prepare
    from kasr.recipe import load_recipe, parse_overrides

    recipe = load_recipe(recipe_file, parse_overrides(overrides))
    data = prepare(recipe)
    data.require_trainable(recipe.data)
    data.fingerprint()
    Loader(recipe, data.examples, lambda audio: read_audio(audio, recipe.features.sample_rate), "samples").load(0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{len(data.examples):,} | {time.process_time():.0f} s | {peak / 1e9:.2f} GB")


def main(arguments: list[str]) -> None:
    overrides = [each for each in arguments if "=" in each]
    print("| Rows | Start | Trained on | CPU time | Peak memory |\n|---|---|---|---|---|")
    for rows in [int(each) for each in arguments if "=" not in each] or [100_000, 1_000_000]:
        with tempfile.TemporaryDirectory() as folder:
            write_data(Path(folder), rows)
            for name in ("first", "second"):
                command = [sys.executable, __file__, "--start", f"{folder}/recipe.yaml", *overrides]
                figures = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": folder}, text=True)
                print(f"| {rows:,} | {name} | {figures.strip()} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--start"]:
        start(sys.argv[2], sys.argv[3:])
    else:
        main(sys.argv[1:])

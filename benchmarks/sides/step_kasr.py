"""Conformer-S steps through kasr's `fit`, from a recipe and WAV files.

Arguments: the seconds per clip, then KEY=VALUE overrides.
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import soundfile
import work

import kasr
from kasr.recipe import parse_overrides


def write_recipe(folder: Path, seconds: int) -> Path:
    with (folder / "clips.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["wav_filename", "transcript"])
        for index, (clip, labels) in enumerate(zip(*work.batch(seconds), strict=True)):
            soundfile.write(folder / f"{index}.wav", clip, work.RATE)
            rows.writerow([f"{index}.wav", "".join(work.SYMBOLS[label] for label in labels)])
    recipe = {
        "data": {"train": "clips.csv", "dev": "clips.csv"},
        "text": {"name": "char"},
        "features": {"name": "log_mel", "bands": work.BANDS},
        "model": {"name": "conformer", "size": "small"},
        "train": {"batch_size": work.CLIPS, "max_steps": work.WARM_STEPS + work.TIMED_STEPS},
    }
    (folder / "step.yaml").write_text(json.dumps(recipe))
    return folder / "step.yaml"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        recipe = write_recipe(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else work.SECONDS)
        job, ends = kasr.build(recipe, parse_overrides(sys.argv[2:]), out=Path(scratch, "run")), []

        import keras  # after kasr, which sets TensorFlow up

        clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: ends.append(time.time()))
        history = job.model.fit(**job.fit_args, callbacks=[clock], verbose=0)
    work.report_steps(ends, job.model.network.parameters, history.history["loss"][-1])


if __name__ == "__main__":
    main()

"""Runs a model's `--coqui` export in Coqui's released client, and compares its WER with kasr's.

    python benchmarks/coqui_client.py RUN [--python PYTHON3.10] [--int8]

The client, stt 1.4.0, is installed in a temporary environment. The script fails if the WERs differ by over a point.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import kasr
from kasr.scoring import Scores, compare

CLIENT = """
import json, sys
import numpy, stt
model, clips = stt.Model(sys.argv[1]), numpy.load(sys.argv[2])
print(json.dumps({"rate": model.sampleRate(), "texts": [model.stt(clips[name]) for name in clips.files]}))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--python", default="python3.10")
    parser.add_argument("--int8", action="store_true")
    arguments = parser.parse_args()

    model = kasr.load(arguments.run)
    ours = kasr.evaluate(model)
    records = [record for dataset in model.own_sets("test") for record in dataset.records]
    clips = [np.clip(model.samples(record.audio) * 32768, -32768, 32767).round().astype("<i2") for record in records]
    export = kasr.export(model, "coqui", int8=arguments.int8)

    with tempfile.TemporaryDirectory() as scratch:
        python = Path(scratch, "bin/python")
        subprocess.run([arguments.python, "-m", "venv", scratch], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "stt==1.4.0", "numpy<2"], check=True)
        np.savez(Path(scratch, "clips.npz"), *clips)
        command = [python, "-c", CLIENT, export / "model.tflite", Path(scratch, "clips.npz")]
        client = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    pairs = list(zip(ours.details, client["texts"], strict=True))
    theirs = Scores([compare(each.name, each.reference, text) for each, text in pairs])
    same = sum(each.hypothesis == text.strip() for each, text in pairs)
    print(f"Test WER: {ours.wer:.2%} in kasr, {theirs.wer:.2%} in stt 1.4.0 at {client['rate']} Hz")
    print(f"{same} of {len(pairs)} transcripts are the same")
    if abs(ours.wer - theirs.wer) > 0.01 + 1e-9:
        sys.exit("They differ by more than a point.")


if __name__ == "__main__":
    main()

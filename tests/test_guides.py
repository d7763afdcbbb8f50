"""The guides' commands and code, run as they stand."""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from support import page, python

from kasr.testing.synthetic import RATE, speak

pytestmark = pytest.mark.slow


def blocks(name, *languages):
    return re.findall(rf"```({'|'.join(languages)})\n(.*?)```", page(name), re.DOTALL)


def record(name, seeds):
    """Each word is a tone. The manifest has the columns that the tutorial shows."""
    lines = blocks("tutorial.md", "csv")[0][1].splitlines()[:1]
    for seed, letters in itertools.product(seeds, itertools.permutations("abc")):
        file, text = f"{seed}-{''.join(letters)}.wav", " ".join({"a": "on", "b": "off", "c": "up"}[x] for x in letters)
        soundfile.write(f"recordings/{file}", speak(letters, seed), RATE)
        lines.append(f"{file},{text},speaker-{seed}")
    Path("recordings", name).write_text("\n".join(lines))


def test_the_tutorial_goes_from_recordings_to_an_export():
    Path("recordings").mkdir()
    record("commands.csv", range(10))
    record("test.csv", [10])
    soundfile.write("clip.wav", speak("cab", 11), RATE)
    active = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = []
    for language, code in blocks("tutorial.md", "sh", "python"):
        done = subprocess.run([language, "-c", code], env=active, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stdout + done.stderr
        printed.append(done.stdout)
    command, library, script = printed[-3:]
    assert command == script == "up on off\n"
    assert [line.split()[0] for line in library.splitlines()] == ["up", "on", "off"]
    assert len(json.loads(Path("errors.json").read_text())) == 6 and Path("runs/commands/report.html").is_file()


def test_the_guide_for_keras_users_runs():
    """With fewer epochs, which are too few to learn the demo. `benchmarks/recipes.py stock_fit` runs them all."""
    code = "\n".join(code for _, code in blocks("keras.md", "python"))
    printed = python("-c", code.replace("epochs=10,", "epochs=2, steps_per_epoch=10,")).stdout
    first, second = map(float, re.findall(r"^10/10 .* loss: ([\d.]+)", printed, re.MULTILINE))
    assert second < first and re.search(r"^WER [\d.]+%", printed, re.MULTILINE)
    assert json.loads(Path("exports/mine/kasr.json").read_text())["export"]["verification"]["real_clips"]
    assert json.loads(Path("runs/mine/run.json").read_text())["finished"]
    assert "val_wer" in Path("epochs.csv").read_text() and Path("my-run/best/kasr.json").is_file()

"""kasr as users install it: from a wheel, without TensorFlow, and beside a plugin. Needs no network."""

import json
import os
import re
import shlex
import shutil
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from packaging.requirements import Requirement
from support import ROOT, python, write_recipe

from kasr.testing.synthetic import speak

pytestmark = pytest.mark.skipif(os.name == "nt", reason="builds environments from symbolic links")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    python("-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def environment(folder, packages, wheel=None):
    """The Python of a new environment with only these installed packages, what they require, and the wheel."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    waiting, seen = [Requirement(each).name for each in packages], set()
    while waiting:
        distribution = metadata.distribution(waiting.pop())
        if distribution.name not in seen:
            seen.add(distribution.name)
            required = map(Requirement, distribution.requires or ())
            waiting += [each.name for each in required if not each.marker or each.marker.evaluate({"extra": ""})]
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(distribution.locate_file(top))
    if wheel:
        shutil.unpack_archive(wheel, site, "zip")
    return folder / "bin/python"


def test_the_demo_runs_from_a_wheel_in_another_folder(wheel, tmp_path):
    assert "kasr/packaged_recipes/demo.yaml" in zipfile.ZipFile(wheel).namelist()
    required = [each.name for each in map(Requirement, metadata.requires("kasr")) if not each.marker]
    program = environment(tmp_path / "env", required, wheel)
    variables = {name: value for name, value in os.environ.items() if name != "KASR_DATA"}
    lines = python("-m", "kasr", "train", "recipes/demo.yaml", program=program, env=variables).stdout.splitlines()
    assert json.loads((tmp_path / "runs/demo/run.json").read_text())["scores"]["wer"] <= 0.1
    assert "Verified runs/demo/exports/tflite/model.tflite" in lines

    suggested = shlex.split(lines[-1].removeprefix("Next: "))
    assert (tmp_path / suggested[-1]).resolve().is_relative_to(tmp_path.resolve() / "env")
    assert re.fullmatch(r"[a-z ]+\n", python("-m", *suggested, program=program).stdout)


def test_the_documented_device_install_transcribes_and_scores_without_tensorflow(wheel, trained, tones, tmp_path):
    packages = re.search(r"--no-deps \. && pip install (.*)", (ROOT / "docs/export.md").read_text("utf-8"))[1]
    program, export = environment(tmp_path / "env", shlex.split(packages), wheel), trained.folder / "exports/tflite"
    python("-c", "import tensorflow", program=program, status=1)
    assert python("-m", "kasr", "transcribe", export, tones.with_name("3.wav"), program=program).stdout == "cab\n"
    assert json.loads(python("-m", "kasr", "evaluate", export, "--json", program=program).stdout)["wer"] == 0
    message = python("-m", "kasr", "transcribe", trained.folder, "a.wav", program=program, status=1).stderr
    assert message.startswith("Error: This needs keras, which is not installed")


def test_the_exports_script_needs_only_numpy_and_litert(trained, tmp_path):
    program = environment(tmp_path / "env", ["numpy", "ai-edge-litert"])
    script = shutil.copytree(trained.folder / "exports/tflite", tmp_path / "moved") / "transcribe.py"
    forms = [(16000, 1, "PCM_16", "WAV"), (44100, 2, "PCM_24", "WAVEX"), (48000, 1, "FLOAT", "WAV")]
    for index, (rate, channels, subtype, container) in enumerate(forms):
        samples = np.stack([soxr.resample(speak("cab", 3), 16000, rate)] * channels, 1)
        soundfile.write(f"{index}.wav", samples, rate, subtype, format=container)
    soundfile.write("one.wav", np.zeros(1), 16000)
    lines = python(script, "0.wav", "1.wav", "2.wav", "one.wav", program=program).stdout.split("\n")
    assert (lines[:3], len(lines)) == (["cab"] * 3, 5)
    assert "not a plain WAV file" in python(script, script, program=program, status=1).stderr


@pytest.mark.slow
def test_the_tutorials_plugin_installs_trains_and_conforms(tmp_path, tones):
    example = shutil.copytree(ROOT / "examples/kasr-tdnn", tmp_path / "example")
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    python("-m", "pip", "install", *flags, example)
    with_plugin = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    recipe = write_recipe(tmp_path / "r.yaml", tones, model={"name": "tdnn", "width": 32, "layers": 2}, export="tflite")
    overrides = ["train.max_steps=150", "train.eval_steps=50", f"data.test={tones}"]
    assert "WER 0.00%" in python("-m", "kasr", "train", recipe, *overrides, env=with_plugin).stdout
    python("-c", "import kasr.testing; kasr.testing.check_model('tdnn')", env=with_plugin)

    # Without the plugin its export still runs, and its model says what is missing.
    assert "WER 0.00%" in python("-m", "kasr", "evaluate", "runs/r/exports/tflite").stdout
    assert "made with kasr-tdnn 1.0" in python("-m", "kasr", "evaluate", "runs/r", status=1).stderr

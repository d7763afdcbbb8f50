"""kasr as users install it: from a wheel, without TensorFlow, and beside a plugin. Needs no network."""

import json
import os
import re
import shlex
import shutil
import sysconfig
import tomllib
import urllib.request
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from packaging.requirements import Requirement
from servers import serving
from support import ROOT, demo_run, python, shared_folder, write_recipe

import kasr
from kasr.data import read_source
from kasr.scoring import Scores, compare
from kasr.testing.synthetic import speak

pytestmark = pytest.mark.skipif(os.name == "nt", reason="builds environments from symbolic links")


TRAINING_TIER = ("training", "callbacks", "exporting", "tasks", "nn")


def built(project, folder):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=project)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return built(ROOT, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def light_wheel(tmp_path_factory):
    return built(ROOT / "runtime", tmp_path_factory.mktemp("light"))


def described(wheel):
    return metadata.PathDistribution(next(each for each in zipfile.Path(wheel).iterdir() if "dist-info" in each.name))


def required_by(wheel):
    return [each for each in described(wheel).requires if not Requirement(each).marker]


@pytest.fixture(scope="module")
def light(light_wheel, tmp_path_factory):
    """The Python of an environment with the light install."""
    return environment(tmp_path_factory.mktemp("env"), required_by(light_wheel), light_wheel)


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


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_the_demo_runs_from_a_wheel_in_another_folder(wheel, light, tmp_path, tmp_path_factory):
    assert {"kasr/packaged_recipes/demo.yaml", "kasr/packaged_web/export/kasr.js"} < {
        *zipfile.ZipFile(wheel).namelist()
    }
    program = environment(tmp_path / "env", required_by(wheel), wheel)
    variables = {name: value for name, value in os.environ.items() if name != "KASR_DATA"}
    lines = python("-m", "kasr", "train", "recipes/demo.yaml", program=program, env=variables).stdout.splitlines()
    assert json.loads((tmp_path / "runs/demo/run.json").read_text())["scores"]["wer"] <= 0.1
    assert "Verified runs/demo/exports/tflite/model.tflite" in lines
    shutil.copytree("runs/demo", shared_folder(tmp_path_factory, "demo"), dirs_exist_ok=True)

    suggested = shlex.split(lines[-1].removeprefix("Next: "))
    assert (tmp_path / suggested[-1]).resolve().is_relative_to(tmp_path.resolve() / "env")
    text = python("-m", *suggested, program=program).stdout
    assert re.fullmatch(r"[a-z ]+\n", text) and python("-m", *suggested, program=light).stdout == text


@pytest.mark.slow
@pytest.mark.xdist_group("demo")
def test_the_demo_recognises_quiet_speech_and_outputs_nothing_for_noise(tmp_path_factory):
    model = kasr.load(demo_run(tmp_path_factory) / "exports/tflite")
    clips = [(record.text, model.samples(record.audio)) for record in read_source("demo:test", "test").records]

    def wer(decibels):
        quiet = [(text, np.round(x * 10 ** (decibels / 20) * 32767).astype(np.int16)) for text, x in clips]
        return Scores([compare("", text, model.transcribe(x, 16000).text) for text, x in quiet]).wer

    assert wer(-25) <= wer(0) + 0.02 < 0.1
    white, time = np.random.default_rng(0).normal(0, 0.1, 80000), np.arange(80000) / 16000
    sounds = [white, np.cumsum(white) / 100, white * (time % 0.5 < 0.02), 0.5 * np.sin(3000 * time), 0 * white]
    assert [model.transcribe(each, 16000).text for each in sounds] == [""] * 5


def test_the_light_install_has_the_roots_code_and_metadata(wheel, light_wheel):
    full, light = described(wheel), described(light_wheel)
    for key in ("Name", "Version", "Requires-Python", "License-Expression"):
        assert light.metadata[key] == full.metadata[key]
    assert light.read_text("entry_points.txt") == full.read_text("entry_points.txt")
    assert set(light.requires) < set(full.requires)
    files = [
        {name for name in zipfile.ZipFile(each).namelist() if "dist-info" not in name} for each in (wheel, light_wheel)
    ]
    assert files[0] ^ files[1] == {"kasr/LICENSE"}
    names = {Requirement(each).name for each in required_by(wheel)}
    left_out = tomllib.loads((ROOT / "runtime/pyproject.toml").read_text())["tool"]["hatch"]["metadata"]["hooks"]
    assert names - {Requirement(each).name for each in required_by(light_wheel)} == set(left_out["custom"]["without"])


def test_the_light_install_is_under_350_megabytes(light):
    folders = os.walk(next(light.parents[1].glob("lib/*/site-packages")), followlinks=True)
    assert 100e6 < sum(Path(folder, name).stat().st_size for folder, _, names in folders for name in names) < 350e6


@pytest.mark.parametrize("part", ["", "#subdirectory=runtime"])
def test_both_installs_work_from_a_git_url(tmp_path, part):
    unused = shutil.ignore_patterns(
        ".*",
        "__pycache__",
        "node_modules",
    )
    for name in ("kasr", "plugins", "recipes", "runtime", "web"):
        shutil.copytree(ROOT / name, tmp_path / "clone" / name, ignore=unused)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "clone")
    for words in (["init"], ["add", "."], ["-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-m", "A"]):
        python(*words, program="git", cwd=tmp_path / "clone")
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    python("-m", "pip", "install", *flags, f"git+{(tmp_path / 'clone').as_uri()}{part}")
    (installed,) = metadata.distributions(path=[str(tmp_path / "site")])
    assert any(Requirement(each).name == "tensorflow" for each in installed.requires) == (not part)
    assert (tmp_path / "site/kasr/packaged_recipes/demo.yaml").is_file()


def test_the_light_install_transcribes_and_scores_and_imports_nothing_that_trains(light, trained, tones):
    export = trained.folder / "exports/tflite"
    python("-c", "import tensorflow", program=light, status=1)
    code = "import sys; from kasr.cli import main; main(standalone_mode=False); print(*sys.modules)"
    text, modules = python(
        "-c", code, "transcribe", export, tones.with_name("3.wav"), program=light
    ).stdout.splitlines()
    assert text == "cab" and "kasr.inference" in modules.split()
    assert {f"kasr.{name}" for name in TRAINING_TIER}.isdisjoint(modules.split())
    assert json.loads(python("-m", "kasr", "evaluate", export, "--json", program=light).stdout)["wer"] == 0
    Path("said.txt").write_text("one two three four\n")
    assert "WER 0.00%" in python("-m", "kasr", "score", "said.txt", "said.txt", "--by-line", program=light).stdout
    assert "Does not load" not in python("-m", "kasr", "--help", program=light).stdout


def test_the_light_install_says_what_it_lacks(light, trained):
    for words in (["transcribe", trained.folder, "a.wav"], ["export", trained.folder, "--tflite"], ["train", "demo"]):
        message = python("-m", "kasr", *words, program=light, status=1).stderr
        assert re.fullmatch(r"Error: \w+ needs [Kk]eras, .*pip install \..*\n", message)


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


def test_the_light_install_serves_with_its_extra(light, light_wheel, trained, tmp_path):
    export = trained.folder / "exports/tflite"
    assert "extra 'serve'" in python("-m", "kasr", "serve", export, program=light, status=1).stderr
    extra = [each for each in described(light_wheel).requires if re.search("extra == .serve.", each)]
    program = environment(tmp_path / "env", [*required_by(light_wheel), *extra], light_wheel)
    with serving(export, program=program) as server, urllib.request.urlopen(f"{server.url}/recognizer.js") as answer:
        assert b"v1/listen" in answer.read()

"""Kills, damaged checkpoints, a full disk, and a second process."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import keras
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, assert_same_weights, cli, python, saved_weights, stop_at, write_recipe

import kasr
from kasr.errors import Interrupted, KasrError
from kasr.runs import checkpoints, integrity
from kasr.runs.run import read_metrics, truncate_metrics

posix = pytest.mark.skipif(sys.platform != "linux", reason="forks and sends signals")
TRAIN = {"max_steps": 12, "batch_size": 3, "checkpoint_steps": 4, "warmup_steps": 2, "learning_rate": 0.01}


def random_recipe(path, tones, **train):
    model, train = {"name": "toy", "dropout": 0.2}, TRAIN | {"tensorboard": None} | train
    return write_recipe(path, tones, model=model, augment=["speed", "spec_augment"], train=train)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, tones):
    """A recipe, its unbroken run, and one that stopped at step 8. Do not change them."""
    folder = tmp_path_factory.mktemp("survival")
    recipe = random_recipe(folder / "r.yaml", tones)
    return recipe, kasr.train(recipe, out=folder / "whole"), kasr.build(recipe, out=folder / "half").fit([stop_at(8)])


@pytest.fixture
def half(runs, tmp_path):
    """A copy of the run that stopped, as `run`."""
    return Path(shutil.copytree(runs[2].folder, tmp_path / "run"))


def assert_resumes(runs):
    result = cli("train", runs[0], "--out", "run")
    for part in ("last", "best"):
        assert_same_weights(saved_weights(Path("run", part)), saved_weights(runs[1].folder / part))
    return result.stderr


@pytest.mark.slow
@posix
def test_ten_kills_leave_the_same_bits_as_none(tmp_path, tones):
    patient = {"plateau": {"patience": 2, "reload_best": True}, "min_gain": 0.05}
    recipe = random_recipe(tmp_path / "r.yaml", tones, max_steps=120, checkpoint_steps=2, eval_steps=5, **patient)
    kills = [line.split() for line in python(ROOT / "tests/kill_driver.py", recipe).stdout.splitlines()]
    assert {how for how, _ in kills} == {"save", "step"}
    first_steps = [int(step) for _, step in kills]
    assert len(kills) == 10
    assert first_steps == sorted(first_steps)
    assert first_steps[-1] > 20
    unbroken = kasr.train(recipe, out="unbroken")
    for part in ("last", "best", "average"):
        assert_same_weights(saved_weights(Path("killed", part)), saved_weights(unbroken.folder / part))
    killed = read_metrics(Path("killed/metrics.jsonl"))
    assert [line for line in killed if "sets" in line] == [line for line in unbroken.metrics if "sets" in line]
    assert not list(Path("killed/checkpoints").glob(".*"))


@posix
def test_sigterm_saves_in_mid_epoch(runs):
    job = kasr.build(runs[0], out="run")

    def terminate(batch, logs):
        if job.model.step == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(Interrupted, match="saved at step 5"):
        job.fit([keras.callbacks.LambdaCallback(on_train_batch_end=terminate)])
    assert "Resuming from step 5" in assert_resumes(runs)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [flip_a_bit, Path.unlink, lambda path: os.truncate(path, path.stat().st_size // 2)])
def test_any_harm_to_any_file_of_a_checkpoint_is_found(half, harm):
    earlier, newest = checkpoints(half)
    names = sorted(path.name for path in newest.iterdir() if path.name != integrity.CHECKSUMS)
    assert {"kasr.json", "model.weights.h5", "training.h5"} < set(names)
    for name in names:
        assert integrity.newest_intact(half) == newest
        content = (newest / name).read_bytes()
        harm(newest / name)
        assert name in integrity.damage(newest)
        assert integrity.newest_intact(half) == earlier
        (newest / name).write_bytes(content)


def test_a_checkpoint_without_checksums_is_tested_by_reading_it(half):
    newest = checkpoints(half)[-1]
    (newest / integrity.CHECKSUMS).unlink()
    assert integrity.damage(newest) is None
    os.truncate(newest / "training.h5", 100)
    assert "training.h5" in integrity.damage(newest)


def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(runs, half):
    flip_a_bit(checkpoints(half)[-1] / "model.weights.h5")
    (checkpoints(half, "best")[-1] / "kasr.json").write_text("{")
    said = assert_resumes(runs)
    assert "step-000000008 is damaged (model.weights.h5 is not what was written)" in said
    assert "Resuming from step 4" in said
    assert len(list(half.glob("checkpoints/damaged-1-*/model.weights.h5"))) == 2


def test_with_every_checkpoint_damaged_nothing_is_overwritten(runs, half):
    for folder in checkpoints(half):
        os.truncate(folder / "training.h5", 0)
    before = {path: path.read_bytes() for path in half.rglob("[!.]*.*")}
    message = cli("train", runs[0], "--out", "run", status=1).stderr
    assert "Every checkpoint of run is damaged" in message
    assert {path: path.read_bytes() for path in half.rglob("[!.]*.*")} == before


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(runs, half, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    job = kasr.build(runs[0], out="run")
    with monkeypatch.context() as patch:
        fill = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: job.model.step == 11 and patch.setattr(os, "fsync", full)
        )
        with pytest.raises(KasrError, match="No space left on device"):
            job.fit([fill])
    assert [integrity.damage(folder) for folder in checkpoints(half)] == [None, None]
    assert not list(half.rglob("*.partial"))
    assert "Resuming from step 8" in assert_resumes(runs)


@posix
def test_a_second_process_is_refused_until_the_first_dies(runs, half):
    hold = "import pathlib, kasr.runs\nwith kasr.runs.Run(pathlib.Path('run')).locked(): print(flush=True); input()"
    job = kasr.build(runs[0], out="run")
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        for flags in ([], ["--restart"]):
            assert "trained by another process" in cli("train", runs[0], "--out", "run", *flags, status=1).stderr
        with pytest.raises(KasrError, match="trained by another process"):
            job.fit()
        first.kill()

    def try_to_enter(batch, logs):
        with pytest.raises(KasrError, match="trained by another process"):
            job.run.require_idle()

    assert job.fit([keras.callbacks.LambdaCallback(on_train_batch_end=try_to_enter)]).finished


@given(st.lists(st.integers(0, 30)).map(sorted), st.integers(-1, 31), st.sampled_from([b"", b'{"step": 3', b"\0\0\n"]))
def test_the_log_is_cut_back_to_the_checkpoint(tmp_path, steps, after, torn_end):
    path = tmp_path / "metrics.jsonl"
    path.write_bytes("".join(json.dumps({"step": step}) + "\n" for step in steps).encode() + torn_end)
    assert [line["step"] for line in read_metrics(path)] == steps
    truncate_metrics(path, after)
    assert path.read_text() == "".join(json.dumps({"step": step}) + "\n" for step in steps if step <= after)

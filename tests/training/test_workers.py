"""Two worker processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from sign_support import TINY, write_sign_recipe
from support import ROOT, TINY_CONFORMER, assert_same_weights, cli, saved_weights, write_recipe

import kasr
from kasr.errors import UsageError
from kasr.recipe import cluster
from kasr.runs import Run, checkpoints
from kasr.testing import write_gestures, write_tones

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
SEVEN = ["a", "abcab", "bc", "cabca", "ab", "c", "bac"]  # in batches of 3, 3 and 1
SGD = {"optimizer": "sgd", "momentum": 0.5, "learning_rate": 0.01, "warmup_steps": 0, "tensorboard": None}


@pytest.fixture
def start(tmp_path):
    """Starts `kasr train` twice. The second worker has a folder of its own, as on another machine."""
    started = []

    def start(*arguments, only_second=()):
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other)]
        (tmp_path / "second").mkdir(exist_ok=True)
        for index, (folder, extra) in enumerate([(tmp_path, ()), (tmp_path / "second", only_second)]):
            config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
            variables = {"TF_CONFIG": json.dumps(config), "PYTHONPATH": str(ROOT / "tests")}
            command = [sys.executable, "-c", "import kasr.nn, support; support.main()", "train", *arguments, *extra]
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen(command, cwd=folder, env=os.environ | variables, **streams))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ending(process, status=0):
    out, err = process.communicate(timeout=300)
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, err


def wait_for(process, beginning):
    assert any(line.startswith(beginning) for line in process.stderr)


def assert_match_two_replicas(start, recipe):
    chief, second = start(recipe)
    mirrored = kasr.train(recipe, {"train.devices": 2}, out="mirrored")
    assert "Model: runs/r/best" in ending(chief)[0]
    assert ending(second)[0] == ""
    assert not list(Path("second").iterdir())
    assert_same_weights(saved_weights("runs/r/last"), saved_weights("mirrored/last"), atol=1e-5)
    losses = [[line["loss"] for line in run.metrics if "loss" in line] for run in (Run(Path("runs/r")), mirrored)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_two_workers_match_two_replicas_on_uneven_speech(start, tmp_path):
    train = SGD | {"max_steps": 6, "batch_size": 3, "log_steps": 1}
    sections = {"model": TINY_CONFORMER | {"dropout": 0}, "augment": ["speed", "spec_augment"], "train": train}
    assert_match_two_replicas(start, write_recipe(tmp_path / "r.yaml", write_tones(tmp_path, SEVEN), **sections))


@pytest.mark.slow
def test_two_workers_match_two_replicas_on_signs(start, tmp_path):
    calm = {key: 0 for key in TINY if key.endswith("dropout")}
    sections = {"model": TINY | calm | {"tasks": ["sign2text"]}, "decode": {"extra_length": 1, "beam": 1}}
    train = SGD | {"max_steps": 4, "batch_size": 3, "log_steps": 1}
    data = str(write_gestures(tmp_path / "data"))
    assert_match_two_replicas(start, write_sign_recipe(tmp_path / "r.yaml", data, train=train, **sections))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "how", "message"),
    [
        (1, "SIGKILL", "Another worker has failed or cannot be reached"),
        pytest.param(0, "SIGKILL", "Another worker has failed or cannot be reached", marks=pytest.mark.slow),
        pytest.param(1, "SIGTERM", "Stopped and saved at step", marks=pytest.mark.slow),
    ],
)
def test_when_a_worker_dies_the_other_stops_and_a_restart_finishes(start, tmp_path, victim, how, message):
    # The chief's cuts of the rate, and the weights that it puts back, must reach the other worker.
    train = SGD | {"max_steps": 200, "batch_size": 3, "checkpoint_steps": 10, "eval_steps": 20, "min_gain": 1}
    train |= {"schedule": "constant", "plateau": {"patience": 2, "reload_best": True, "factor": 0.8}}
    recipe = write_recipe(tmp_path / "r.yaml", write_tones(tmp_path, SEVEN), train=train)
    workers = start(recipe)
    wait_for(workers[0], "    said")
    workers[victim].send_signal(getattr(signal, how))
    assert message in ending(workers[1 - victim], 1)[1]
    assert checkpoints(Path("runs/r"))

    workers = start(recipe)
    mirrored = kasr.train(recipe, {"train.devices": 2}, out="mirrored")
    assert "Resuming from step" in ending(workers[0])[1]
    ending(workers[1])
    assert Run(Path("runs/r")).finished
    assert mirrored.metrics[-2]["learning_rate"] < 0.009
    assert_same_weights(saved_weights("runs/r/last"), saved_weights("mirrored/last"), atol=1e-5)


def test_workers_with_different_data_are_refused(start, recipe):
    for process in start(recipe, only_second=["data.limit.train=5"]):
        assert "is not the chief's. Give every worker the same recipe and data" in ending(process, 2)[1]
    assert not Path("runs").exists()


def test_a_port_in_use_is_named(monkeypatch, recipe):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        jobs = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other)]}
        monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": jobs, "task": {"type": "worker", "index": 0}}))
        assert f"{jobs['worker'][0]} is in use" in cli("train", recipe, status=1).stderr


def test_the_chief_comes_first(monkeypatch):
    assert cluster.current().size == 1
    jobs = {"worker": ["127.0.0.1:2", "127.0.0.1:3"], "chief": ["127.0.0.1:1"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": jobs, "task": {"type": "worker", "index": 0}}))
    assert cluster.current() == cluster.Cluster(("127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"), 1)


@pytest.mark.parametrize(
    ("jobs", "index", "cause"),
    [
        ({"worker": ["127.0.0.1:1"], "ps": ["127.0.0.1:2"]}, 0, "does not use ps tasks"),
        ({"worker": ["127.0.0.1:1"]}, 1, "no worker with the index 1"),
        ({"worker": ["127.0.0.1"]}, 0, "is not HOST:PORT"),
        ({"worker": ["127.0.0.1:1"] * 2}, 0, "listed twice"),
        ({"worker": "127.0.0.1:1"}, 0, "must be a list"),
        (None, 0, "needs a cluster and a task"),
    ],
)
def test_a_wrong_tf_config_is_explained(monkeypatch, jobs, index, cause):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": jobs, "task": {"type": "worker", "index": index}}))
    with pytest.raises(UsageError, match=cause):
        cluster.current()


def test_tf_config_that_is_not_json_stops_the_command(monkeypatch, recipe):
    monkeypatch.setenv("TF_CONFIG", "{'cluster'")
    assert "TF_CONFIG: it is not JSON" in cli("train", recipe, status=2).stderr

"""The same command again: resuming, lengthening, refusing."""

import shutil
import signal
import subprocess
import sys

import keras
import pytest
from support import TINY_CONFORMER, assert_same_weights, cli, python, saved_weights, stop_at, write_recipe

import kasr
from kasr.recipe.schema import Train
from kasr.runs import Run, checkpoints

RANDOM = {"model.dropout": 0.2, "augment": ["speed", "spec_augment"], "train.max_steps": 20}
STATEFUL = {"train.schedule": "cosine", "train.plateau": {"patience": 2, "reload_best": True}, "train.min_gain": 9}


def evaluations(run):
    return [line for line in run.metrics if "sets" in line]


def test_stopped_at_step_7_of_20_a_conformer_ends_bit_identical(tmp_path, tones):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER)
    unbroken = kasr.train(recipe, RANDOM | STATEFUL, out="unbroken")
    assert not kasr.build(recipe, RANDOM | STATEFUL, out="broken").fit([stop_at(7)]).finished

    job, steps, epochs = kasr.build(recipe, RANDOM | STATEFUL, out="broken"), [], []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: steps.append(job.model.step),
        on_epoch_end=lambda epoch, logs: epochs.append((epoch, job.model.step)),
    )
    resumed = job.fit([watch])
    assert steps == list(range(8, 21))
    assert epochs == [(2, 9), (3, 12), (4, 15), (5, 18), (6, 20)]
    assert float(job.model.updater.rate_factor) == 0.25
    for part in ("last", "best", "average"):
        assert_same_weights(saved_weights(resumed.folder / part), saved_weights(unbroken.folder / part))
    assert evaluations(resumed) == evaluations(unbroken)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.slow
def test_ctrl_c_saves_and_the_same_command_resumes_to_the_bit(tmp_path, tones):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER, augment=["speed", "spec_augment"])
    command = ["-m", "kasr", "train", recipe, "train.max_steps=150", "train.eval_steps=50"]
    process = subprocess.Popen(
        [sys.executable, *command],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    for line in process.stderr:
        if line.startswith("step 1/"):
            process.send_signal(signal.SIGINT)
            break
    rest = process.communicate(timeout=300)[1]
    assert process.returncode == 1
    assert "Run the same command to resume" in rest
    assert "Traceback" not in rest
    assert "Resuming from step" in python(*command).stderr
    python(*command, "--out", "unbroken")
    assert_same_weights(saved_weights("runs/r/last"), saved_weights("unbroken/last"))


def test_after_a_crash_steps_past_the_checkpoint_are_taken_and_logged_once(recipe):
    overrides = RANDOM | STATEFUL | {"train.checkpoint_steps": 5, "train.log_steps": 1}
    job = kasr.build(recipe, overrides)
    with pytest.raises(ZeroDivisionError):
        job.fit([keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: 1 / (13 - job.model.step))])
    (job.run.folder / "checkpoints/step-000000015").mkdir()  # as if killed while saving: it has no marker
    resumed, unbroken = kasr.train(recipe, overrides), kasr.train(recipe, overrides, out="unbroken")
    assert [(line["step"], line.get("loss")) for line in resumed.metrics] == [
        (line["step"], line.get("loss")) for line in unbroken.metrics
    ]
    assert_same_weights(saved_weights(resumed.folder / "average"), saved_weights("unbroken/average"))


def test_a_finished_run_says_so_and_can_be_lengthened(recipe):
    cli("train", recipe, "train.max_steps=4")
    assert "is finished, at step 4" in cli("train", recipe, "train.max_steps=4").stderr
    assert "train.max_steps: was 4, now 3" in cli("train", recipe, "train.max_steps=3", status=2).stderr
    assert "now lasts 6 steps instead of 4. The constant schedule" in cli("train", recipe).stderr
    cli("train", recipe, "--out", "unbroken")
    assert_same_weights(saved_weights("runs/toy/last"), saved_weights("unbroken/last"))


def test_any_other_change_is_refused_by_name_and_restart_moves_the_run_aside(recipe, tmp_path):
    cli("train", recipe, "train.seed=3", "augment=[speed]")
    before = saved_weights("runs/toy/last")
    message = cli("train", recipe, "features.bands=20", "train.plateau.patience=2", status=2).stderr
    for part in (
        "features.bands: was 16, now 20",
        "train.seed: was 3, now 0",
        "augment.0.name",
        "plateau.patience",
        "--out",
        "--restart",
    ):
        assert part in message
    assert "toy.old-1" in cli("train", recipe, "features.bands=20", "--restart").stderr
    assert_same_weights(saved_weights("runs/toy.old-1/last"), before)
    assert Run(tmp_path / "runs/toy").recipe.features.bands == 20


def test_a_changed_default_does_not_change_an_old_run(recipe):
    run = kasr.train(recipe)
    assert Train().beta2 == 0.98
    run.recipe_file.write_text(run.recipe_file.read_text().replace("beta2: 0.98", "beta2: 0.5"))
    job = kasr.build(recipe, {"train.max_steps": 7})
    assert job.model.optimizer.beta_2 == 0.5
    assert job.fit().recipe.train.beta2 == 0.5


def test_the_learning_rate_can_be_reset(recipe):
    plateau = ["train.plateau={patience: 1}", "train.min_gain=9", "train.log_steps=1"]
    cli("train", recipe, *plateau)
    cli("train", recipe, *plateau, "train.max_steps=7")
    again = [*plateau, "train.max_steps=8", "train.learning_rate=0.03"]
    assert "--reset-learning-rate" in cli("train", recipe, *again, status=2).stderr
    cli("train", recipe, *again, "--reset-learning-rate")
    rates = [line["learning_rate"] for line in kasr.train("runs/toy/recipe.yaml").metrics if "loss" in line]
    assert rates == pytest.approx([0.01] * 6 + [0.005, 0.03])


def test_a_run_that_stopped_early_stays_finished_until_it_is_lengthened(recipe):
    overrides = {"train.early_stopping": {"patience": 2}, "train.min_gain": 9, "train.max_steps": 50}
    run = kasr.train(recipe, overrides)
    assert (run.finished, run.state["step"]) == (True, 9)
    run.update(finished=False)  # as if killed while scoring the test set
    assert kasr.train(recipe, overrides).state["step"] == 9
    assert kasr.train(recipe, overrides | {"train.max_steps": 60}).state["step"] == 15


def test_a_moved_run_holds_no_absolute_path_and_resumes(recipe, tmp_path):
    run = kasr.train(recipe)
    for path in run.folder.rglob("*.*"):
        assert str(tmp_path.parent).encode() not in path.read_bytes(), path
    shutil.move(run.folder, "elsewhere")
    kasr.train(recipe, {"train.max_steps": 7}, out="elsewhere")
    assert [path.name for path in checkpoints(tmp_path / "elsewhere")] == ["step-000000006", "step-000000007"]


def test_a_folder_of_the_users_is_not_trained_into(recipe, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/recipe.yaml").write_text("precious")
    for flags in ([], ["--restart"]):
        assert "is not a run" in cli("train", recipe, "--out", "mine", *flags, status=2).stderr
    assert (tmp_path / "mine/recipe.yaml").read_text() == "precious"

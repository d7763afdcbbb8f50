"""kasr's callbacks in a user's own `fit`."""

import csv
import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import assert_same_weights, fit, saved_weights

import kasr
from kasr import callbacks
from kasr.errors import UsageError
from kasr.nn.network import get_weights
from kasr.runs import checkpoints
from kasr.runs.run import read_metrics
from kasr.scoring import Scores, compare
from kasr.testing import write_tones
from kasr.training.step import make_schedule


class Scripted(callbacks.Evaluate):
    """Evaluates after each step, with the dev WER, in percent, taken from a list."""

    def __init__(self, percents):
        super().__init__(every_steps=1)
        self.percents, self.weights = percents, {}

    def _evaluate(self, scheduled):
        step = self.model.step
        self.weights[step] = get_weights(self.model.network)
        scores = Scores([compare("clip.wav", "a " * 100, "a " * (100 - self.percents[step - 1]))])
        self.latest = callbacks.Evaluation(step, step, Scores.of_sets({"dev": scores}), {})
        for peer in self.peers:
            peer.on_evaluation(self.latest)
        return self.latest


def steps_of(folder, kind):
    return [int(path.name.partition("-")[2]) for path in checkpoints(folder, kind)]


def mean(weights):
    return {name: np.mean([each[name] for each in weights], axis=0) for name in weights[0]}


@pytest.mark.parametrize("schedule", ["constant", "cosine", "noam"])
def test_a_plateau_scales_any_schedule(recipe, schedule):
    overrides = {"train.schedule": schedule, "train.warmup_steps": 2, "train.max_steps": 10}
    plateau = callbacks.ReduceLROnPlateau(patience=2, factor=0.5, min_gain=0.02, min_factor=0.2)
    model, history = fit(recipe, overrides, [plateau, Scripted([50, 49, 49, 40, 45, 45, 45, 45, 45, 45])])
    fractions = np.array(list(map(make_schedule(model.loader.recipe.train, 10), range(1, 11))))
    factors = np.array([1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2])
    np.testing.assert_allclose([logs["learning_rate"] for logs in history], 0.01 * fractions * factors, rtol=1e-5)


def test_a_plateau_can_reload_the_best_weights_without_disturbing_the_kept_ones(recipe, tmp_path):
    script = Scripted([50, 30, 40, 35])
    chosen = [callbacks.ReduceLROnPlateau(patience=2, reload_best=True), callbacks.KeepBest(tmp_path, 2), script]
    model, _ = fit(recipe, {"train.max_steps": 4}, chosen)
    assert_same_weights(get_weights(model.network), script.weights[2])
    assert_same_weights(saved_weights("checkpoints/best-000000004"), script.weights[4])


def test_early_stopping(recipe):
    model, _ = fit(
        recipe, {"train.max_steps": 9}, [Scripted([50, 60, 40, 40, 41, 1]), callbacks.EarlyStopping("val_wer", 2)]
    )
    assert (model.step, model.stopped_early) == (5, True)


def test_the_best_are_kept_and_averaged(recipe, tmp_path):
    script = Scripted([50, 20, 40, 10, 30, 60])
    fit(recipe, callbacks=[script, callbacks.KeepBest(tmp_path, keep=3, average=True)])
    assert steps_of(tmp_path, "best") == [2, 4, 5]
    assert_same_weights(saved_weights("best"), script.weights[4])
    assert_same_weights(saved_weights("average"), mean([script.weights[step] for step in (2, 4, 5)]), atol=1e-6)
    assert kasr.load("average").bundle.training["averaged_steps"] == [2, 4, 5]


@pytest.mark.parametrize(
    ("interval", "kept"),
    [
        ({"every_steps": 2}, [4, 6, 7]),
        ({"every_epochs": 1}, [3, 6, 7]),
        ({"every_minutes": 1e-9}, [5, 6, 7]),
        ({"every_minutes": 60}, [7]),
    ],
)
def test_the_last_are_kept_and_averaged(recipe, tmp_path, interval, kept):
    script = Scripted([0] * 7)
    fit(recipe, {"train.max_steps": 7}, [script, callbacks.Checkpoint(tmp_path, keep=3, average=True, **interval)])
    assert steps_of(tmp_path, "step") == kept
    assert_same_weights(saved_weights("last"), script.weights[7])
    assert_same_weights(saved_weights("average"), mean([script.weights[step] for step in kept]), atol=1e-6)


def test_several_dev_sets_are_pooled_and_report_sets_only_logged(recipe, tmp_path, tones):
    other, extra = write_tones(tmp_path / "other", ["a", "b"]), write_tones(tmp_path / "extra", ["c"])
    evaluate = callbacks.Evaluate([tones, other], report=extra, every_steps=4, first=True)
    model, history = fit(recipe, callbacks=[callbacks.MetricsLog(tmp_path, every_steps=3), evaluate])
    lines = read_metrics(tmp_path / "metrics.jsonl")
    assert [(line["step"], "sets" in line) for line in lines] == [
        (0, True),
        (1, False),
        (3, False),
        (4, True),
        (6, False),
        (6, True),
    ]
    assert {name: each["utterances"] for name, each in lines[-1]["sets"].items()} == {
        "tones.csv": 8,
        "other/tones.csv": 2,
        "extra/tones.csv": 1,
    }
    assert lines[-1]["val_loss"] == pytest.approx(kasr.evaluate(model.inference_model, [tones, other]).loss)

    assert lines[-2]["loss"] == pytest.approx(np.mean([logs["loss"] for logs in history[3:]]))
    norms = {
        "parameter_norm": [each.numpy() for each in model.trainable_weights],
        "gradient_norm": model.last_gradients().values(),
    }
    for name, arrays in norms.items():
        assert lines[-2][name] == pytest.approx(np.sqrt(sum(np.square(each).sum() for each in arrays)), rel=1e-5)
    assert lines[-2]["audio_seconds_per_second"] > 0


def test_kerass_own_callbacks_see_the_scores_and_set_the_rate(recipe):
    stock = keras.callbacks.ReduceLROnPlateau("val_wer", factor=0.1, patience=1, mode="min")
    model, history = fit(recipe, {"train.max_steps": 7}, [stock, Scripted([50] * 7)])
    assert model.history.history["val_wer"] == [0.5] * 3
    assert [logs["learning_rate"] for logs in history] == pytest.approx([0.01] * 6 + [0.001])


def test_tensorboard(recipe, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    board = callbacks.TensorBoard(tmp_path, every_steps=6, weights=True, gradients=True, histograms=True)
    model, history = fit(recipe, callbacks=[board, callbacks.Evaluate()])
    events = EventAccumulator("tensorboard").Reload()

    def latest(tag):
        return events.Scalars(tag)[-1].value

    assert latest("tones.csv/loss") == pytest.approx(history[-1]["val_loss"])
    assert latest("train/gradient_norm") == pytest.approx(history[-1]["gradient_norm"])
    assert latest("weights/model/head/kernel/std") == pytest.approx(
        get_weights(model.network)["model/head/kernel"].std()
    )
    assert sum(events.Histograms("gradients/model/head/kernel")[-1].histogram_value.bucket) == 12 * 5
    assert b"said:" in tf.make_ndarray(events.Tensors("tones.csv/samples")[-1].tensor_proto).item()


@pytest.mark.curves
def test_the_report_is_refreshed_and_keeps_transcripts_as_text(recipe, tmp_path):
    manifest = write_tones(tmp_path / "dev", ["a"])
    manifest.write_text("wav_filename,transcript\n0.wav,<b>bold\n")
    pages = []
    read = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: pages.append((tmp_path / "report.html").read_text("utf-8"))
    )
    chosen = [
        callbacks.Report(tmp_path, every_seconds=0),
        callbacks.MetricsLog(tmp_path),
        callbacks.Evaluate(manifest),
        read,
    ]
    fit(recipe, {"train.max_steps": 3, "text.normalize.tags": "keep"}, chosen)
    assert [re.search(r"Step (\d) of 3, still training", page)[1] for page in pages] == ["1", "2", "3"]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;bold" in page
    assert "Word error rate" in page
    assert not re.search("<b>|https?:|still training", page)


def test_export_without_checkpoints_takes_the_final_weights(recipe, tmp_path, tones):
    model, _ = fit(recipe, callbacks=[callbacks.Export(tmp_path)])
    assert kasr.evaluate("exports/tflite", tones).loss == pytest.approx(
        kasr.evaluate(model.inference_model, tones).loss, rel=1e-4
    )
    assert json.loads((tmp_path / "exports/tflite/kasr.json").read_text())["training"] == {"step": 6}


def test_a_callback_that_could_never_act_is_refused(recipe, tmp_path):
    with pytest.raises(UsageError, match=r"Add kasr\.callbacks\.Evaluate"):
        fit(recipe, callbacks=[callbacks.EarlyStopping()])
    with pytest.raises(UsageError, match="Add a MetricsLog"):
        fit(recipe, callbacks=[callbacks.Report(tmp_path)])
    with pytest.raises(UsageError, match="no metric 'accuracy'"):
        callbacks.KeepBest(tmp_path, monitor="accuracy")


def test_csv_logger_has_the_scores_though_the_first_epoch_is_not_evaluated(recipe):
    given = [keras.callbacks.CSVLogger("epochs.csv"), callbacks.Evaluate(every_epochs=2)]
    model, _ = fit(recipe, callbacks=given)
    first, second = csv.DictReader(Path("epochs.csv").read_text().splitlines())
    assert [first[f"val_{name}"] for name in ("wer", "cer", "loss")] == ["NA"] * 3
    assert float(second["val_cer"]) == model.history.history["val_cer"][0]


def test_backup_and_restore_is_refused_before_anything_is_written(recipe):
    with pytest.raises(kasr.KasrError, match=r"Use kasr\.callbacks\.Checkpoint"):
        fit(recipe, callbacks=[keras.callbacks.BackupAndRestore("backup")])
    with pytest.raises(kasr.KasrError, match="BackupAndRestore"):
        kasr.build(recipe, out="run").fit([keras.callbacks.BackupAndRestore("backup")])
    assert not Path("backup").exists() and not Path("run/run.json").exists()


def test_a_jobs_model_is_scored_and_exported_as_it_stands(recipe, tones):
    changes = {"data.test": str(tones), "train.devices": 2, "train.precision": "mixed_bfloat16"}
    model, history = fit(recipe, changes, [callbacks.Evaluate()])
    scores = kasr.evaluate(model)
    assert scores.loss == pytest.approx(history[-1]["val_loss"], rel=0.05)
    export = kasr.load(kasr.export(model))
    assert export.bundle.export["verification"]["real_clips"] == 8
    assert kasr.evaluate(export, tones).loss == pytest.approx(scores.loss, rel=1e-4)

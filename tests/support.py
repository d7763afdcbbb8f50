"""What several test modules share."""

import inspect
import itertools
import os
import subprocess
import sys
import typing
from pathlib import Path

import keras
import numpy as np
from click.testing import CliRunner
from keras import ops

import kasr
from kasr import registry
from kasr.cli import main
from kasr.contracts import Model, Options
from kasr.data import read_audio, read_source
from kasr.io import storage
from kasr.nn import Dropout, MaskedBatchNorm, valid_frames
from kasr.recipe import yaml12
from kasr.testing.synthetic import RATE, TEXTS, speak
from kasr_plugins.conformer import Conformer

ROOT = Path(__file__).parent.parent
FROZEN = ROOT / "tests" / "frozen"
TINY_CONFORMER = {"name": "conformer", **Conformer.tiny}


class ToyNetwork(keras.Model):
    def __init__(self, options, classes):
        super().__init__()
        self.hidden = keras.layers.Dense(12, use_bias=False, name="hidden")
        self.norm = MaskedBatchNorm(name="norm")
        self.dropout = Dropout(options.dropout)
        self.head = keras.layers.Dense(classes, name="head")

    def build(self, x_shape):
        pass

    def call(self, x, lengths, training=False):
        x, lengths = x[:, ::4], (lengths + 3) // 4
        x = self.norm(self.hidden(x), valid_frames(lengths, ops.shape(x)[1], x.dtype)[..., None], training=training)
        return self.head(self.dropout(ops.tanh(x), training=training)), lengths


@kasr.register("models", "toy")
class Toy(Model):
    dropout: float = 0.0

    def output_length(self, frames):
        return -(-frames // 4)

    def build(self, inputs, classes):
        return ToyNetwork(self, classes)


def write_recipe(path, manifest, **sections):
    train = {"max_steps": 6, "batch_size": 3, "learning_rate": 0.01, "schedule": "constant", "warmup_steps": 0}
    recipe = {
        "data": {"train": str(manifest), "dev": str(manifest)},
        "features": {"bands": 16},
        "model": {"name": "toy"},
        "train": train | {"tensorboard": None},
    }
    path.write_text(yaml12.dump(recipe | sections))
    return path


def train_recipe(path, manifest):
    """Enough for a tiny Conformer to learn the tones, be scored and be exported."""
    return write_recipe(
        path,
        manifest,
        data=dict.fromkeys(("train", "dev", "test"), str(manifest)),
        model=TINY_CONFORMER,
        train={"max_steps": 100, "batch_size": 8, "learning_rate": 0.01, "warmup_steps": 10, "eval_steps": 20},
        export=["tflite"],
    )


def cli(*arguments, status=0):
    """Runs a command in this process."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def python(*arguments, status=0, program=sys.executable, **kwargs):
    """Runs Python in a new process."""
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=1200, **kwargs)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def stop_at(step):
    def check(batch, logs):
        if callback.model.step >= step:
            callback.model.stop_training = True

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=check)
    return callback


def fit(recipe, overrides=None, callbacks=()):
    """Fits by hand. Returns the model and the logs of each execution."""
    job, history = kasr.build(recipe, overrides), []
    record = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: history.append(dict(logs)))
    job.model.fit(**job.fit_args, callbacks=[*callbacks, record], verbose=0)
    return job.model, history


def saved_weights(folder):
    return storage.read_arrays(Path(folder) / "model.weights.h5")


def assert_same_weights(found, expected, atol=0.0):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=atol, rtol=0, equal_nan=False, err_msg=name)


def without_decay(optimizer, *names):
    optimizer.exclude_from_weight_decay(var_names=names)
    return optimizer


#: Optimisers with the settings that a trainer can get wrong.
OPTIMIZERS = {
    "dynamic scale": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.05), dynamic_growth_steps=2),
    "fixed scale": lambda: keras.optimizers.SGD(0.05, loss_scale_factor=128.0, clipnorm=1.0),
    "moving average": lambda: keras.optimizers.Adam(0.01, use_ema=True, ema_momentum=0.5),
    "no decay by name": lambda: without_decay(keras.optimizers.AdamW(0.01, 2.0), "kernel"),
    "muon": lambda: keras.optimizers.Muon(0.01, exclude_layers=["head"]),
}


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def keys_of(options):
    for name, field in options.model_fields.items():
        yield field.alias or name
        for part in (field.annotation, *typing.get_args(field.annotation)):
            if inspect.isclass(part) and issubclass(part, Options):
                yield from keys_of(part)


SPEECH_MODELS = [each.name for each in registry.entries("models") if each.installed and each.load().takes == "audio"]


def tiny_model(name, **options):
    """What `kasr.create_model` gives for the tones: a, b, c and the blank."""
    plugin = registry.load("models", name)
    return kasr.create_model(name, classes=4, **{"features": plugin.tiny_features, **plugin.tiny, **options})


def tone_batch():
    """The tones as the inputs and labels of `keras.Model.fit`."""
    clips = [speak(text, seed) for seed, text in enumerate(TEXTS)]
    labels = [["abc".index(letter) for letter in text] for text in TEXTS]
    samples = keras.utils.pad_sequences(clips, dtype="float32", padding="post")
    inputs = {"samples": samples, "lengths": np.array([len(clip) for clip in clips])}
    return inputs, keras.utils.pad_sequences(labels, padding="post", value=-1)


def tone_rows():
    """The tones as a Hugging Face dataset gives them."""
    return [
        {"audio": {"array": speak(text, seed).astype(np.float64), "sampling_rate": RATE, "path": None}, "text": text}
        for seed, text in enumerate(TEXTS)
    ]


def spoken_digits(rate, pause=1.0):
    """The demo's clips in faint noise, and the span of each."""
    clips = [read_audio(each.audio, rate) for each in read_source("demo:test", "test", limit=3).records]
    gap, starts = np.zeros(round(pause * rate), np.float32), np.cumsum([0, *(len(each) for each in clips)]) / rate
    audio = np.concatenate([each for clip in clips for each in (gap, clip)])
    spans = [
        (start + pause * index, end + pause * index) for index, (start, end) in enumerate(itertools.pairwise(starts), 1)
    ]
    return audio + np.random.default_rng(0).normal(0, 1e-3, len(audio)).astype(np.float32), spans


def shared_folder(tmp_path_factory, name):
    """A place that all of pytest's workers see."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / name


def demo_run(tmp_path_factory):
    """The trained demo, for the tests of the xdist group "demo". The first of them leaves here its run from a wheel."""
    folder = shared_folder(tmp_path_factory, "demo")
    return folder if folder.exists() else kasr.train("demo", out=folder).folder

"""The conformance checks of sign language models."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

import kasr
from kasr.data import pad_rows
from kasr.data.signs.contracts import TAGS, TASKS
from kasr.inference.translation.isolated import SignRecognizer
from kasr.inference.translation.steps import encode, teacher_force
from kasr.inference.translation.translator import Translator
from kasr.nn import get_weights
from kasr.nn.step import step_scope
from kasr.testing.basics import NotApplicable, close, exported, perturb, reloaded, require, require_unchanged
from kasr.training.job import Job


def _model(job: Job) -> Translator:
    return Translator.of(job.model.inference_model)


def _inputs(job: Job, task: str) -> list[np.ndarray]:
    return [_model(job).record_input(record, task) for record in job.model.dev_sets()[0].records]


def _results(model: Any, task: str, inputs: list[np.ndarray]) -> list[list[float]]:
    """For each input, the best hypothesis's score and the loss of a fixed sentence."""
    if isinstance(model, SignRecognizer):
        return model.log_probs(inputs).tolist()
    found = model.with_decoding(extra_length=0).decode_with_references(task, inputs, [[3, 2]] * len(inputs))
    return [[translation.score, forced.loss] for translation, forced in found]


def _losses(job: Job, batch: dict[str, np.ndarray], seed: Any) -> list[Any]:
    with step_scope(seed) as scope:
        losses = job.model.call({name: ops.convert_to_tensor(array) for name, array in batch.items()})
    return [*keras.tree.flatten(losses), *(value for _, value in scope.updates)]


def check_lengths(job: Job, folder: Path) -> None:
    model, longest = _model(job), _inputs(job, "sign2gloss")[-1]
    if isinstance(model, SignRecognizer):
        raise NotApplicable("the model pools its frames")
    for frames in (1, 2, 4, 5, 17):
        x, length = longest[None, :frames], np.array([frames], np.int32)
        if job.recipe.model.takes == "video":
            outputs = model.runner.call("embed", frames=x, length=length)
            output, steps = outputs["features"], frames
        else:
            outputs = model.runner.call("encode_sign", features=x, length=length, tag=length * 0)
            output, steps = outputs["memory"], -(-frames // job.recipe.features.stride)
        promised, found = job.recipe.model.output_length(steps), (int(outputs["length"][0]), output.shape[1])
        require(found == (promised, promised), f"{frames} frames: {promised} promised, (length, frames) = {found}")


def check_padding(job: Job, folder: Path) -> None:
    model, rng = _model(job), np.random.default_rng(0)
    perturb(model.network)
    for task in model.tasks:
        inputs = _inputs(job, task)
        close(_results(model, task, inputs)[0], _results(model, task, inputs[:1])[0], f"batching changed {task}")
    batch = job.model.loader.load(0)
    junk = dict(batch)
    for name in filter(lambda name: name.endswith(("inputs", "targets", "labels")), batch):
        longer = np.pad(batch[name], [(0, 0), (0, 7), *[(0, 0)] * (batch[name].ndim - 2)])
        padding = np.arange(longer.shape[1]) >= batch[f"{name[:-1]}_lengths"][:, None]
        longer[padding] = rng.integers(1, 5, longer[padding].shape)
        junk[name] = longer
    for found, expected in zip(_losses(job, junk, None), _losses(job, batch, None), strict=True):
        close(found, expected, "padding changed a loss or a statistic in training")


def check_stateless(job: Job, folder: Path) -> None:
    before, seed = get_weights(job.model.network), np.array([1, 2], np.int32)
    for first, second in zip(*(_losses(job, job.model.loader.load(0), seed) for _ in range(2)), strict=True):
        close(first, second, "two passes with one seed differ; use kasr.nn.Dropout")
    require_unchanged(job.model.network, before)


def check_save_and_load(job: Job, folder: Path) -> None:
    model = _model(job)
    loaded, task = reloaded(model, folder), model.tasks[0]
    close(_results(loaded, task, _inputs(job, task)), _results(model, task, _inputs(job, task)), "loading changed it")


def check_learning(job: Job, folder: Path) -> None:
    job.model.fit(**job.fit_args, verbose=0)
    for task in _model(job).tasks:
        wer = kasr.evaluate(_model(job), job.recipe.data.train, task=task).wer
        require(wer == 0, f"after {job.model.step} steps, the WER of {task} on the training rows is still {wer:.0%}")


def check_streaming(job: Job, folder: Path) -> None:
    """If the model has a decoder, its cached steps give the same output as teacher forcing."""
    model = _model(job)
    if not model.runner.inputs("step"):
        raise NotApplicable("the model has no decoder")
    perturb(model.network)
    for task in model.tasks:
        inputs, target = _inputs(job, task), TASKS[task][1]
        sentences = [[3 + (place + index) % 4 for place in range(1 + index)] for index in range(len(inputs))]
        tags, (targets, _) = np.full(len(inputs), TAGS[target]), pad_rows([np.array(each) for each in sentences])
        states, _, _ = model.network(*map(ops.convert_to_tensor, (*pad_rows(inputs), tags, targets)))
        forced = ops.log_softmax(model.network.model.logits(states))
        cached = teacher_force(model.runner, encode(model.runner, inputs, target), sentences)
        for stepped, whole in zip(cached, forced, strict=True):
            close(stepped.log_probs, whole[: len(stepped.tokens)], f"{task}: the cache differs from teacher forcing")


def check_export(job: Job, folder: Path) -> None:
    if job.recipe.model.takes == "video":
        raise NotApplicable("an embedder has no export")
    exported(job, folder, extra_length=0)

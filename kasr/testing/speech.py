"""The conformance checks of speech models."""

from pathlib import Path
from typing import Any

import numpy as np

import kasr
from kasr.data import pad_rows
from kasr.inference.speech.frames import streamed_frames
from kasr.inference.speech.model import SearchRecognizer
from kasr.nn import get_weights
from kasr.nn.step import step_scope
from kasr.testing.basics import NotApplicable, close, exported, perturb, reloaded, require, require_unchanged
from kasr.testing.synthetic import RATE, speak
from kasr.training.job import Job


def check_lengths(job: Job, folder: Path) -> None:
    """The lengths that come out are those that `output_length` promises, from one sample up."""
    recipe, network = job.recipe, job.model.network
    for samples in (1, 160, 161, 799, 1280, 1281, 8000):
        logits, lengths = network(np.zeros((1, samples), np.float32), np.array([samples], np.int32))
        promised = recipe.model.output_length(recipe.features.output_length(samples))
        found = (int(lengths[0]), logits.shape[1])
        message = f"{samples} samples: {promised} frames promised, (length, frames) = {found}"
        require(found == (promised, promised), message)
    model = SearchRecognizer.of(job.model.inference_model)
    require(model.log_probs([speak("a")])[0].shape[1] == len(model.tokenizer.tokens), "wrong number of classes")


def check_padding(job: Job, folder: Path) -> None:
    """Neither other clips nor junk in the padding change a clip's logits, or any statistic in training."""
    network, rng = job.model.network, np.random.default_rng(0)
    perturb(network)
    short, long = (rng.normal(0, 0.1, size).astype(np.float32) for size in (RATE // 2 + 37, 10 * RATE))

    def padded(clips: list[np.ndarray], extra: int) -> tuple[Any, Any]:
        samples, lengths = pad_rows(clips)
        samples = np.pad(samples[:, : lengths.max()], ((0, 0), (0, extra)))
        junk = rng.normal(0, 10, samples.shape).astype(np.float32)
        return np.where(np.arange(samples.shape[1]) < lengths[:, None], samples, junk), lengths

    alone, (length,) = network(*padded([short], 0))
    together, _ = network(*padded([short, long], 999))
    close(together[0, :length], alone[0, :length], "a longer clip in the batch changed the logits")

    # Dropout's masks depend on the batch's shape, so it is switched off by giving no seed.
    results = []
    for extra in (0, 2 * RATE + 1):
        with step_scope(seed=None) as scope:
            logits, lengths = network(*padded([short, long[:RATE]], extra), training=True)
        valid = [row[:length] for row, length in zip(logits, lengths, strict=True)]
        results.append([*valid, *(value for _, value in scope.updates)])
    for found, expected in zip(*results, strict=True):
        close(found, expected, "padding changed the logits or a statistic in training")


def check_stateless(job: Job, folder: Path) -> None:
    """A training pass depends on its seed alone, and changes no weight before the step is accepted."""
    network, samples = job.model.network, speak("abc")[None]
    before, results = get_weights(network), []
    for _ in range(2):
        with step_scope(np.array([1, 2], np.int32)):
            results.append(network(samples, np.array(samples.shape[1:], np.int32), training=True)[0])
    close(results[0], results[1], "two passes with one seed differ; use kasr.nn.Dropout")
    require_unchanged(network, before)


def check_save_and_load(job: Job, folder: Path) -> None:
    """A saved model opens and gives the same output, which needs every layer with weights to be named."""
    model, clip = SearchRecognizer.of(job.model.inference_model), speak("abc")
    loaded = reloaded(model, folder)
    close(loaded.log_probs([clip])[0], model.log_probs([clip])[0], "loading changed the output")


def check_learning(job: Job, folder: Path) -> None:
    """`fit` can memorise eight clips of tones."""
    job.model.fit(**job.fit_args, verbose=0)
    wer = kasr.evaluate(job.model.inference_model, job.recipe.data.train).wer
    require(wer == 0, f"after {job.model.step} steps, the WER on the training clips is still {wer:.0%}")


def check_streaming(job: Job, folder: Path) -> None:
    """If the model can stream, a stream gives the same output as the whole clip, wherever the clip ends."""
    model = SearchRecognizer.of(job.model.inference_model)
    if not (size := model.network.chunk_size()):
        raise NotApplicable("the model does not stream")
    perturb(model.network)
    noise = np.random.default_rng(0).normal(0, 0.1, 9 * size).astype(np.float32)
    clips = [noise[:count] for count in (1, size // 3, size - 1, size, size + 1, 17 * size // 2)]
    for found, expected in zip(streamed_frames(model.runner, clips), model.frames(clips), strict=True):
        close(found, expected, "a stream differs from the whole clip")


def check_export(job: Job, folder: Path) -> None:
    """The model converts to TFLite's built-in operations, and agrees with Keras at every length."""
    exported(job, folder)

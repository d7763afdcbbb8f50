"""Runs an export beside the Keras model that it came from, and refuses it if they differ."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kasr.contracts import Exporter
from kasr.data import Record, require_audio
from kasr.decoding import Transcript
from kasr.errors import ExportError
from kasr.inference import Runner
from kasr.inference.compiled_model import CompiledRunner
from kasr.inference.runners import FIXED
from kasr.inference.speech.frames import whole_signature
from kasr.inference.speech.model import SearchRecognizer, SearchSession
from kasr.io import console
from kasr.io.storage import LazyArrays
from kasr.nn import backend
from kasr.nn.network import borrowed_weights, weight_view
from kasr.scoring import Scores, Utterance
from kasr.scoring.summary import show_commands
from kasr.tasks.speech import reference
from kasr.tasks.task import MAX_LOG_PROB_ERROR, TIE, require_float_match, require_int8_match

#: For int8: how far any other output may be off, as a fraction of its largest value.
MAX_INT8_ERROR = 0.25
#: The clips that are compared are spread evenly from the shortest to the longest.
MAX_CLIPS, FIXED_CLIPS = 200, 6
#: A deep model magnifies rounding. Its export may be off by at most N times the effect of rounding alone.
SENSITIVITY_FACTOR, MAX_SENSITIVE_ERROR = 10, 0.1
SENSITIVITY_TRIALS, LAST_BIT = 3, np.finfo(np.float32).eps
NOISE_SECONDS = (0.0, 0.01, 1.0, 7.3)  # 0 stands for a single sample


def verify_export(
    source: Any, export: SearchRecognizer, records: Sequence[Record], exporter: Exporter
) -> dict[str, Any]:
    """Checks every signature. Returns what `kasr.json` records of it."""
    require_audio(records)
    records = [record for record in records if record.seconds <= source.bundle.whole_seconds]
    results: dict[str, Any] = {}
    if export.folder and FIXED in (export.bundle.signatures or ()):  # First, while less memory is in use.
        with contextlib.closing(CompiledRunner(export.folder)) as runner:
            results["fixed_verification"] = _verify_fixed(source, export, runner, records, exporter)
    results["verification"] = verify(source, export, records, exporter)
    if whole_signature(export.runner) and export.runner.inputs("stream"):
        results["stream_verification"] = verify(source, export, records, exporter, streaming=True)
    results["reference_tolerance"] = reference.tolerance(export, exporter.floor)
    if exporter.batch_size > 1 or exporter.activations:
        for name, (function, inputs) in exporter.signatures(source).items():
            if inputs[0].name == "samples" and name != FIXED:
                compiled = backend.compiled(function, inputs, [source.network])
                _compare_all_outputs(name, compiled, inputs, export.runner, exporter.int8)
    return results


def _verify_fixed(
    source: SearchRecognizer,
    export: SearchRecognizer,
    runner: CompiledRunner,
    records: Sequence[Record],
    exporter: Exporter,
) -> dict[str, Any]:
    """Each clip costs a whole window, so it takes a few. Those are too few for a WER, so their text is left out."""
    seconds = runner.longest / source.sample_rate
    fitting = [record for record in records if record.seconds < seconds - 0.01]
    few = [
        dataclasses.replace(each, targets={"text": ""})
        for each in fitting[:: max(1, math.ceil(len(fitting) / FIXED_CLIPS))]
    ]
    compiled = type(export)(export.bundle, export.tokenizer, runner, export.folder).greedy()
    noise = [min(each, seconds) for each in (0.0, 10.0)]
    found = verify(source, compiled, few, exporter, runner.inputs("stream") is not None, noise)
    return {key: found[key] for key in ("real_clips", "max_log_prob_error", "same_transcripts", "real_time_speed")}


def _compare_all_outputs(signature: str, function: Any, specs: Sequence[Any], runner: Runner, int8: bool) -> None:
    """Compares one call on noise, since single clips exercise neither a batch's other rows nor the activations."""
    inputs = {spec.name: np.zeros([size or 16000 for size in spec.shape], spec.dtype) for spec in specs}
    rows, size = inputs["samples"].shape
    given = {
        "samples": np.random.default_rng(0).normal(0, 0.05, (rows, size)),
        "length": np.linspace(size, size // 2, rows),
        "final": np.ones(rows),
    }
    inputs |= {name: given[name].astype(inputs[name].dtype) for name in given.keys() & inputs.keys()}
    found = runner.call(signature, **inputs)
    for name, tensor in function(*inputs.values()).items():
        expected = tensor.astype(np.float64)
        limit = (MAX_INT8_ERROR if int8 else MAX_LOG_PROB_ERROR) * max(1.0, np.abs(expected).max())
        if not np.abs(found[name] - expected).max() <= limit:
            raise ExportError(f"The output {name} of {signature} differs from Keras's. The export was not kept.")


def verify(
    source: SearchRecognizer,
    export: SearchRecognizer,
    records: Sequence[Record],
    exporter: Exporter,
    streaming: bool = False,
    noise_seconds: Sequence[float] = NOISE_SECONDS,
) -> dict[str, Any]:
    """The result's `level` is "numerics only" when there was no speech or no text to compare."""
    records = sorted(records, key=lambda record: record.seconds)
    records = [records[round(place)] for place in np.linspace(0, len(records) - 1, min(len(records), MAX_CLIPS))]
    rng, rate = np.random.default_rng(0), source.sample_rate
    noise = [rng.normal(0, 0.05, max(1, round(seconds * rate))).astype(np.float32) for seconds in noise_seconds]
    # A search would hide errors.
    trained = SearchSession(source.greedy(), keep_frames=True)
    exported = SearchSession(export.greedy(), streaming, keep_frames=True)
    commands: list[list[Utterance]] = []
    errors, shifts, texts, elapsed, samples = [], [], [], 0.0, 0
    with console.progress("Verifying", len(noise) + len(records)) as update:
        for index in range(len(noise) + len(records)):
            record = records[index - len(noise)] if index >= len(noise) else None
            clip = source.samples(record.audio) if record else noise[index]
            name = record.id if record else f"{len(clip) / rate:g} s of noise"
            keras_text, frames = _decoded(trained, clip)
            began = time.perf_counter()
            export_text, export_frames = _run(exported, clip, frames.shape, name)
            elapsed, samples = elapsed + time.perf_counter() - began, samples + len(clip)

            # Both follow Keras's choices, so that one different token does not make all later outputs differ.
            path = source.path(frames)
            expected = [np.maximum(each, exporter.floor) for each in source.decisions(frames, path)]
            found = export.decisions(export_frames, path)
            errors.append(_largest_error(found, expected))
            if not np.isfinite(errors[-1]):
                raise ExportError(f"On {name}, the export gives values that are not finite.")
            shifts.append(np.abs(np.exp(found[0]) - np.exp(expected[0])).sum(-1) / 2)
            pair = keras_text, export_text
            if not exporter.int8:
                close = errors[-1] <= MAX_LOG_PROB_ERROR and pair[0] == pair[1]
                sensitivity = 0.0 if close else _sensitivity(source, clip, path, expected, exporter.floor)
                limit = min(MAX_SENSITIVE_ERROR, max(MAX_LOG_PROB_ERROR, SENSITIVITY_FACTOR * sensitivity))
                tied = _only_ties_differ(expected, found, sensitivity)
                require_float_match(f"On {name},", errors[-1], limit, pair, tied)
            if record:
                texts.append(pair)
            if record and record.meaning and export.decoder.options.grammar:
                commands.append([_under_grammar(export, record, each) for each in (frames, export_frames)])
            update(index)

    has_text = any(record.text for record in records) and any(map(any, texts))
    keras_wer, export_wer = (
        Scores(
            [source.compared(record, Transcript(pair[side])) for record, pair in zip(records, texts, strict=True)]
        ).wer
        if has_text
        else None
        for side in (0, 1)
    )
    rates = [Scores(side).command_rates() for side in zip(*commands, strict=True)]
    if rates:
        _require_same_understanding(*rates, max_loss=exporter.max_wer_increase)
    shift = float(np.concatenate(shifts).mean())
    if exporter.int8:
        require_int8_match(keras_wer, export_wer, len(records), shift, exporter.max_wer_increase)
    return {
        "level": "transcripts" if has_text else "commands" if rates else "numerics only",
        "real_clips": len(records),
        "noise_clips": len(noise),
        "max_log_prob_error": max(errors),
        "mean_probability_shift": shift,
        "same_transcripts": sum(first == second for first, second in texts),
        "keras_wer": keras_wer,
        "export_wer": export_wer,
        "real_time_speed": samples / rate / elapsed,
        "synthetic_clips": sum(record.synthetic for record in records),
    } | (rates[1] | {"keras_commands": rates[0]} if rates else {})


def _under_grammar(model: SearchRecognizer, record: Record, frames: np.ndarray) -> Utterance:
    search = model.search()
    search.feed(frames)
    return model.compared(record, search.result(record.seconds))


def _require_same_understanding(keras: Mapping[str, Any], export: Mapping[str, Any], *, max_loss: float) -> None:
    """`max_loss` is in points. One clip may always go the other way, since one may lie on the threshold."""
    for rate, count, sign in (("command_accuracy", "commands", 1), ("false_accepts", "non_commands", -1)):
        if rate in keras and sign * (keras[rate] - export[rate]) > max(max_loss / 100, 1 / keras[count]) + 1e-9:
            raise ExportError(
                f"Keras has {show_commands(keras)}; the export has {show_commands(export)}. The limit is "
                f"{max_loss:g} points. It was not kept. Export without --int8, or raise --max-wer-increase."
            )


def _decoded(session: SearchSession, clip: np.ndarray) -> tuple[str, np.ndarray]:
    """The text of a clip, and the frames that it was read from."""
    session.reset()
    session.feed(clip)
    return session.finish().text, session.frames


def _run(export: SearchSession, clip: np.ndarray, shape: tuple[int, ...], name: str) -> tuple[str, np.ndarray]:
    try:
        text, found = _decoded(export, clip)
    except (RuntimeError, ValueError) as error:
        raise ExportError(f"The export does not run on {name}: {error}") from error
    if found.shape != shape:
        raise ExportError(f"On {name}, the export gives the shape {found.shape} and Keras {shape}.")
    if not np.isfinite(found).all():
        raise ExportError(f"On {name}, the export gives values that are not finite.")
    return text, found


def _largest_error(found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    return float(np.max([np.abs(one - other).max() for one, other in zip(found, expected, strict=True)]))


def _sensitivity(
    source: SearchRecognizer, clip: np.ndarray, path: Any, expected: Sequence[np.ndarray], floor: float
) -> float:
    """How far Keras's own output moves when the weights change in their last bit, so that every layer rounds anew."""
    rng, weights, moves = np.random.default_rng(0), weight_view(source.network), []

    def perturbed(name: str) -> np.ndarray:
        return (x := weights[name]) * (1 + LAST_BIT * rng.integers(-1, 2, x.shape, np.int8))

    for _ in range(SENSITIVITY_TRIALS):
        with borrowed_weights(source.network, LazyArrays({name: partial(perturbed, name) for name in weights})):
            found = source.decisions(source.frames([clip])[0], path)
        moves.append(_largest_error([np.maximum(each, floor) for each in found], expected))
    return max(moves)


def _only_ties_differ(expected: Sequence[np.ndarray], found: Sequence[np.ndarray], sensitivity: float) -> bool:
    pairs = [(one, other.argmax(-1)) for one, other in zip(expected, found, strict=True)]
    gap = max((one.max(-1) - one[np.arange(len(chosen)), chosen]).max() for one, chosen in pairs)
    return any((chosen != one.argmax(-1)).any() for one, chosen in pairs) and bool(gap <= max(TIE, 2 * sensitivity))

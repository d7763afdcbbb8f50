"""Runs a translator's export beside the Keras model that it came from, and refuses it if they differ."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kasr.contracts import Exporter
from kasr.data import Record
from kasr.data.signs.contracts import TASKS
from kasr.data.signs.preparation import tasks_of
from kasr.errors import ExportError
from kasr.inference.translation.attention import AttentionTranslator
from kasr.inference.translation.steps import teacher_force
from kasr.inference.translation.translator import Translator
from kasr.io import console
from kasr.tasks.task import MAX_LOG_PROB_ERROR, TIE, require_float_match, require_int8_match
from kasr.text.joint import END

MAX_SENTENCES = 200
NOISE_LENGTHS = (1, 2, 33)
NOISE_TOKENS = 8
BATCH = 16


@dataclass(frozen=True)
class _Compared:
    texts: tuple[str, str]
    error: float
    shifts: np.ndarray
    seconds: float


def verify(
    source: AttentionTranslator, export: AttentionTranslator, records: Sequence[Record], exporter: Exporter
) -> dict[str, Any]:
    """Every task is run, on noise and on the rows that allow it, with the search that the export will use."""
    tasks, everything, real = {}, [], []
    brief_source, brief_export = (model.with_decoding(extra_length=NOISE_TOKENS) for model in (source, export))
    for task in source.tasks:
        rows = [record for record in records if task in tasks_of(record, source.signs)]
        rows = [rows[round(place)] for place in np.linspace(0, len(rows) - 1, min(len(rows), MAX_SENTENCES))]
        for x in noise_for(source, task):
            everything += _compare(brief_source, brief_export, task, [x], ["noise"], exporter)
        results: list[_Compared] = []
        with console.progress(f"Verifying {task}", len(rows)) as update:
            for start in range(0, len(rows), BATCH):
                batch = rows[start : start + BATCH]
                inputs = [source.record_input(record, task) for record in batch]
                results += _compare(source, export, task, inputs, [record.id for record in batch], exporter)
                update(len(results))
        real += results
        if rows:
            tasks[task] = _scores(source, task, rows, results)
    everything += real
    shift = float(np.concatenate([each.shifts for each in everything]).mean())
    if exporter.int8:
        for found in tasks.values() or [{}]:
            wers = found.get("keras_wer"), found.get("export_wer")
            require_int8_match(*wers, found.get("sentences", 0), shift, exporter.max_wer_increase)
    return {
        "level": "translations" if tasks else "numerics only",
        "real_sentences": len(real),
        "noise_sentences": len(everything) - len(real),
        "max_log_prob_error": max(each.error for each in everything),
        "mean_probability_shift": shift,
        "sentences_per_second": len(real or everything) / sum(each.seconds for each in real or everything),
        "tasks": tasks,
    }


def noise_for(model: Translator, task: str) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    if TASKS[task][0] == "sign":
        clips = [
            rng.normal(size=(frames, model.bundle.features["size"])).astype(np.float32) for frames in NOISE_LENGTHS
        ]
        if model.bundle.features.get("shape"):  # Landmarks may be missing.
            clips[-1][::3] = clips[-1][1::3, : clips[-1].shape[1] // 2] = np.nan
        return clips
    return [
        np.append(rng.integers(END + 1, model.tokenizer.blank_id, size), END).astype(np.int32) for size in NOISE_LENGTHS
    ]


def _compare(
    source: AttentionTranslator,
    export: AttentionTranslator,
    task: str,
    inputs: Sequence[np.ndarray],
    names: Sequence[str],
    exporter: Exporter,
) -> list[_Compared]:
    encoded, expected = source.search(task, inputs)
    tokens, began = [each.tokens for each in expected], time.perf_counter()
    try:
        exported, found = export.search(task, inputs)
        seconds = (time.perf_counter() - began) / len(inputs)
        forced = teacher_force(source.runner, encoded, tokens), teacher_force(export.runner, exported, tokens)
    except (RuntimeError, ValueError) as error:
        raise ExportError(f"The export does not run {task} on {names[0]}: {error}") from error
    results = []
    for row, (ours, theirs) in enumerate(zip(*forced, strict=True)):
        gaps = [ours.log_probs - theirs.log_probs, ours.attention - theirs.attention]
        if "ctc_log_probs" in encoded:
            gaps.append((encoded["ctc_log_probs"] - exported["ctc_log_probs"])[row, : encoded["length"][row]])
        largest = float(np.max([np.abs(gap).max() for gap in gaps]))
        texts = source.tokenizer.decode(tokens[row]), export.tokenizer.decode(found[row].tokens)
        place = f"For {task} on {names[row]},"
        if not np.isfinite(largest):
            raise ExportError(f"{place} the export gives values that are not finite.")
        if not exporter.int8:
            differ = abs(expected[row].score - found[row].score) > TIE
            require_float_match(place, largest, MAX_LOG_PROB_ERROR, texts, tied=not differ)
        shifts = np.abs(np.exp(ours.log_probs) - np.exp(theirs.log_probs)).sum(-1) / 2
        results.append(_Compared(texts, largest, shifts, seconds))
    return results


def _scores(
    model: AttentionTranslator, task: str, rows: Sequence[Record], results: Sequence[_Compared]
) -> dict[str, Any]:
    found: dict[str, Any] = {"sentences": len(rows), "same": sum(each.texts[0] == each.texts[1] for each in results)}
    for side, name in enumerate(("keras", "export")):
        pairs = zip(rows, results, strict=True)
        scores = model.pooled(task, [model.compared(row, TASKS[task][1], each.texts[side]) for row, each in pairs])
        found |= {f"{name}_wer": scores.wer, f"{name}_bleu": scores.bleu}
    return found

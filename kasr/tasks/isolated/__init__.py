"""A clip of one sign to its gloss."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from kasr.contracts import Exporter
from kasr.data import Record
from kasr.errors import ExportError
from kasr.inference.translation.isolated import SignRecognizer
from kasr.io import console
from kasr.runs import Bundle
from kasr.tasks.task import MAX_LOG_PROB_ERROR, TIE, Description, require_float_match, require_int8_match
from kasr.tasks.translation import TranslationTask
from kasr.tasks.translation.verification import MAX_SENTENCES, noise_for


class IsolatedTask(TranslationTask):
    """It has a translator's data and batches."""

    def build(self, model: Any, features: Any, classes: int) -> Any:
        from kasr.tasks.isolated.network import IsolatedNetwork

        return IsolatedNetwork(model, features, classes)

    def verify(
        self, source: SignRecognizer, export: SignRecognizer, records: Sequence[Record], exporter: Exporter
    ) -> dict[str, Any]:
        records = records[:: -(-len(records) // MAX_SENTENCES) or 1]
        noise = [("noise", x) for x in noise_for(source, "sign2gloss")]
        clips = [(each.id, source.record_input(each, "sign2gloss")) for each in records] + noise
        expected, began = source.log_probs([x for _, x in clips]), time.perf_counter()
        try:
            found = np.concatenate([export.log_probs([x]) for _, x in clips])
        except (RuntimeError, ValueError) as error:
            raise ExportError(f"The export does not run: {error}") from error
        seconds, errors = time.perf_counter() - began, np.abs(found - expected).max(1)
        if not np.isfinite(errors).all():
            raise ExportError("The export gives values that are not finite.")
        signs = [[source.tokenizer.tokens[best] for best in side.argmax(1)] for side in (expected, found)]
        references = [source.gloss_of(each) for each in records]
        top_1 = [float(np.mean([*map(str.__eq__, side, references)])) if records else None for side in signs]
        shift = float(np.abs(np.exp(found) - np.exp(expected)).sum(1).mean() / 2)
        if exporter.int8:
            wrong = (None if each is None else 1 - each for each in top_1)
            require_int8_match(next(wrong), next(wrong), len(records), shift, exporter.max_wer_increase)
        for row, (name, _) in enumerate(() if exporter.int8 else clips):
            tied = expected[row].max() - expected[row, found[row].argmax()] <= TIE
            require_float_match(f"On {name},", errors[row], MAX_LOG_PROB_ERROR, (signs[0][row], signs[1][row]), tied)
        verification = {
            "level": "signs" if records else "numerics only",
            "real_clips": len(records),
            "noise_clips": len(noise),
            "max_log_prob_error": float(errors.max()),
            "mean_probability_shift": shift,
            "same_signs": sum(one == other for one, other, _ in zip(*signs, records, strict=False)),
            "keras_top_1": top_1[0],
            "export_top_1": top_1[1],
            "clips_per_second": len(clips) / seconds,
        }
        return {"verification": verification}

    def describe(self, export: Bundle) -> Description:
        check, size = (export.export or {})["verification"], console.format_size((export.export or {})["bytes"])
        findings = [
            f"Largest log-probability error against Keras: {check['max_log_prob_error']:.1e}, over "
            f"{check['real_clips']} real clips and {check['noise_clips']} of noise",
            f"Top-1: {check['keras_top_1']:.1%} in Keras, {check['export_top_1']:.1%} exported; "
            f"{check['same_signs']} of {check['real_clips']} signs are the same"
            if check["real_clips"]
            else "Checked for numerics only: there were no real clips, so no score was compared",
            f"Size: {size}; speed: {check['clips_per_second']:.3g} clips a second on the machine that exported it",
        ]
        usage = [
            "Give `classify` all the frames of one sign. Each of its outputs belongs to a line of `tokens.txt`.",
            "It always names one of those signs, whatever it is shown.",
        ]
        return Description(findings, [*usage, *self.about_input(export), ""])

"""Signing and glosses to glosses and text, with an encoder and a decoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from kasr.contracts import Exporter
from kasr.data import Prepared, Record, SignLoader, prepare_signs
from kasr.data.signs.contracts import TAGS, SignFeatures, TranslationModel
from kasr.data.signs.inputs import read_features
from kasr.data.signs.preparation import SignExample
from kasr.io import console
from kasr.recipe import Recipe
from kasr.runs import Bundle, Run
from kasr.scoring.scores import show
from kasr.tasks.task import Description, Task
from kasr.tasks.translation import verification
from kasr.text import CONTINUATION, Tokenizer
from kasr.text.joint import END

STATISTICS_SENTENCES = 2000


class TranslationTask(Task):
    scripts: ClassVar[Mapping[str, Path]] = {"translate.py": Path(__file__).with_name("standalone.py")}

    def prepare(self, recipe: Recipe, tokenizer: Tokenizer | None = None, earlier: Run | None = None) -> Prepared:
        return prepare_signs(recipe, tokenizer, earlier)

    def build(self, model: TranslationModel, features: SignFeatures, classes: int) -> Any:
        from kasr.tasks.translation.network import TranslationNetwork

        return TranslationNetwork(model, features, classes)

    def batches(self, recipe: Recipe, examples: Sequence[SignExample], model: Any, loaded: Sequence[str]) -> SignLoader:
        features: SignFeatures = recipe.features
        signed = [each.record for each in examples if each.tasks[0].startswith("sign")]
        if videos := [record.inputs["video"] for record in signed if "video" in record.inputs]:
            model.embedding.fill(videos, features.copies, recipe.data)

        def read(record: Record, rng: np.random.Generator | None = None) -> np.ndarray:
            copy = int(rng.integers(2**31)) if rng else 0
            if "video" in record.inputs:
                return read_features(model.embedding.cached(record.inputs["video"], copy % features.copies))
            return read_features(record.inputs["features"], copy)

        if signed and features.normalize == "global" and not any(name.startswith("front_end/") for name in loaded):
            sample = np.random.default_rng(0).permutation(len(signed))[:STATISTICS_SENTENCES]
            model.network.front_end.adapt(read(signed[index]) for index in sample)
        return SignLoader(recipe, examples, model.tokenizer, read, np.zeros(features.size or 1, np.float32))

    def verify(self, source: Any, export: Any, records: Sequence[Record], exporter: Exporter) -> dict[str, Any]:
        return {"verification": verification.verify(source, export, records, exporter)}

    def describe(self, export: Bundle) -> Description:
        return Description(_findings(export), [*_instructions(export), *self.about_input(export), ""])

    def about_input(self, export: Bundle) -> list[str]:
        if not (shape := export.features.get("shape")):
            return []
        source = f" from `{estimator}`" if (estimator := export.features["estimator"]) else ""
        return [f"A frame of `features` is the raw points{source}, shaped {shape} and flattened. A missing one is NaN."]


def _findings(bundle: Bundle) -> list[str]:
    export = bundle.export or {}
    check = export["verification"]
    lines = [
        f"Largest log-probability error against Keras: {check['max_log_prob_error']:.1e}, over "
        f"{check['real_sentences']} real sentences and {check['noise_sentences']} of noise"
    ]
    for task, found in check["tasks"].items():
        metric = "wer" if task.endswith("gloss") else "bleu"
        keras, exported = (show(metric, found[f"{side}_{metric}"]) for side in ("keras", "export"))
        lines.append(
            f"{task}: {keras} in Keras, {exported} exported; "
            f"{found['same']} of {found['sentences']} translations are the same"
        )
    if not check["tasks"]:
        lines.append("Checked for numerics only: there were no real sentences, so no score was compared")
    speed = f"{check['sentences_per_second']:.3g} sentences a second on the machine that exported it"
    return [*lines, f"Size: {console.format_size(export['bytes'])}; speed: {speed}"]


def _instructions(bundle: Bundle) -> list[str]:
    return [
        f"It has learnt {', '.join(bundle.model['tasks'])}.",
        f"Call an `encode_*` signature with the `tag` {TAGS['gloss']} for glosses or {TAGS['text']} for text.",
        f"Source tokens are lines of `tokens.txt`, merged by `codes.txt`, ending in token {END}. Then call `step`",
        "with that `memory` and `length`, from `position` 0. Give it each hypothesis's latest token, and store the",
        "`entry` that it returns at `cache[:, :, position]`; places from `position` on are ignored.",
        f"Stop at the token {END}, and join a token that ends in `{CONTINUATION}` to the next.",
    ]

"""Signing and glosses to glosses and text, with an encoder and a decoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kasr.bundle import Bundle
from kasr.contracts import Exporter, Tensor
from kasr.data.records import Record
from kasr.data.signs.contracts import SignFeatures, TranslationModel
from kasr.data.signs.inputs import read_features
from kasr.data.signs.loader import SignLoader
from kasr.data.signs.preparation import SignExample
from kasr.inference import Runner
from kasr.recipe import Recipe
from kasr.tasks.signs import SignTask
from kasr.tasks.task import Losses
from kasr.tasks.translation import card, verification
from kasr.tasks.translation.translator import AttentionTranslator
from kasr.text import Tokenizer

STATISTICS_SENTENCES = 2000


class TranslationTask(SignTask):
    def open(self, bundle: Bundle, tokenizer: Tokenizer, runner: Runner, folder: Path | None) -> AttentionTranslator:
        return AttentionTranslator(bundle, tokenizer, runner, folder)

    def build(self, model: TranslationModel, features: SignFeatures, classes: int) -> Any:
        from kasr.tasks.translation.network import build_network

        return build_network(model, features, classes)

    def runner(self, network: Any) -> Runner:
        from kasr.tasks.translation.network import KerasRunner

        return KerasRunner(network)

    def batches(self, recipe: Recipe, examples: Sequence[SignExample], model: Any, loaded: Sequence[str]) -> SignLoader:
        features: SignFeatures = recipe.features
        signed = [each.record for each in examples if each.tasks[0].startswith("sign")]
        if videos := [record.inputs["video"] for record in signed if "video" in record.inputs]:
            model.embedding.fill(videos, features.copies, recipe.data)

        def read(record: Record, rng: np.random.Generator | None = None) -> np.ndarray:
            copy = int(rng.integers(2**31)) if rng else 0
            if "video" in record.inputs:
                return model.embedding.kept(record.inputs["video"], copy % features.copies)
            return read_features(record.inputs["features"], copy)

        if signed and features.normalize == "global" and not any(name.startswith("front_end/") for name in loaded):
            sample = np.random.default_rng(0).permutation(len(signed))[:STATISTICS_SENTENCES]
            model.network.front_end.adapt(read(signed[index]) for index in sample)
        return SignLoader(recipe, examples, model.tokenizer, read, np.zeros(features.size or 1, np.float32))

    def losses(self, network: Any, batch: Mapping[str, Tensor], batches: Any) -> Losses:
        from kasr.tasks.translation.losses import translation_losses

        return translation_losses(network, batch)

    def verify(self, source: Any, export: Any, records: Sequence[Record], exporter: Exporter) -> dict[str, Any]:
        return {"verification": verification.verify(source, export, records, exporter)}

    def findings(self, bundle: Bundle) -> list[str]:
        return card.findings(bundle)

    def instructions(self, bundle: Bundle) -> list[str]:
        return card.instructions(bundle)

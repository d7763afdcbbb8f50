"""A recogniser of isolated signs, in Keras or in an export."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from kasr.data import Dataset, Record, pad_rows
from kasr.decoding import SignedWord, Translation
from kasr.decoding.translation import RankedSign
from kasr.inference.model import InferenceModel, probe_values
from kasr.inference.translation.features import FeatureTranslator
from kasr.io import console
from kasr.scoring.isolated import IsolatedScores, compare_signs
from kasr.text import normalize

MAX_ALTERNATIVES = 100


class SignRecognizer(FeatureTranslator):
    kind = "recogniser of isolated signs"
    metrics: ClassVar[tuple[str, ...]] = (*InferenceModel.metrics, "top_1", "top_5")

    def log_probs(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """[clips, signs], for features as `read` gives them."""
        results = np.zeros((len(clips), self.tokenizer.blank_id), np.float32)
        for batch in self._batches([len(each) for each in clips]):
            features, lengths = pad_rows([clips[index] for index in batch])
            results[batch] = self.runner.call("classify", features=features, length=lengths)["log_probs"]
        return results

    def probe(self) -> np.ndarray:
        return self.log_probs([probe_values(24, self.bundle.features["size"])])

    def decode(self, task: str, inputs: Sequence[np.ndarray]) -> list[Translation]:
        results = []
        for x, row in zip(inputs, self.log_probs(inputs), strict=True):
            order = np.argsort(-row, kind="stable")[:MAX_ALTERNATIVES]
            ranked = tuple(
                RankedSign(self.tokenizer.tokens[each], round(float(np.exp(row[each])), 4)) for each in order
            )
            seconds = round(len(x) / self.bundle.features["frame_rate"], 3)
            word = SignedWord(ranked[0].text, 0.0, seconds, ranked[0].confidence, (0, len(x)))
            results.append(Translation(word.word, float(row.max()), (word,), alternatives=ranked))
        return results

    def gloss_of(self, record: Record) -> str:
        return normalize(record.targets.get("gloss", ""), self.text.normalize)

    def score(self, dataset: Dataset) -> IsolatedScores:
        task, records, found = self.task_for(dataset), dataset.records, {}
        with console.progress(f"Scoring {dataset.name}", len(records)) as update:
            for batch in self._batches([each.shape[0] for each in records]):
                rows = self.log_probs([self.record_input(records[index], task) for index in batch])
                for index, row in zip(batch, rows, strict=True):
                    record = records[index]
                    found[index] = compare_signs(record.id, self.gloss_of(record), self.tokenizer, row, record.speaker)
                update(len(found))
        return IsolatedScores([found[index] for index in range(len(records))])

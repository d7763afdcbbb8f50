"""A translator that searches with an attention decoder, in Keras or in an export."""

import math
from collections.abc import Sequence

import numpy as np

from kasr.data.signs.contracts import TASKS
from kasr.decoding import SignedWord, Translation
from kasr.decoding.sequence import CtcPrefixScorer, Hypothesis, Mixture, Scorer, beam_search
from kasr.decoding.translation import attended_spans, ordered_spans, word_slices
from kasr.errors import UsageError
from kasr.inference.model import probe_values
from kasr.inference.translation.features import FeatureTranslator
from kasr.inference.translation.steps import CachedDecoder, Encoded, TeacherForced, encode, teacher_force
from kasr.inference.translation.translator import ReferenceScore
from kasr.text.joint import END


class AttentionTranslator(FeatureTranslator):
    def check(self) -> None:
        super().check()
        if self.options.ctc_weight and not (self.bundle.model["ctc_weight"] and "sign2gloss" in self.tasks):
            raise UsageError("decode.ctc_weight is for sign2gloss, in a model that has a model.ctc_weight above 0.")

    def probe(self) -> np.ndarray:
        outputs = []
        for task in self.tasks:
            source, target = TASKS[task]
            tokens = [min(END + 1, self.tokenizer.blank_id - 1), END]
            x = probe_values(24, self.bundle.features["size"]) if source == "sign" else np.array(tokens, np.int32)
            outputs.append(teacher_force(self.runner, encode(self.runner, [x], target), [tokens])[0].log_probs)
        return np.concatenate(outputs)

    def decode(self, task: str, inputs: Sequence[np.ndarray]) -> list[Translation]:
        encoded, found = self.search(task, inputs)
        forced = teacher_force(self.runner, encoded, [each.tokens for each in found])
        return [self._detailed(task, *parts) for parts in zip(inputs, found, forced, strict=True)]

    def decode_with_references(
        self, task: str, inputs: Sequence[np.ndarray], references: Sequence[list[int]]
    ) -> list[tuple[Translation, ReferenceScore]]:
        encoded, found = self.search(task, inputs)
        results = []
        for x, best, forced in zip(inputs, found, teacher_force(self.runner, encoded, references), strict=True):
            loss = -float(forced.own_log_probs.sum())
            spans = self._spans(task, self._by_word(forced)[1], len(x)) if x.ndim > 1 else []
            translation = Translation(self.tokenizer.decode(best.tokens), best.score)
            results.append((translation, ReferenceScore(loss if math.isfinite(loss) else None, spans)))
        return results

    def search(self, task: str, inputs: Sequence[np.ndarray]) -> tuple[Encoded, list[Hypothesis]]:
        options, encoded = self.options, encode(self.runner, inputs, TASKS[task][1])
        scorer: Scorer = CachedDecoder(self.runner, encoded, self.beam)
        if options.ctc_weight and task == "sign2gloss":
            # The CTC head has learnt from the encoding for text, where there was text.
            ctc = encode(self.runner, inputs, "text") if "sign2text" in self.tasks else encoded
            scorer = Mixture(
                scorer, CtcPrefixScorer(ctc["ctc_log_probs"], ctc["length"], self.beam), options.ctc_weight
            )
        limits = encoded["length"] - 1 + options.extra_length
        return encoded, beam_search(scorer, limits, self.beam, options.length_penalty)

    def _by_word(self, forced: TeacherForced) -> tuple[list[slice], np.ndarray]:
        """Each word's tokens, and its attention [words, S]."""
        places = word_slices([self.tokenizer.tokens[token] for token in forced.tokens[:-1]])
        rows = [forced.attention[place].mean(0) for place in places]
        return places, np.reshape(rows, (len(places), forced.attention.shape[1]))

    def _spans(self, task: str, attention: np.ndarray, frames: int) -> list[tuple[int, int]]:
        stride = self.bundle.features["stride"]
        cut = ordered_spans if task == "sign2gloss" else attended_spans
        spans = cut(attention) if len(attention) else []
        return [(start * stride, min(end * stride, frames)) for start, end in spans]

    def _detailed(self, task: str, x: np.ndarray, found: Hypothesis, forced: TeacherForced) -> Translation:
        text, (places, attention) = self.tokenizer.decode(found.tokens), self._by_word(forced)
        if x.ndim == 1:
            return Translation(text, found.score, (), attention, tuple(self.tokenizer.tokens[token] for token in x))
        rate, probs = self.bundle.features["frame_rate"], np.exp(forced.own_log_probs)
        words = []
        for place, (start, end) in zip(places, self._spans(task, attention, len(x)), strict=True):
            word, confidence = self.tokenizer.decode(found.tokens[place]), round(float(probs[place].min()), 4)
            words.append(SignedWord(word, round(start / rate, 3), round(end / rate, 3), confidence, (start, end)))
        by_frame = attention.repeat(self.bundle.features["stride"], 1)[:, : len(x)]
        return Translation(text, found.score, tuple(words), by_frame)

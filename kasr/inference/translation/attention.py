"""A translator that searches with an attention decoder, in Keras or in an export."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from kasr.data.signs.contracts import TASKS
from kasr.decoding import SignedWord, Translation
from kasr.decoding.sequence import CtcPrefixScorer, Hypothesis, Mixture, Scorer, beam_search
from kasr.decoding.translation import aligned_spans, attended_spans, ordered_spans, signing_stretch, word_slices
from kasr.errors import UsageError
from kasr.inference.model import probe_values
from kasr.inference.translation.features import FeatureTranslator
from kasr.inference.translation.steps import CachedDecoder, Encoded, TeacherForced, encode, teacher_force
from kasr.inference.translation.translator import ReferenceScore
from kasr.text.joint import END

Spans = list[tuple[int, int]]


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
        rows = zip(inputs, found, forced, self._spans(task, inputs, encoded, forced), strict=True)
        return [self._detailed(*parts) for parts in rows]

    def decode_with_references(
        self, task: str, inputs: Sequence[np.ndarray], references: Sequence[list[int]]
    ) -> list[tuple[Translation, ReferenceScore]]:
        encoded, found = self.search(task, inputs)
        results, sentences = [], teacher_force(self.runner, encoded, references)
        for best, forced, spans in zip(found, sentences, self._spans(task, inputs, encoded, sentences), strict=True):
            loss = -float(forced.own_log_probs.sum())
            translation = Translation(self.tokenizer.decode(best.tokens), best.score)
            results.append((translation, ReferenceScore(loss if math.isfinite(loss) else None, spans)))
        return results

    def search(self, task: str, inputs: Sequence[np.ndarray]) -> tuple[Encoded, list[Hypothesis]]:
        options, encoded = self.options, encode(self.runner, inputs, TASKS[task][1])
        scorer: Scorer = CachedDecoder(self.runner, encoded, self.beam)
        if options.ctc_weight and task == "sign2gloss":
            ctc = self._for_ctc(inputs, encoded)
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

    def _for_ctc(self, inputs: Sequence[np.ndarray], encoded: Encoded) -> Encoded:
        """The CTC head has learnt from the encoding for text, where there was text."""
        return encode(self.runner, inputs, "text") if "sign2text" in self.tasks else encoded

    def _spans(
        self, task: str, inputs: Sequence[np.ndarray], encoded: Encoded, sentences: Sequence[TeacherForced]
    ) -> Iterator[Spans]:
        """The frames of each sentence's words. A CTC head places glosses better than attention does."""
        stride, glosses = self.bundle.features["stride"], task == "sign2gloss"
        ctc = self._for_ctc(inputs, encoded) if glosses and "ctc_log_probs" in encoded else None
        for row, (x, forced) in enumerate(zip(inputs, sentences, strict=True)):
            places, attention = self._by_word(forced)
            spans: Sequence[tuple[float, float]] = ()
            if ctc and places:
                log_probs = ctc["ctc_log_probs"][row, 1 : ctc["length"][row]]
                stretch = [frame / stride for frame in signing_stretch(x)]
                spans = aligned_spans(log_probs, forced.tokens[:-1], places, stretch)
            if places and x.ndim > 1 and not spans:
                spans = (ordered_spans if glosses else attended_spans)(attention)
            yield [(int(start * stride + 0.5), min(int(end * stride + 0.5), len(x))) for start, end in spans]

    def _detailed(self, x: np.ndarray, found: Hypothesis, forced: TeacherForced, spans: Spans) -> Translation:
        text, (places, attention) = self.tokenizer.decode(found.tokens), self._by_word(forced)
        if x.ndim == 1:
            return Translation(text, found.score, (), attention, tuple(self.tokenizer.tokens[token] for token in x))
        rate, probs = self.bundle.features["frame_rate"], np.exp(forced.own_log_probs)
        words = []
        for place, (start, end) in zip(places, spans, strict=True):
            word, confidence = self.tokenizer.decode(found.tokens[place]), round(float(probs[place].min()), 4)
            words.append(SignedWord(word, round(start / rate, 3), round(end / rate, 3), confidence, (start, end)))
        by_frame = attention.repeat(self.bundle.features["stride"], 1)[:, : len(x)]
        return Translation(text, found.score, tuple(words), by_frame)

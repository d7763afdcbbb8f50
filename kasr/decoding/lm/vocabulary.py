"""A language model's words as an acoustic model spells them."""

import bisect
import functools
from collections.abc import Callable

import numpy as np

from kasr.decoding.lm.ngram import BEGIN, END, LN_10, UNKNOWN, LanguageModel
from kasr.errors import UsageError, some_of
from kasr.io import console
from kasr.text import scripts

_SAMPLE = 300


class Vocabulary:
    """Words and their unigram log-probabilities, sorted so that words with a common prefix are adjacent."""

    def __init__(self, log_probs: dict[bytes, float]) -> None:
        self.log_probs = log_probs
        self._words = sorted(log_probs)
        self._values = np.array([log_probs[word] for word in self._words])

    @functools.cached_property
    def by_character(self) -> bool:
        """Whether none of its words is several characters of a script without spaces."""
        return all(word.isascii() or len(scripts.ngram_words(word.decode())) == 1 for word in self._words)

    def best_from(self, start: bytes) -> float | None:
        """Returns the log-probability of the likeliest word with the prefix `start`, if there is one."""
        first = bisect.bisect_left(self._words, start)
        after = bisect.bisect_left(self._words, start + b"\xff", first)  # UTF-8 never has that byte
        return float(self._values[first:after].max()) if after > first else None


class MatchedModel:
    """A language model, with its words respelled by `normalize`, the acoustic model's text normalisation.

    An upper-case model thus serves a lower-case one. Where several words become the same, the likeliest stands for all.
    """

    def __init__(self, model: LanguageModel, normalize: Callable[[str], str], can_spell: Callable[[str], bool]) -> None:
        self.model = model
        unigrams = {word: value for word, value in model.unigrams.items() if word not in (BEGIN, END, UNKNOWN)}
        ranked = sorted(unigrams, key=unigrams.__getitem__)
        #: From the acoustic model's spelling to the language model's.
        self.names = {normalize(word.decode(errors="replace")).encode(): word for word in ranked}
        self.names = {spelling: word for spelling, word in self.names.items() if len(spelling.split()) == 1}
        if not any(can_spell(word.decode()) for word in reversed(self.names)):
            self.names = _in_one_case(self.names, can_spell)
        self._check(ranked[::-1], can_spell)
        self.vocabulary = Vocabulary({spelling: unigrams[word] for spelling, word in self.names.items()})
        # A closed model gives `<unk>` no probability, or next to none. Its rarest word then stands in for it.
        self.has_unknown = model.unigrams[UNKNOWN] > -50 * LN_10
        rarest = next((unigrams[word] for word in ranked if unigrams[word] > -50 * LN_10), 0.0)
        self.unknown = model.unigrams[UNKNOWN] if self.has_unknown else rarest

    def _check(self, commonest: list[bytes], can_spell: Callable[[str], bool]) -> None:
        spellings = {word: spelling.decode() for spelling, word in self.names.items()}
        if not any(can_spell(spellings[word]) for word in commonest if word in spellings):
            raise UsageError(
                f"{self.model.path}: the acoustic model can spell none of its words, such as {_examples(commonest)}. "
                "Build one from text in this model's language, with `kasr lm build --model`."
            )
        sample = [word for word in commonest if word in spellings][:_SAMPLE]
        unspellable = [word for word in sample if not can_spell(spellings[word])]
        if 2 * len(unspellable) > len(sample):
            console.warn(
                f"{self.model.path}: the acoustic model cannot spell {len(unspellable)} of its {len(sample)} "
                f"commonest words, such as {_examples(unspellable)}."
            )


def _in_one_case(names: dict[bytes, bytes], can_spell: Callable[[str], bool]) -> dict[bytes, bytes]:
    """Changes the spellings to the one case that the acoustic model saw, if its normalisation keeps case."""
    for change in (str.lower, str.upper):
        changed = {change(spelling.decode()).encode(): word for spelling, word in names.items()}
        if any(can_spell(spelling.decode()) for spelling in changed):
            return changed
    return names


def _examples(words: list[bytes]) -> str:
    return some_of(repr(word.decode(errors="replace")) for word in words[:3])

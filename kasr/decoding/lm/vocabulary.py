"""A language model's words as an acoustic model spells them."""

import bisect
import functools
from collections.abc import Callable, Iterable

import numpy as np

from kasr.decoding.lm.ngram import BEGIN, END, LN_10, UNKNOWN, LanguageModel
from kasr.errors import UsageError, some_of
from kasr.io import console
from kasr.text import scripts

_SAMPLE = 300


class Vocabulary:
    """Sorted words with their own log-probabilities, so that those with a common start lie together."""

    def __init__(self, log_probs: dict[bytes, float]) -> None:
        self.log_probs = log_probs
        self._words = sorted(log_probs)
        self._values = np.array([log_probs[word] for word in self._words])

    @functools.cached_property
    def by_character(self) -> bool:
        """Whether none of its words is several characters of a script without spaces."""
        return all(word.isascii() or len(scripts.ngram_words(word.decode())) == 1 for word in self._words)

    def best_from(self, start: bytes) -> float | None:
        """The log-probability of the likeliest word that starts so, if any does."""
        first = bisect.bisect_left(self._words, start)
        after = bisect.bisect_left(self._words, start + b"\xff", first)  # UTF-8 never has that byte
        return float(self._values[first:after].max()) if after > first else None


class MatchedModel:
    """`tidy` is the acoustic model's normalisation, so an upper-case model serves a lower-case one.

    Where several words become the same, the likeliest stands for them.
    """

    def __init__(self, model: LanguageModel, tidy: Callable[[str], str], can_spell: Callable[[str], bool]) -> None:
        self.model = model
        own = {word: value for word, value in model.unigrams.items() if word not in (BEGIN, END, UNKNOWN)}
        ranked = sorted(own, key=own.__getitem__)
        #: From the acoustic model's spelling to the language model's.
        self.names = {tidy(word.decode(errors="replace")).encode(): word for word in ranked}
        self.names = {spelling: word for spelling, word in self.names.items() if len(spelling.split()) == 1}
        if not any(can_spell(word.decode()) for word in reversed(self.names)):
            self.names = _in_one_case(self.names, can_spell)
        self._check(ranked[::-1], can_spell)
        self.vocabulary = Vocabulary({spelling: own[word] for spelling, word in self.names.items()})
        # A closed model gives `<unk>` no probability, or next to none. Its rarest word is then the measure.
        self.has_unknown = model.unigrams[UNKNOWN] > -50 * LN_10
        rarest = next((own[word] for word in ranked if own[word] > -50 * LN_10), 0.0)
        self.unknown = model.unigrams[UNKNOWN] if self.has_unknown else rarest

    def _check(self, commonest: list[bytes], can_spell: Callable[[str], bool]) -> None:
        spellings = {word: spelling.decode() for spelling, word in self.names.items()}
        if not any(can_spell(spellings[word]) for word in commonest if word in spellings):
            raise UsageError(
                f"{self.model.path}: the acoustic model can spell none of its words, such as {_shown(commonest)}. "
                "Build one from text in this model's language, with `kasr lm build --model`."
            )
        sample = [word for word in commonest if word in spellings][:_SAMPLE]
        lost = [word for word in sample if not can_spell(spellings[word])]
        if 2 * len(lost) > len(sample):
            console.warn(
                f"{self.model.path}: the acoustic model cannot spell {len(lost)} of its {len(sample)} commonest "
                f"words, such as {_shown(lost)}."
            )


def _in_one_case(names: dict[bytes, bytes], can_spell: Callable[[str], bool]) -> dict[bytes, bytes]:
    """For an acoustic model that keeps case, yet only ever saw one."""
    for change in (str.lower, str.upper):
        changed = {change(spelling.decode()).encode(): word for spelling, word in names.items()}
        if any(can_spell(spelling.decode()) for spelling in changed):
            return changed
    return names


def _shown(words: Iterable[bytes]) -> str:
    return some_of(repr(word.decode(errors="replace")) for word, _ in zip(words, range(3), strict=False))

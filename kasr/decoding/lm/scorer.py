"""Scores a beam search's hypotheses by a language model, a closed vocabulary and hotwords."""

import bisect
import codecs
import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from kasr.decoding.lm.ngram import BEGIN, END, LN_10, UNKNOWN, Context, LanguageModel
from kasr.errors import UsageError, some_of
from kasr.io import console
from kasr.text import WORD_START, scripts

SPACE = WORD_START.encode()
_SAMPLE = 300
#: Past this many letters an unknown word's cost grows with its length, or words run together would pay only once.
TYPICAL_WORD = 6
_CACHED = 16384
_LIMIT = 120.0  # Keeps the product of a few factors within a float's range.


class Vocabulary:
    """Words and their unigram log-probabilities, sorted so that words with a common prefix are adjacent."""

    def __init__(self, log_probs: dict[bytes, float]) -> None:
        self.log_probs = log_probs
        self._words = sorted(log_probs)
        self._values = np.array([log_probs[word] for word in self._words], np.float64).data

    @functools.cached_property
    def by_character(self) -> bool:
        """Whether none of its words is several characters of a script without spaces."""
        return all(word.isascii() or len(scripts.ngram_words(word.decode())) == 1 for word in self._words)

    def best_from(self, start: bytes) -> float | None:
        """Returns the log-probability of the likeliest word with the prefix `start`, if there is one."""
        first = bisect.bisect_left(self._words, start)
        if first == len(self._words) or not self._words[first].startswith(start):
            return None
        after = bisect.bisect_left(self._words, start + b"\xff", first)  # UTF-8 never has that byte
        return max(self._values[first:after]) if after - first < 64 else float(np.max(self._values[first:after]))


class MatchedModel:
    """A language model, with its words respelled by `normalize`, the acoustic model's text normalisation.

    An upper-case model thus serves a lower-case one. Where several words become the same, the likeliest stands for all.
    """

    def __init__(self, model: LanguageModel, normalize: Callable[[str], str], can_spell: Callable[[str], bool]) -> None:
        self.model = model
        #: Whether the model's words are characters, with `SPACE` before each word of a text.
        self.spells = SPACE in model.unigrams and all(
            len(word.decode(errors="replace")) == 1 for word in model.unigrams.keys() - {BEGIN, END, UNKNOWN}
        )
        markers = (BEGIN, END, UNKNOWN, SPACE) if self.spells else (BEGIN, END, UNKNOWN)
        unigrams = {word: value for word, value in model.unigrams.items() if word not in markers}
        ranked = sorted(unigrams, key=unigrams.__getitem__)
        #: From the acoustic model's spelling to the language model's.
        self.names = {normalize(word.decode(errors="replace")).encode(): word for word in ranked}
        self.names = {spelling: word for spelling, word in self.names.items() if len(spelling.split()) == 1}
        if not any(can_spell(word.decode()) for word in reversed(self.names)):
            self.names = _in_one_case(self.names, can_spell)
        if self.spells:  # Normalising a character alone would lose one that counts only inside a word.
            self.names |= {character: character for character in (*unigrams, SPACE)}
        self._check(ranked[::-1], can_spell)
        self.vocabulary = Vocabulary({spelling: model.unigrams[word] for spelling, word in self.names.items()})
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


#: The language model's context; the last words if they start a hotword phrase; and how many letters the last words
#: have if they are unknown, up to `TYPICAL_WORD`.
State: TypeAlias = tuple[Context, Context, int]


class LanguageModelScorer:
    """Gives factors that multiply a text's probability. In logarithms, each word adds

        lm_weight * (ln P(word | context) - its unknown_penalty) + word_bonus

    and each hotword phrase `hotword_weight` for each of its characters. Hotwords and the words of a
    `lexicon` are never penalised. Unknown words in a row cost what they would as one word, so joining them
    gains nothing. With a lexicon, or if `closed`, other unknown words get the factor 0.

    A character model knows every word. Each character, and the space before the word, then earns `word_bonus`.

    For an acoustic model that writes case and punctuation, `plain` gives the words to score for one that it wrote.
    """

    def __init__(
        self,
        lm: MatchedModel | None = None,
        *,
        lm_weight: float = 0.0,
        word_bonus: float = 0.0,
        unknown_penalty: float = 0.0,
        closed: bool = False,
        lexicon: Vocabulary | None = None,
        hotwords: Sequence[str] = (),
        hotword_weight: float = 0.0,
        plain: Callable[[bytes], list[bytes]] | None = None,
    ) -> None:
        self._plain = plain
        # Characters of scripts without spaces count as words, unless a list of words has longer ones.
        self._unspaced = all(each.by_character for each in (lm and lm.vocabulary, lexicon) if each)
        self._by_character = bool(lm and lm.model.by_character)
        self._lm = lm if lm_weight else None
        self._weight, self._bonus, self._penalty = lm_weight, word_bonus, unknown_penalty
        self._spells = bool(self._lm and self._lm.spells)
        if closed and lm and lm.spells and not lexicon:
            raise UsageError(f"{lm.model.path}: a character model has no words to close the vocabulary. Add a lexicon.")
        self._allowed = lexicon or (lm.vocabulary if lm and closed else None)
        phrases = {tuple(self.split(phrase.encode() + b" ")[0]) for phrase in hotwords}
        self._phrases = {phrase: hotword_weight * len(b"".join(phrase).decode()) for phrase in phrases}
        self._hotwords = Vocabulary({word: 0.0 for phrase in phrases for word in phrase})
        self._hotword_text = b" ".join(self._hotwords.log_probs)
        # A prefix of a phrase gets a proportional part of the bonus in advance, so that it survives pruning.
        self._partial_bonuses: dict[bytes, float] = {}
        for phrase, bonus in self._phrases.items():
            text = b" ".join(phrase)
            for size in range(1, len(text) + 1):
                self._partial_bonuses[text[:size]] = max(
                    self._partial_bonuses.get(text[:size], -math.inf), bonus * size / len(text)
                )
        self._starts = {phrase[:size] for phrase in phrases for size in range(1, len(phrase))}
        self.boosts, self.closed = bool(self._phrases), self._allowed is not None
        self.start: State = (self._truncated((BEGIN,)), (), 0)
        self.advance = functools.lru_cache(_CACHED)(self._advance_written if plain else self._advance)
        self._estimate = functools.lru_cache(_CACHED)(self._look_ahead)
        self._character = functools.lru_cache(_CACHED)(self._score_character)

    def look_ahead(self, state: State, partial: bytes) -> float:
        """Estimates the factor that an unfinished word or phrase will get. It only affects pruning."""
        return self._estimate(state[0] if self._spells else (), state[1], partial)

    def in_hotword(self, token: bytes) -> bool:
        return (b" ".join(self._plain(token)) if self._plain else token.strip()) in self._hotword_text

    def may_end_word(self, token: bytes) -> bool:
        return self._by_character or b" " in token or (self._unspaced and not token.isascii())

    def split(self, text: bytes) -> tuple[list[bytes], bytes]:
        """Splits `text` into its finished words and the start of the next one."""
        if self._by_character:
            characters, used = codecs.utf_8_decode(text, "replace", False)
            return [character.encode() for character in characters if character != " "], text[used:]
        if self._unspaced and not text.isascii():
            characters, used = codecs.utf_8_decode(text, "replace", False)
            if scripts.has_unspaced(characters):
                found = [word.encode() for word in scripts.ngram_words(characters)]
                unfinished = not characters.endswith(" ") and not scripts.has_unspaced(characters[-1])
                return (found[:-1], found[-1] + text[used:]) if unfinished else (found, text[used:])
        *words, rest = text.split(b" ")
        return [word for word in words if word], rest

    def end(self, state: State) -> float:
        """Returns the factor for ending the sentence in this state."""
        model = self._lm and self._lm.model
        if model and model.scores_the_end and model.unigrams.get(END, -math.inf) > -_LIMIT:
            return _factor(self._weight * model.log_prob(state[0], END))
        return 1.0

    def _advance_written(self, state: State, written: bytes) -> tuple[State, float]:
        assert self._plain
        product = 1.0
        for word in self._plain(written):
            state, factor = self._advance(state, word)
            product *= factor
        return state, product

    def _advance(self, state: State, word: bytes) -> tuple[State, float]:
        """Returns the state after a finished word, and that word's factor."""
        context, recent, run = state
        listed = word in self._hotwords.log_probs or (self._allowed is not None and word in self._allowed.log_probs)
        if self._allowed and not listed:
            return state, 0.0
        score = self._bonus
        if self._spells:
            context, score = self._spell(context, word)
        elif lm := self._lm:
            name = lm.names.get(word, UNKNOWN)
            unknown = name == UNKNOWN and not listed
            spelled = unknown and not self._by_character and not scripts.has_unspaced(word.decode(errors="replace"))
            if spelled and run:
                score = -self._weight * self._overlong(run + _letters(word))
            else:
                log_prob = lm.model.log_prob(context, name) if name != UNKNOWN or lm.has_unknown else lm.unknown
                if unknown:
                    log_prob -= self._penalty + self._overlong(_letters(word))
                score += self._weight * log_prob
                context = self._truncated((*context, name))
            run = min(TYPICAL_WORD, run + _letters(word)) if spelled else 0
        if self._phrases:
            tails = [(*recent[skipped:], word) for skipped in range(len(recent) + 1)]
            score += sum(self._phrases.get(tail, 0.0) for tail in tails)
            recent = next((tail for tail in tails if tail in self._starts), ())
        return (context, recent, run), _factor(score)

    def _spell(self, context: Context, word: bytes) -> tuple[Context, float]:
        """Returns a character model's context after a word, or the start of one, and the score of its characters."""
        total = 0.0
        for character in WORD_START + word.decode(errors="ignore"):
            context, score = self._character(context, character)
            total += score
        return context, total

    def _score_character(self, context: Context, character: str) -> tuple[Context, float]:
        assert self._lm
        name = self._lm.names.get(character.encode(), UNKNOWN)
        log_prob = self._lm.unknown if name == UNKNOWN else self._lm.model.log_prob(context, name)
        return self._truncated((*context, name)), self._weight * log_prob + self._bonus

    def _look_ahead(self, context: Context, recent: Context, partial: bytes) -> float:
        partial = b"".join(self._plain(partial)[-1:]) if self._plain else partial
        score = self._spell(context, partial)[1] if self._spells else 0.0
        if self._phrases:
            tails = (b" ".join((*recent[skipped:], partial)) for skipped in range(len(recent) + 1))
            score += max(self._partial_bonuses.get(tail, 0.0) for tail in tails)
        listed = False
        if partial and (self.closed or self.boosts):
            listed = any(words and words.best_from(partial) is not None for words in (self._allowed, self._hotwords))
            if self._allowed and not listed:
                return 0.0
        if partial and not self._spells:
            score += self._bonus
            if lm := self._lm:
                known = lm.vocabulary.best_from(partial)
                unknown = lm.unknown - (0.0 if listed else self._penalty + self._overlong(_letters(partial)))
                score += self._weight * (unknown if known is None else max(known, unknown))
        return _factor(score)

    def _overlong(self, letters: int) -> float:
        """Returns the extra cost of an unknown word's letters beyond `TYPICAL_WORD`."""
        typical = self._penalty - (self._lm.unknown if self._lm else 0.0)
        return typical * max(0.0, letters / TYPICAL_WORD - 1)

    def _truncated(self, context: Context) -> Context:
        return context[max(0, len(context) + 1 - self._lm.model.order) :] if self._lm else ()


def _letters(word: bytes) -> int:
    return len(word.decode(errors="ignore"))


def _factor(score: float) -> float:
    return math.exp(max(-_LIMIT, min(_LIMIT, score)))

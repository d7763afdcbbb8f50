"""A model's `decode` options at work: which search it uses, with what files, and how they are stored."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeAlias

from kasr.contracts import Normalization
from kasr.decoding import GreedySearch
from kasr.decoding.ctc.automaton import GRAMMAR_FILE, Automaton, open_grammar
from kasr.decoding.ctc.beam import BeamSearch
from kasr.decoding.ctc.grammar import MIN_CONFIDENCE, GrammarSearch
from kasr.decoding.lm.kenlm import alphabet_beside, open_language_model
from kasr.decoding.lm.scorer import LanguageModelScorer, MatchedModel, Vocabulary
from kasr.decoding.transducer.beam import TransducerBeamSearch
from kasr.decoding.transducer.greedy import GreedyTransducerSearch, Transducer
from kasr.errors import UsageError
from kasr.io import storage
from kasr.recipe.loading import check_decode, stored_decode
from kasr.recipe.schema import SpeechDecode
from kasr.text import Tokenizer, normalize, token_bytes

Search: TypeAlias = GreedySearch | BeamSearch | GrammarSearch | GreedyTransducerSearch | TransducerBeamSearch

BEAM = 64
#: The weight and word bonus of a language model that has none of its own.
WEIGHTS = (0.5, 1.0)
#: In `kasr.json`: the SHA-256 of the language model that the stored weights were tuned for.
TUNED_FOR = "tuned_for"
#: The options that belong to one language model, and that tuning searches for.
LM_WEIGHT_KEYS = ("lm_weight", "word_bonus", "unknown_penalty")
_LM_SUFFIXES = (".arpa.gz", ".arpa", ".gz", ".scorer", ".binary", ".bin", ".klm")


@dataclasses.dataclass
class Decoder:
    """Makes a model's searches from its `decode` options. Their files are read when first needed."""

    options: SpeechDecode
    tokenizer: Tokenizer
    rules: Normalization
    frame_seconds: float
    #: Whether the model writes case or punctuation that `rules` take out.
    writes_more: bool = False
    tuned_for: str | None = None

    @classmethod
    def stored(cls, values: Mapping[str, Any], folder: Path | None, *model: Any) -> Self:
        """The decoder for the `decode` section of the `kasr.json` in `folder`."""
        options = stored_decode(SpeechDecode, values, folder or Path())
        return cls(options, *model, tuned_for=values.get(TUNED_FOR))  # type: ignore[misc]

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A decoder with these options changed. Weights chosen for one language model do not pass to another."""
        old, tuned_for = self.options, self.tuned_for
        values = dict(old)
        if old.beam == 1 and not self._uses_scorer:
            values["beam"] = None  # It was greedy only because it had no scorer.
        if changes.get("grammar"):  # It replaces what was stored.
            values |= {"lm": None, "lexicon": None, "hotwords": (), "vocabulary": "open", "nbest": 1}
        if "lm" in changes:
            lm = check_decode(SpeechDecode, {"lm": changes["lm"]}).lm
            if (old.lm or tuned_for) and not (lm and _digest(lm) == (tuned_for or _digest(old.lm))):
                values = {key: value for key, value in values.items() if key not in LM_WEIGHT_KEYS}
                tuned_for = None
            if not lm:
                values["vocabulary"] = "open"
        options = check_decode(SpeechDecode, values | dict(changes))
        decoder = dataclasses.replace(self, options=options, tuned_for=tuned_for)
        if decoder.options.lm == old.lm and "lm" in vars(self):
            decoder.lm = self.lm
        if "grammar" not in changes and "automaton" in vars(self):
            decoder.automaton = self.automaton
        return decoder

    def greedy(self) -> Self:
        return dataclasses.replace(self, options=SpeechDecode(), tuned_for=None)

    def check(self) -> None:
        """Fails now if a file or a hotword is unusable, and keeps nothing in memory."""
        dataclasses.replace(self).search()

    def search(self, transducer: Transducer | None = None) -> Search:
        """A new search for one recording: through the networks of a `transducer`, or else through CTC's frames."""
        options = self.options
        if options.grammar and transducer:
            raise UsageError("decode.grammar: only a CTC model decodes under a grammar. Give a transducer a lexicon.")
        if self.automaton:
            threshold = MIN_CONFIDENCE if options.min_confidence is None else options.min_confidence
            return GrammarSearch(self.automaton, self.token_bytes, self.frame_seconds, threshold)
        if self.beam == 1 and not self._uses_scorer:
            greedy = functools.partial(GreedyTransducerSearch, transducer) if transducer else GreedySearch
            return greedy(self.token_bytes, self.frame_seconds)
        beam = functools.partial(TransducerBeamSearch, transducer) if transducer else BeamSearch
        return beam(
            self.token_bytes,
            self.frame_seconds,
            self._scorer,
            beam=self.beam,
            nbest=options.nbest,
            threshold=options.beam_threshold,
            token_threshold=options.token_threshold,
            cutoff_top_n=options.cutoff_top_n,
            cutoff_prob=options.cutoff_prob,
        )

    def save(self, folder: Path) -> dict[str, Any]:
        """Copies the files into `folder`, and returns `decode` for its `kasr.json`."""
        values = self.options.model_dump(mode="json")
        if lm := self.options.lm:
            values["lm"] = "lm" + next((suffix for suffix in _LM_SUFFIXES if lm.name.lower().endswith(suffix)), "")
            if lm.suffix == ".scorer" and (alphabet := alphabet_beside(lm)):
                storage.copy_file(alphabet, folder / "lm.alphabet.txt")
            storage.copy_file(lm, folder / values["lm"])
        if lexicon := self.options.lexicon:
            values["lexicon"] = "lexicon.txt"
            storage.copy_file(lexicon, folder / values["lexicon"])
        if self.automaton:
            values["grammar"] = GRAMMAR_FILE
            self.automaton.write(folder / GRAMMAR_FILE)
        return values | ({TUNED_FOR: self.tuned_for} if self.tuned_for else {})

    def tuned(self, weights: Mapping[str, float]) -> Self:
        decoder = self.changed(weights)
        decoder.tuned_for = _digest(self.options.lm)
        return decoder

    @property
    def beam(self) -> int:
        options = self.options
        return options.beam or (max(BEAM, options.nbest) if self._uses_scorer or options.nbest > 1 else 1)

    @property
    def weights(self) -> dict[str, float]:
        """The scorer's weights: as given, or else the language model file's own, or else the defaults."""
        options = self.options
        weight, bonus = (self.lm.model.weights or WEIGHTS) if self.lm else (0.0, 0.0)
        given = options.word_bonus is not None and (self.lm or not self.tuned_for)
        return {
            "lm_weight": weight if options.lm_weight is None else options.lm_weight,
            "word_bonus": (options.word_bonus or 0.0) if given else bonus,
            "unknown_penalty": options.unknown_penalty,
        }

    @functools.cached_property
    def token_bytes(self) -> list[bytes]:
        return [token_bytes(token) for token in self.tokenizer.tokens[:-1]]

    @functools.cached_property
    def automaton(self) -> Automaton | None:
        return open_grammar(self.options.grammar, self.tokenizer, self.rules) if self.options.grammar else None

    @functools.cached_property
    def lm(self) -> MatchedModel | None:
        if self.options.lm is None:
            return None
        return MatchedModel(open_language_model(self.options.lm, self.token_bytes), self._normalized, self._can_spell)

    @property
    def _uses_scorer(self) -> bool:
        return bool(self.options.lm or self.options.lexicon or self.options.hotwords)

    @functools.cached_property
    def _scorer(self) -> LanguageModelScorer:
        options = self.options
        hotwords = [self._normalized(phrase) for phrase in options.hotwords]
        for phrase, normalized in zip(options.hotwords, hotwords, strict=True):
            if not normalized or not self._can_spell(normalized):
                raise UsageError(
                    f"This model's tokens cannot spell the hotword {phrase!r}. Write it as it is spoken, with the "
                    "letters in its tokens.txt. A model whose tokens are whole words can output no others."
                )
        return LanguageModelScorer(
            self.lm,
            **self.weights,
            closed=options.vocabulary == "closed",
            lexicon=self._read_lexicon(options.lexicon) if options.lexicon else None,
            hotwords=hotwords,
            hotword_weight=options.hotword_weight,
            plain=self._plain_words if self.writes_more else None,
        )

    def _plain_words(self, written: bytes) -> list[bytes]:
        return self._normalized(written.decode(errors="ignore")).encode().split()

    def _read_lexicon(self, path: Path) -> Vocabulary:
        """Reads each line's first word. Flashlight's lexicons then give a spelling, which the tokens make needless."""
        words = {word for _, line in storage.read_lines(path) for word in self._normalized(line.split()[0]).split()}
        if not any(map(self._can_spell, words)):
            raise UsageError(f"{path}: there is no word that this model can spell. Write one word a line.")
        return Vocabulary({word.encode(): 0.0 for word in words})

    def _normalized(self, text: str) -> str:
        return normalize(text, self.rules)

    def _can_spell(self, text: str) -> bool:
        return self.tokenizer.encode(text) is not None


def _digest(path: Path | None) -> str | None:
    if path is None or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

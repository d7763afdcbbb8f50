"""A run's own language model: built from its training text, tuned on its dev data, and kept only if it helps."""

import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kasr.callbacks.base import Callback, Order
from kasr.callbacks.checkpoints import KeepBest
from kasr.data import Record, among
from kasr.data.clips import records_in
from kasr.decoding.lm.kneser_ney import CHARACTER_ORDER, WORD_ORDER, KneserNey, spelled
from kasr.errors import UsageError
from kasr.inference.loading import load_model
from kasr.inference.speech.decoder import Decoder
from kasr.inference.speech.model import SearchRecognizer
from kasr.inference.speech.tuning import Cached, cache_frames, score_frames, search_weights, store
from kasr.io import console, storage
from kasr.scoring import Scores
from kasr.scoring.scores import show
from kasr.text import normalize, scripts
from kasr.text.tokenizer import has_whole_words

OWN_LM = "own-lm.arpa.gz"
#: Rare n-grams are pruned until so many are left, which take about half a megabyte.
MAX_NGRAMS = 60_000
#: More text than this gains little from a character model, and is slow to count by character.
CHARACTERS_UP_TO_WORDS = 300_000
#: An unsure model finds most tokens likely. Trying only the likeliest few keeps its search quick.
BEAM, TOKENS_TRIED = 16, 8
TRIALS, MAX_WEIGHT, MAX_BONUS = 18, 1.5, 3.0
TUNING_SECONDS = 900
#: The gain on the dev data must be this many standard errors, which chance gives once in twenty times.
MIN_GAIN = 1.645


class BuildLanguageModel(Callback):
    """At the end, stores with `folder/best` a model of the training text's words or characters, if that helps on dev.

    A copy stays as `folder/own-lm.arpa.gz`. A language model that the user has stored with the model is left as it is.
    """

    order = Order.COMPLETE

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__()
        self.folder = Path(folder)

    def before_fit(self) -> None:
        SearchRecognizer.of(self.model.inference_model)
        keepers = [peer for peer in self.peers if isinstance(peer, KeepBest) and peer.folder == self.folder]
        if not keepers:
            raise UsageError("BuildLanguageModel adds to the best model. Add a KeepBest with the same folder.")
        self._keeper = keepers[0]

    def on_train_end(self, logs: Any = None) -> None:
        best, own = self.folder / "best", self.folder / OWN_LM
        if self.model.interrupted or not best.exists():
            return
        model = SearchRecognizer.of(load_model(best))
        earlier = model.decoder.options.lm
        if earlier and not (own.is_file() and storage.read_bytes(own) == storage.read_bytes(earlier)):
            return
        texts = [normalize(each.record.text, model.text.scoring) for each in self.model.loader.examples]
        if not (records := self._unseen_dev()) or not any(texts):
            console.say("No language model is built: it needs training text, and dev clips that were not trained on.")
            return
        metric, cached = "cer" if self._keeper.monitor == "cer" else "wer", cache_frames(model, records)
        plain = model.decoder.changed({"lm": None})
        without = score_frames(plain, cached)
        with tempfile.TemporaryDirectory() as scratch:
            found = [
                (unit, *_tuned(plain, _write(sentences, unit, Path(scratch)), cached, metric))
                for unit, sentences in _candidates(texts, has_whole_words(model.tokenizer)).items()
            ]
            unit, decoder, scores = min(found, key=lambda each: getattr(each[2], metric))
            rates = (show(metric, getattr(each, metric)) for each in (scores, without))
            verdict = "A {} language model of the training text gives dev {}, against {} without.".format(unit, *rates)
            # Once a run has shipped one, its exports keep it, so the model must have the same.
            if not (earlier or _clearly_better(scores, without, metric)):
                console.say(f"{verdict} That is no clear gain, so it is left out.")
                return
            assert decoder.options.lm
            store(decoder, best)
            storage.copy_file(decoder.options.lm, own)
        console.say(f"{verdict} The model and its exports now use it.")

    def _unseen_dev(self) -> list[Record]:
        """Evenly spaced dev clips, up to `TUNING_SECONDS`, without any that were trained on."""
        records = records_in(self.evaluator.dev_sets())
        trained = among(records, self.model.inference_model.trained_clips)
        records = [record for record, seen in zip(records, trained, strict=True) if not seen]
        return records[:: max(1, math.ceil(sum(record.seconds for record in records) / TUNING_SECONDS))]


def _candidates(texts: Sequence[str], whole_words: bool) -> dict[str, list[list[str]]]:
    """The sentences to learn from, by unit. In a script without spaces, the words are characters already."""
    sentences = [text.split() if whole_words else scripts.ngram_words(text) for text in texts]
    if whole_words or scripts.is_unspaced(texts) or sum(map(len, sentences)) > CHARACTERS_UP_TO_WORDS:
        return {"word": sentences}
    return {"word": sentences, "character": [spelled(words) for words in sentences]}


def _write(sentences: Sequence[Sequence[str]], unit: str, folder: Path) -> Path:
    """Prunes all but the two lowest orders first, and then the bigrams too. No word is dropped."""
    order, path = WORD_ORDER if unit == "word" else CHARACTER_ORDER, folder / f"{unit}.arpa.gz"
    for prune in ((), (0, 0, 1), *((0, 2**power, 2**power) for power in range(0, 12, 2))):
        if sum((built := KneserNey(sentences, order, prune)).counts[1:]) <= MAX_NGRAMS:
            break
    built.write(path)
    return path


def _tuned(plain: Decoder, lm: Path, cached: Cached, metric: str) -> tuple[Decoder, Scores]:
    beam = max(plain.options.beam or 0, plain.options.nbest, BEAM)
    tried = min(plain.options.cutoff_top_n or TOKENS_TRIED, TOKENS_TRIED)
    decoder = plain.changed({"lm": lm, "beam": beam, "cutoff_top_n": tried})
    decoder, _, scores = search_weights(decoder, cached, TRIALS, MAX_WEIGHT, MAX_BONUS, metric)
    return decoder, scores


def _clearly_better(scores: Scores, other: Scores, metric: str) -> bool:
    """A paired test on the utterances' errors."""
    count = "character_errors" if metric == "cer" else "errors"
    pairs = zip(other.details, scores.details, strict=True)
    gains = np.array([getattr(before, count) - getattr(after, count) for before, after in pairs])
    return bool(gains.sum() > MIN_GAIN * np.sqrt(np.square(gains).sum()))

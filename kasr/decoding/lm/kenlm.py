"""KenLM binaries, Coqui scorers and large ARPA files, through the KenLM that flashlight-text bundles."""

import contextlib
import itertools
import mmap
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kasr.decoding.lm.ngram import BEGIN, END, LN_10, UNKNOWN, Arpa, ArpaReader, Context, LanguageModel
from kasr.errors import KasrError, UsageError
from kasr.io import console
from kasr.text.symbols import read_alphabet

MAGIC = b"mmap lm http://kheafield.com/code"
#: From this many n-grams, KenLM reads an ARPA file if it is installed.
LARGE = 5_000_000
ENGLISH = " abcdefghijklmnopqrstuvwxyz'"
_ORDER_AT, _COUNTS_AT = 88, 108
_SCORER = b"EIRT\x06\0\0\0"
_FST_MAGIC = 0x7EB2FDD6
_MAX_CONTEXTS = 20_000


def open_language_model(path: Path, alphabet: Sequence[bytes] = ()) -> LanguageModel:
    """Opens any format, detected by content. `alphabet` is the acoustic model's, which a Coqui scorer may need."""
    if not path.is_file():
        raise UsageError(f"{path}: no such language model. Correct the path, or make one with `kasr lm build`.")
    with path.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                try:
                    return _open_binary(path, data, alphabet)
                except (struct.error, ValueError, IndexError) as error:
                    raise KasrError(f"{path}: the file is damaged or cut short. Copy it again.") from error
    reader = ArpaReader(path)
    if sum(reader.counts) >= LARGE:
        words = [words[0] for words, _, _ in itertools.islice(reader, reader.counts[0])]
        with contextlib.suppress(KasrError):  # KenLM is missing, or stricter than kasr's own reader.
            return KenLm(path, len(reader.counts), words)
    return Arpa(path)


def alphabet_beside(scorer: Path) -> Path | None:
    return next(filter(Path.is_file, (scorer.with_suffix(".alphabet.txt"), scorer.with_name("alphabet.txt"))), None)


class KenLm(LanguageModel):
    """A model that KenLM reads. It needs all `words` in advance, as flashlight-text can be asked about no others."""

    def __init__(self, path: Path, order: int, words: Sequence[bytes]) -> None:
        try:
            from flashlight.lib.text.decoder.kenlm import KenLM
            from flashlight.lib.text.dictionary import Dictionary
        except ImportError as error:
            remedy = "Install it with: pip install flashlight-text"
            if sys.version_info >= (3, 13):
                remedy = "It has no wheel past Python 3.12: use that, or an ARPA model."
            raise KasrError(f"{path}: KenLM binaries and Coqui scorers need flashlight-text. {remedy}") from error
        self.path, self.order = path, order
        self._ids = {word: index for index, word in enumerate(dict.fromkeys([UNKNOWN, BEGIN, END, *words]))}
        dictionary = Dictionary()
        for word in self._ids:
            dictionary.add_entry(word)
        try:
            with console.silenced():
                self._model = KenLM(str(path), dictionary)
        except (RuntimeError, ValueError, MemoryError) as error:
            cause = str(error).strip().splitlines()[-1].rstrip(".")
            raise KasrError(f"{path}: KenLM cannot open this ({cause}). Copy or build it again.") from error
        self._states: dict[Context, Any] = {}
        score, start = self._model.score, self._model.start
        self.unigrams = {word: score(start(True), index)[1] * LN_10 for word, index in self._ids.items()}

    def log_prob(self, context: Context, word: bytes) -> float:
        state = self._states.get(context)
        if state is None:
            if len(self._states) >= _MAX_CONTEXTS:  # A state keeps alive all that ever followed it.
                self._states.clear()
            state = self._model.start(True)
            for earlier in context:
                state, _ = self._model.score(state, self._ids[earlier])
            self._states[context] = state
        return self._model.score(state, self._ids[word])[1] * LN_10


def _open_binary(path: Path, data: mmap.mmap, alphabet: Sequence[bytes]) -> LanguageModel:
    order, has_words, count = struct.unpack_from(f"<B11x?{_COUNTS_AT - _ORDER_AT - 13}xQ", data, _ORDER_AT)
    scorer = data.rfind(_SCORER)
    if has_words:
        # The words come last, each ended by a zero, starting with `<unk>`.
        end = len(data) if scorer < 0 else scorer
        words = data[data.rfind(UNKNOWN + b"\0", 0, end) : end].split(b"\0")[:-1]
        if len(words) < count:
            raise ValueError("words are missing")
        model = KenLm(path, order, words)
    elif scorer >= 0:
        model = _open_scorer(path, order, data, scorer, alphabet)
    else:
        raise KasrError(
            f"{path}: the file does not list its words. Copy it again if it was cut short, "
            "or run build_binary without -v."
        )
    if scorer >= 0:
        model.by_character, weight, bonus = struct.unpack_from("<?dd", data, scorer + len(_SCORER))
        model.weights, model.scores_the_end = (weight, bonus), False
    return model


def _open_scorer(path: Path, order: int, data: mmap.mmap, at: int, alphabet: Sequence[bytes]) -> KenLm:
    """A Coqui scorer does not store its alphabet, so each candidate is tried until the model knows the words."""
    spellings = _read_spellings(data, at + len(_SCORER) + struct.calcsize("<?dd"))
    if data[at + len(_SCORER)]:
        alphabets: list[Sequence[bytes]] = [[bytes([byte]) for byte in range(1, 256)]]
    else:
        alphabets = [[letter.encode() for letter in ENGLISH], alphabet]
        if beside := alphabet_beside(path):
            alphabets.append([label.encode() for label in read_alphabet(beside)])
    needed = max(map(max, spellings)) + 1
    for letters in alphabets:
        if len(letters) >= needed:
            model = KenLm(path, order, [b"".join(map(letters.__getitem__, each)).strip() for each in spellings])
            unknown = model.unigrams[UNKNOWN]
            if sum(value != unknown for value in model.unigrams.values()) > 0.9 * len(model.unigrams) - 3:
                return model
    raise KasrError(f"{path}: the scorer's alphabet is neither English nor this model's. Put alphabet.txt beside it.")


def _read_spellings(data: mmap.mmap, at: int) -> list[tuple[int, ...]]:
    """Returns the paths of an OpenFst const automaton, each as indices into the alphabet."""
    if struct.unpack_from("<I", data, at)[0] != _FST_MAGIC:
        raise ValueError("no automaton")
    at += 4
    for _ in ("automaton's type", "arcs' type"):
        at += 4 + struct.unpack_from("<i", data, at)[0]
    start, state_count, arc_count = struct.unpack_from("<16xqqq", data, at)
    at = -(-(at + 40) // 16) * 16
    # A state is its final weight, first arc and three counts; an arc is two labels, a weight and a target.
    states = np.frombuffer(data[at : at + 20 * state_count], "<i4").reshape(state_count, 5)
    at = -(-(at + 20 * state_count) // 16) * 16
    arcs = np.frombuffer(data[at : at + 16 * arc_count], "<i4").reshape(arc_count, 4)[:, [0, 3]].tolist()
    final, ranges = np.isfinite(states.view("<f4")[:, 0]).tolist(), states[:, 1:3].tolist()
    spellings = []
    pending: list[tuple[int, tuple[int, ...]]] = [(start, ())]
    while pending:
        state, spelling = pending.pop()
        if len(spelling) > state_count:
            raise ValueError("a cycle")
        if final[state] and spelling:
            spellings.append(spelling)
        first, count = ranges[state]
        pending += [(target, (*spelling, label - 1)) for label, target in arcs[first : first + count]]
    return spellings

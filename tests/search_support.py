"""Shared by the tests of searches: synthetic frames, and an independent ARPA reader."""

import functools
import string

import numpy as np

from kasr.contracts import Normalization
from kasr.decoding import GreedySearch
from kasr.inference.speech.decoder import Decoder
from kasr.recipe.loading import check_decode
from kasr.recipe.schema import SpeechDecode
from kasr.text import Tokenizer, token_bytes

CHARACTERS = ["▁", *string.ascii_lowercase, "'"]
FRAME_SECONDS = 0.02


class Longest(Tokenizer):
    """A tokenizer that always takes the longest token that matches."""

    def encode(self, text):
        spellings = [token_bytes(token) for token in self.tokens[:-1]]
        start = b" " if any(len(spelling) > 1 for spelling in spellings) else b""
        rest, ids = start + text.encode(), []
        while rest:
            if not (fitting := [spelling for spelling in spellings if rest.startswith(spelling)]):
                return None
            ids.append(spellings.index(spelling := max(fitting, key=len)))
            rest = rest[len(spelling) :]
        return ids


def decoder(tokens, case="lower", **options):
    return Decoder(check_decode(SpeechDecode, options), Longest(tokens), Normalization(case=case), FRAME_SECONDS)


def say(searches, log_probs):
    search = searches.search()
    search.feed(log_probs)
    return search.result(len(log_probs) * FRAME_SECONDS)


def greedy(log_probs, tokens, blank_id, frame_seconds, seconds):
    """Returns the greedy transcript of a whole clip's `log_probs` [T, V]."""
    search = GreedySearch([token_bytes(token) for token in tokens[:blank_id]], frame_seconds)
    search.feed(log_probs)
    return search.result(seconds)


def peaks(frames, prob=0.99):
    """Returns log-probabilities with a frame for each character, where `_` is the blank."""
    classes = [*CHARACTERS, "_"]
    probs = np.full((len(frames), len(classes)), (1 - prob) / len(CHARACTERS))
    probs[np.arange(len(frames)), [classes.index(each) for each in frames.replace(" ", "▁")]] = prob
    return np.log(probs).astype(np.float32)


@functools.cache
def arpa_table(path):
    rows = [line.split("\t") for line in path.read_text("utf-8").splitlines() if "\t" in line]
    return {tuple(row[1].split()): (float(row[0]), float(row[2]) if len(row) > 2 else 0.0) for row in rows}


def reference_log10(path, words):
    """Returns the log10 probability of a whole sentence, computed from the definition of back-off."""
    table, words = arpa_table(path), ("<s>", *words, "</s>")

    def score(gram):
        return table[gram][0] if gram in table else table.get(gram[:-1], (0, 0))[1] + score(gram[1:])

    return sum(score(words[:after]) for after in range(2, len(words) + 1))

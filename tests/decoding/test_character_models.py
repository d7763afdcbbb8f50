"""Beam search with a language model of characters, against the sum over every alignment."""

import itertools
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli

import kasr
from kasr.decoding.ctc.beam import BeamSearch
from kasr.decoding.lm.ngram import Arpa
from kasr.decoding.lm.scorer import LanguageModelScorer, MatchedModel, Vocabulary

TOKENS = [" ", "a", "ŋ"]


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("characters")
    (folder / "text.txt").write_text("aŋ a\nŋaŋ aŋa\nAa ŋa\naŋ\n", "utf-8")
    cli("lm", "build", folder / "text.txt", "--characters", "--order", 3, "--out", folder / "lm.arpa")
    return MatchedModel(Arpa(folder / "lm.arpa"), str.lower, lambda text: True)


def search(scorer, log_probs, nbest=1):
    beam = BeamSearch([each.encode() for each in TOKENS], 0.02, scorer, beam=5000, nbest=nbest)
    beam.feed(log_probs)
    return beam.result(1.0)


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_each_text_scores_its_alignments_and_its_characters(lm, seed, frames):
    probs, texts = np.random.default_rng(seed).dirichlet(np.ones(4), frames), defaultdict(float)
    for path in itertools.product(range(4), repeat=frames):
        text = "".join(TOKENS[token] for token, _ in itertools.groupby(path) if token < 3)
        texts[" ".join(text.split())] += probs[range(frames), path].prod()

    def score(text):
        units = [b"<s>", *(each.encode() for word in text.split() for each in f"▁{word}"), b"</s>"]
        prior = sum(lm.model.log_prob(tuple(units[max(0, at - 2) : at]), units[at]) for at in range(1, len(units)))
        return math.log(texts[text]) + 0.7 * prior + 0.3 * (len(units) - 2)

    found = search(LanguageModelScorer(lm, lm_weight=0.7, word_bonus=0.3), np.log(probs), nbest=3).alternatives
    assert [each.text for each in found] == sorted(texts, key=score, reverse=True)[:3]
    assert [each.score for each in found] == pytest.approx([score(each.text) for each in found], abs=1e-4)


def test_hotwords_and_a_lexicon_still_work_on_whole_words(lm):
    unsure = np.log([[0.01, 0.44, 0.54, 0.01], [0.01, 0.01, 0.01, 0.97], [0.01, 0.44, 0.54, 0.01]])
    assert search(LanguageModelScorer(lm, lm_weight=1, word_bonus=2), unsure).text in ("aŋ", "ŋa")
    for options in ({"hotwords": ["ŋŋ"], "hotword_weight": 3}, {"lexicon": Vocabulary({"ŋŋ".encode(): 0.0})}):
        assert search(LanguageModelScorer(lm, lm_weight=1, word_bonus=2, **options), unsure).text == "ŋŋ"


def test_options_that_need_words_are_refused(lm):
    with pytest.raises(kasr.KasrError, match="no words to close"):
        LanguageModelScorer(lm, lm_weight=1, closed=True)
    with pytest.raises(kasr.KasrError, match="max_words"):
        kasr.build_lm("text.txt", "lm.arpa", characters=True, max_words=2)


def test_a_text_of_single_words_gives_a_character_model_too():
    Path("text.txt").write_text("ab\nba\n")
    assert MatchedModel(Arpa(kasr.build_lm("text.txt", "c.arpa", characters=True)), str.lower, bool).spells
    Path("text.txt").write_text("a b\nb a\n")
    assert not MatchedModel(Arpa(kasr.build_lm("text.txt", "w.arpa")), str.lower, bool).spells

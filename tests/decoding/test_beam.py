"""Beam search against a sum over every path."""

import itertools
import math
import re
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from search_support import CHARACTERS, decoder, greedy, peaks, reference_log10, say

import kasr
from kasr.errors import UsageError

TOKENS = {
    "characters": ["▁", "a", "b"],
    "words": ["▁a", "▁ab", "▁c"],
    "subwords": ["▁a", "b", "▁ab", "▁"],
    "bytes": ["▁", "<0x61>", "<0xC3>", "<0xA9>"],
}
UNPRUNED = {"beam": 10_000, "beam_threshold": None}
seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module")
def tiny_lm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    (folder / "text").write_text("a ab\nab a a\nb é\na b ab\nab\n", "utf-8")
    return kasr.build_lm(folder / "text", folder / "lm.arpa")


def build(text, name="lm.arpa"):
    with open("text", "w", encoding="utf-8") as file:
        file.write(text)
    return kasr.build_lm("text", name)


def random_frames(seed, frames, tokens, sharpness=1.5):
    logits = np.random.default_rng(seed).normal(0, sharpness, (frames, len(tokens) + 1))
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def every_text(log_probs, tokens):
    """The probability of each sequence of words, which are bytes."""
    token_bytes = [
        bytes.fromhex(token[3:5]) if token[0] == "<" else token.replace("▁", " ").encode() for token in tokens
    ]
    totals = defaultdict(float)
    for path in itertools.product(range(len(tokens) + 1), repeat=len(log_probs)):
        text = b"".join(token_bytes[token] for token, _ in itertools.groupby(path) if token < len(tokens))
        totals[tuple(text.split())] += math.exp(log_probs[np.arange(len(path)), path].sum())
    return totals


def assert_ranks(transcript, scores, count):
    expected = {}
    for words in sorted(scores, key=scores.get, reverse=True)[:count]:
        expected.setdefault(b" ".join(words).decode(errors="replace"), scores[words])
    assert [each.text for each in transcript.alternatives] == list(expected)
    np.testing.assert_allclose([each.score for each in transcript.alternatives], list(expected.values()), atol=1e-4)
    assert transcript.text == transcript.alternatives[0].text


@given(seeds, st.sampled_from(list(TOKENS)), st.integers(1, 4))
def test_beam_search_equals_exhaustive_search(seed, kind, frames):
    log_probs = random_frames(seed, frames, TOKENS[kind])
    scores = {words: math.log(total) for words, total in every_text(log_probs, TOKENS[kind]).items()}
    assert_ranks(say(decoder(TOKENS[kind], nbest=8, **UNPRUNED), log_probs), scores, 8)


@given(seeds, st.sampled_from(list(TOKENS)), st.booleans(), st.sampled_from([[], ["a ab"], ["a a", "aa", "a"]]))
def test_a_language_model_and_hotwords_match_exhaustive_search(tiny_lm, seed, kind, closed, hotwords):
    tokens = TOKENS[kind]
    hotwords = [phrase for phrase in hotwords if decoder(tokens).tokenizer.encode(phrase)]
    log_probs = random_frames(seed, 4, tokens)
    log_probs[1, 1] = log_probs[1].max() + 0.1  # There is speech, without which no hotword counts.
    known = {"a", "ab", "b", "é"}
    allowed = known | set(" ".join(hotwords).split())
    scores = {}
    for spelled, total in every_text(log_probs, tokens).items():
        words = [word.decode(errors="replace") for word in spelled]
        if closed and not allowed.issuperset(words):
            continue
        lm = math.log(10) * reference_log10(tiny_lm, [word if word in known else "<unk>" for word in words])
        lm -= sum(2 * max(1, len(raw) / 6) for word, raw in zip(words, spelled, strict=True) if word not in allowed)
        runs = [" ".join(words[first:after]) for first, after in itertools.combinations(range(len(words) + 1), 2)]
        boost = sum(0.4 * len(run.replace(" ", "")) for run in runs if run in hotwords)
        scores[spelled] = math.log(total) + 0.7 * lm + 1.3 * len(words) + boost
    options = {"lm_weight": 0.7, "word_bonus": 1.3, "unknown_penalty": 2, "hotwords": hotwords, "hotword_weight": 0.4}
    search = decoder(tokens, lm=tiny_lm, vocabulary="closed" if closed else "open", nbest=5, **options, **UNPRUNED)
    assert_ranks(say(search, log_probs), scores, 5)


@given(seeds)
def test_recombination_keeps_the_best_text(tiny_lm, seed):
    tokens = TOKENS["characters"]
    log_probs = np.insert(random_frames(seed, 7, tokens, 2), [2, 4, 5], [-90, -90, -90, 0], axis=0)
    options = {"lm": tiny_lm, "beam": 5000, "beam_threshold": 40, "token_threshold": 40}
    texts = {say(decoder(tokens, nbest=nbest, **options), log_probs).text for nbest in (1, 5000)}
    assert len(texts) == 1  # A list that long leaves nothing to recombine.


@given(seeds, st.sampled_from(list(TOKENS)), st.integers(1, 30), st.booleans())
def test_chunk_size_does_not_affect_the_result(tiny_lm, seed, kind, size, hot):
    log_probs = random_frames(seed, 40, TOKENS[kind], 8)
    log_probs = np.insert(log_probs, [20] * 40, [*[-6] * len(TOKENS[kind]), 0], axis=0)
    searches = decoder(TOKENS[kind], lm=tiny_lm, beam=8, nbest=3, hotwords=["a"] if hot else [])
    search = searches.search()
    for start in range(0, len(log_probs), size):
        search.feed(log_probs[start : start + size])
        search.result(1.6, final=False)
    found, expected = search.result(1.6), say(searches, log_probs)
    assert found.words == expected.words
    assert [each.text for each in found.alternatives] == [each.text for each in expected.alternatives]


@pytest.mark.parametrize("options", [{}, {"beam": 1, "hotwords": ["zz"]}, {"beam": 16}], ids=["greedy", "1", "16"])
def test_a_doubled_letter_and_the_last_symbol_are_kept(options):
    assert say(decoder(CHARACTERS, **options), peaks("l_l'")).text == "ll'"
    assert say(decoder(CHARACTERS, **options), peaks("ll'")).text == "l'"


@given(st.text("ab _", max_size=30), st.sampled_from([0.98, 1 - 1e-9]))
def test_times_and_confidences_are_those_of_greedy_search(frames, prob):
    log_probs = peaks(frames, prob)
    expected = greedy(log_probs, CHARACTERS, len(CHARACTERS), 0.02, len(frames) * 0.02)
    assert say(decoder(CHARACTERS, beam=16), log_probs) == expected


def ambiguous(frames, place, other, prob):
    """Returns frames in which the character `other` has the probability `prob` in frame `place`."""
    log_probs = peaks(frames, 1 - 1e-7)
    log_probs[place, [log_probs[place].argmax(), CHARACTERS.index(other)]] = np.log([1 - prob, prob])
    return log_probs


def test_a_language_model_corrects_a_word_whatever_its_case():
    path, log_probs = build("the cat sat\nthe cat ran\n"), ambiguous("the_ kat_ sat", 5, "c", 0.1)
    head, _, rest = path.read_text().partition("-grams:")
    path.with_name("upper.arpa").write_text(
        head + "-grams:" + rest.upper().replace("GRAMS", "grams").replace("END", "end")
    )
    assert say(decoder(CHARACTERS), log_probs).text == "the kat sat"
    results = [say(decoder(CHARACTERS, lm=name, nbest=2), log_probs) for name in ("lm.arpa", "upper.arpa")]
    assert results[0] == results[1] == say(decoder(CHARACTERS, case="keep", lm="upper.arpa", nbest=2), log_probs)
    assert (results[0].text, results[0].words[1].confidence) == ("the cat sat", 0.1)


def test_a_language_model_in_another_script_is_refused_or_reported(capsys):
    with pytest.raises(UsageError, match="can spell none of its words"):
        decoder(CHARACTERS, lm=build("да нет\n")).search()
    decoder(CHARACTERS, lm=build("да нет ok\n")).search()
    assert "cannot spell 2 of its 3 commonest words" in capsys.readouterr().err


@given(seeds, st.sampled_from(list(TOKENS)))
def test_weights_of_zero_give_the_output_without_a_language_model(tiny_lm, seed, kind):
    log_probs, tokens = random_frames(seed, 30, TOKENS[kind], 3), TOKENS[kind]
    found = say(decoder(tokens, lm=tiny_lm, lm_weight=0, word_bonus=0, beam=8, nbest=2), log_probs)
    assert found == say(decoder(tokens, beam=8, nbest=2), log_probs)


@pytest.mark.parametrize("tokens", [CHARACTERS, TOKENS["words"], TOKENS["subwords"]])
@pytest.mark.parametrize("weight", [1.5, 100])
def test_hotwords_over_silence_give_no_text(tokens, weight):
    silence = np.log(np.tile([*[0.1 / len(tokens)] * len(tokens), 0.9], (100, 1)))
    assert say(decoder(tokens, hotwords=["ab", "a ab"], hotword_weight=weight), silence).text == ""


def test_a_hotword_phrase_counts_only_when_complete():
    searches = decoder(CHARACTERS, hotwords=["New York"])
    assert say(searches, ambiguous("in_ nev york", 6, "w", 0.001)).text == "in new york"
    assert say(searches, ambiguous("in_ nev yard", 6, "w", 0.001)).text == "in nev yard"
    with pytest.raises(UsageError, match="cannot spell the hotword 'R2-D2'"):
        decoder(CHARACTERS, hotwords=["R2-D2"]).search()


@given(st.text("catsq _", max_size=25), st.sampled_from([0.9, 1 - 1e-12]), st.sampled_from([1, 16]))
def test_a_closed_vocabulary_gives_only_its_words(tmp_path_factory, frames, prob, beam):
    lexicon = tmp_path_factory.getbasetemp() / "lexicon.txt"
    lexicon.write_text("CAT c a t |\n\nsat\ts a t |\n")
    found = say(decoder(CHARACTERS, lexicon=lexicon, hotwords=["at"], beam=beam), peaks(frames, prob))
    assert set(found.text.split()) <= {"cat", "sat", "at"}


def test_a_closed_vocabulary_search_continues_after_an_unknown_word():
    path, log_probs = build("the cat sat\n"), peaks("the_ _zebra_ _sat_ _the_ ca", 0.999)
    assert say(decoder(CHARACTERS, lm=path), log_probs).text == "the zebra sat the ca"
    closed = decoder(CHARACTERS, lm=path, vocabulary="closed")
    assert re.fullmatch("the [cs]at the", say(closed, log_probs).text)


@pytest.mark.parametrize("option", [{"cutoff_top_n": 1}, {"cutoff_prob": 0.85}, {"beam_threshold": 2}])
def test_each_kind_of_pruning_drops_the_weaker_token(option):
    log_probs = ambiguous("cat", 0, "k", 0.1)
    assert [each.text for each in say(decoder(CHARACTERS, nbest=2), log_probs).alternatives] == ["cat", "kat"]
    assert [each.text for each in say(decoder(CHARACTERS, nbest=2, **option), log_probs).alternatives] == ["cat"]


@pytest.mark.parametrize("value", [-np.inf, np.nan, -1e4])
def test_extreme_frames_and_weights_leave_the_scores_finite(tiny_lm, value):
    log_probs = np.tile(peaks("ab_ qq_ "), (40, 1))
    log_probs[log_probs < -1] = value
    found = say(decoder(CHARACTERS, lm=tiny_lm, lm_weight=500, word_bonus=1e4, nbest=2), log_probs)
    assert all(math.isfinite(each.score) for each in found.alternatives)
    assert say(decoder(CHARACTERS, lm=tiny_lm), log_probs).text == " ".join(["ab q"] * 40)

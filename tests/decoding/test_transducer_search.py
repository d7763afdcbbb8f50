"""The searches of a transducer, on made-up networks whose every path can be listed."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from search_support import CHARACTERS, FRAME_SECONDS, decoder, reference_log10

import kasr
from kasr.contracts import Normalization
from kasr.decoding.transducer import beam, greedy
from kasr.decoding.transducer.alignment import matched_words
from kasr.decoding.words import Word

WORDS = ["▁a", "▁b"]


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


class Recurrent:
    """A frame is logits, to which the predictor adds something that depends on all the tokens so far."""

    def __init__(self, durations=(), classes=3):
        self.durations, self.classes = durations, classes
        self.table = np.random.default_rng(1).normal(size=(classes, classes + len(durations)))

    def start(self):
        return self.predict([-1], np.zeros((1, self.table.shape[1])))

    def predict(self, tokens, states):
        return (states := np.tanh(0.7 * np.roll(states, 1, 1) + self.table[list(tokens)])), states

    def join(self, frames, predicted):
        tokens, durations = np.split(frames + predicted, [self.classes], 1)
        return log_softmax(tokens), log_softmax(durations) if self.durations else durations

    def frames(self, count, seed):
        return np.random.default_rng(seed).normal(0, 1.5, (count, self.table.shape[1]))


class Scripted:
    """A frame is its number, and the state counts tokens. The script has a frame and probabilities for each token."""

    durations = ()

    def __init__(self, script, tokens=CHARACTERS):
        self.script, self.tokens = script, tokens

    def start(self):
        return np.zeros((1, 1)), np.zeros((1, 1))

    def predict(self, tokens, states):
        return states + 1, states + 1

    def join(self, frames, predicted):
        probs = np.full((len(frames), len(self.tokens) + 1), 2e-4)
        for row, (frame,), (count,) in zip(probs, frames, predicted.astype(int), strict=True):
            due, choices = self.script[count] if count < len(self.script) else (math.inf, {})
            for token, prob in choices.items() if frame >= due else ():
                row[self.tokens.index(token)] = prob
            row[-1] = 1 - row[:-1].sum()
        return np.log(probs), frames[:, :0]


def spelled(text, **unsure):
    """A character in every other frame. Those that are named are more likely to be heard as another."""
    choices = [{each: 0.39, unsure[each]: 0.6} if each in unsure else {each: 0.99} for each in text.replace(" ", "▁")]
    return Scripted([(2 * index, each) for index, each in enumerate(choices)]), np.arange(2.0 * len(text))[:, None]


def run(searches, networks, *chunks):
    search = searches.search(networks)
    for chunk in chunks:
        search.feed(chunk)
        search.result(9.0, final=False)
    return search.result(99.0)


def every_text(networks, frames, most):
    """The probability of each text, summed over its paths. A last decision may pass the end."""
    totals = Counter()

    def walk(frame, emitted, text, predicted, state, prob):
        if frame >= len(frames):
            totals[text.strip()] += prob
            return
        (tokens,), (lasting,) = map(np.exp, networks.join(frames[frame : frame + 1], predicted))
        for skip, chance in zip(networks.durations, lasting, strict=True) if networks.durations else [(None, 1.0)]:
            if skip != 0:
                walk(frame + (skip or 1), 0, text, predicted, state, prob * tokens[-1] * chance)
            for token, word in enumerate("ab"):
                place = (frame + (skip or 1), 0) if skip or emitted + 1 == most else (frame, emitted + 1)
                walk(*place, f"{text} {word}", *networks.predict([token], state), prob * tokens[token] * chance)

    walk(0, 0, "", *networks.start(), 1.0)
    return totals


@pytest.mark.parametrize("durations", [(), (0, 1, 2), (1, 2)])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("with_lm", [False, True])
def test_an_unpruned_beam_gives_each_text_the_sum_of_its_paths(monkeypatch, tmp_path, durations, seed, with_lm):
    monkeypatch.setattr(beam, "MAX_TOKENS_PER_FRAME", 2)
    networks, options = Recurrent(durations), {"beam": 1000, "nbest": 1000, "beam_threshold": None}
    frames = networks.frames(3, seed)
    expected = {text: math.log(prob) for text, prob in every_text(networks, frames, 2).items()}
    if with_lm:
        (tmp_path / "text.txt").write_text("a b\nb b a\na\n")
        options |= {"lm": (lm := kasr.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa")), "lm_weight": 0.7}
        for text in expected:
            expected[text] += 0.7 * math.log(10) * reference_log10(lm, text.split()) + len(text.split())
    found = run(decoder(WORDS, **options), networks, frames)
    assert {each.text: each.score for each in found.alternatives} == pytest.approx(expected, abs=1e-4)
    assert found.text == max(expected, key=expected.get)


@given(st.sampled_from([(), (0, 1, 2, 4)]), st.sampled_from([1, 4]), st.integers(0, 99), st.lists(st.integers(0, 25)))
def test_how_the_frames_are_cut_changes_nothing(durations, width, seed, cuts):
    networks, searches = Recurrent(durations), decoder(WORDS, beam=width)
    frames = networks.frames(25, seed)
    frames[13] = greedy.BREAK
    assert run(searches, networks, *np.split(frames, sorted(cuts))) == run(searches, networks, frames)


@pytest.mark.parametrize("width", [1, 8])
def test_words_have_the_times_and_the_probabilities_of_their_tokens(width):
    words = run(decoder(CHARACTERS, beam=width), *spelled("to be", b="p")).words
    assert [(each.word, each.start, each.end, each.confidence) for each in words] == [
        ("to", 0, 3 * FRAME_SECONDS, 0.99),
        ("pe", 6 * FRAME_SECONDS, 9 * FRAME_SECONDS, 0.6),
    ]


@pytest.mark.parametrize("width", [1, 8])
def test_after_a_pause_the_predictor_starts_afresh_and_so_does_the_word(width):
    networks, frames = spelled("no")
    found = run(decoder(CHARACTERS, beam=width), networks, frames, np.full((1, 1), greedy.BREAK), frames)
    assert [(each.word, each.start) for each in found.words] == [("no", 0), ("no", 4 * FRAME_SECONDS)]


@pytest.mark.parametrize("width", [1, 4])
def test_a_model_that_never_gives_a_blank_still_ends(width):
    found = run(decoder(WORDS, beam=width), Scripted([(0, {"▁a": 0.9997})] * 99, WORDS), np.zeros((3, 1)))
    assert len(found.words) == 3 * greedy.MAX_TOKENS_PER_FRAME


def test_a_stateless_predictor_does_not_repeat_a_token_that_leaves_it_unchanged():
    networks = Scripted([(0, {"▁a": 0.9997})] * 3, WORDS)
    networks.predict = lambda tokens, states: (np.minimum(states + 1, 2),) * 2  # It counts no further than two.
    assert run(decoder(WORDS, beam=1), networks, np.zeros((1, 1))).text == "a a a"


def test_hotwords_and_a_lexicon_correct_a_word_and_leave_silence_silent(tmp_path):
    (lexicon := tmp_path / "words.txt").write_text("to\nbe\n")
    for options in ({"hotwords": ["be"]}, {"lexicon": lexicon}):
        assert run(decoder(CHARACTERS, **options), *spelled("to be", b="p")).text == "to be"
    assert run(decoder(CHARACTERS, hotwords=["a"], hotword_weight=20), Scripted([]), np.zeros((50, 1))).text == ""
    assert run(decoder(CHARACTERS, lexicon=lexicon, beam=1), *spelled("to b")).text == "to"


def test_a_language_model_and_hotwords_score_words_without_their_case_and_punctuation(tmp_path):
    tokens = ["▁Ada", "▁Aida", "▁ada", ".", "▁sang"]
    networks = Scripted([(0, {"▁Aida": 0.6, "▁Ada": 0.39}), (1, {".": 0.99})], tokens)
    (tmp_path / "text.txt").write_text("ada sang\nada\n")
    for options in ({"hotwords": ["Ada"]}, {"lm": kasr.build_lm(tmp_path / "text.txt", tmp_path / "lm.arpa")}):
        searches = decoder(tokens, **options)
        searches.writes_more = True
        found = run(searches, networks, np.arange(3.0)[:, None])
        assert (found.text, found.words[0].end) == ("Ada.", FRAME_SECONDS)


def test_a_text_is_timed_by_what_was_heard():
    heard = [
        Word(word, start, start + 0.8, 0.9)
        for start, word in enumerate(["Well,", "the", "coloured", "inkwell", "um", "fell"])
    ]
    text = "Chapter 1 The colored ink well [cough] fell down."
    words = matched_words(text, heard[1:], Normalization(), 9.0).words
    assert [each.word for each in words] == text.replace("[cough]", "").split()
    assert [(each.start, each.end) for each in words[2:4]] == [(1, 1.8), (2, 2.8)] and words[4].start == 3
    assert words[4].end <= words[5].start < 3.8 and words[6].start == 5
    assert [each.confidence for each in words[:3]] == [0, 0, 0.9] and words[-1].confidence == 0
    assert all(one.start <= one.end <= other.start for one, other in itertools.pairwise(words))
    with pytest.raises(kasr.KasrError, match="hears none of it"):
        matched_words("hello", [], Normalization(), 1.0)

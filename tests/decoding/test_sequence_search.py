import itertools
import math
import zlib
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from kasr.decoding.sequence import CtcPrefixScorer, beam_search
from kasr.text.joint import END, PAD

SIZE = 5
WORDS = [token for token in range(SIZE) if token not in (PAD, END)]
seeds = st.integers(0, 10_000)


def log_probs(seed, prefix):
    return log_softmax(2 * np.random.default_rng([seed, zlib.crc32(bytes(prefix))]).normal(size=SIZE))


class RandomModel:
    """Each sentence's next token depends on its seed and its whole prefix."""

    def __init__(self, seeds, beam):
        self.seeds, self.prefixes = list(seeds), [[()] * beam for _ in seeds]

    def next_log_probs(self):
        return np.array(
            [[log_probs(seed, each) for each in row] for seed, row in zip(self.seeds, self.prefixes, strict=True)]
        )

    def advance(self, rows, beams, tokens):
        self.seeds = [self.seeds[row] for row in rows]
        self.prefixes = [
            [(*self.prefixes[row][beam], token) for beam, token in zip(*pair, strict=True)]
            for row, *pair in zip(rows, beams.tolist(), tokens.tolist(), strict=True)
        ]


def search(seeds, limits, beam, exponent=1.0):
    return beam_search(RandomModel(seeds, beam), np.array(limits), beam, exponent)


@given(seeds, st.integers(1, 3), st.sampled_from([0.0, 0.6, 2.0]))
def test_a_wide_beam_equals_exhaustive_search(seed, limit, exponent):
    def score(tokens):
        total = sum(log_probs(seed, tokens[:place])[token] for place, token in enumerate(tokens))
        return total / ((5 + len(tokens)) / 6) ** exponent

    every = [(*words, END) for count in range(1, limit + 1) for words in itertools.product(WORDS, repeat=count)]
    (found,) = search([seed], [limit], 48, exponent)
    assert found.tokens == max(every, key=score)
    assert found.score == pytest.approx(score(found.tokens))


@given(seeds, st.integers(1, 12))
def test_a_beam_of_one_is_greedy(seed, limit):
    tokens = ()
    while END not in tokens:
        allowed = [*WORDS, END] if tokens else WORDS
        if len(tokens) == limit:
            allowed = [END]
        tokens += (max(allowed, key=log_probs(seed, tokens).__getitem__),)
    assert search([seed], [limit], 1, 2.0)[0].tokens == tokens


@given(st.lists(st.tuples(seeds, st.integers(1, 8)), min_size=2, max_size=4), st.integers(1, 4))
def test_batching_changes_nothing(sentences, beam):
    assert search(*zip(*sentences, strict=True), beam) == [
        search([seed], [limit], beam)[0] for seed, limit in sentences
    ]


def test_a_model_that_gives_nan_still_ends():
    model = RandomModel([0], 2)
    model.next_log_probs = lambda: np.full((1, 2, SIZE), np.nan)
    assert beam_search(model, np.array([3]), 2, 1.0)[0].tokens[-1] == END


@given(seeds, st.integers(1, 4), st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_ctc_prefixes_equal_the_sum_over_all_paths(seed, frames, tokens):
    x = log_softmax(np.random.default_rng(seed).normal(size=(6, 5)), 1)  # with junk after the last frame
    mass = defaultdict(float)
    for path in itertools.product(range(5), repeat=frames):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != 4)
        for size in range(len(labels) + 1):
            mass[labels[:size]] += math.exp(x[np.arange(frames), path].sum())
    scorer, prefix = CtcPrefixScorer(x[None], np.array([frames]), 1), ()
    for token in tokens:
        if not mass[prefix]:
            break
        expected = [mass[(*prefix, each)] / mass[prefix] for each in range(4)]
        np.testing.assert_allclose(np.exp(scorer.next_log_probs()[0, 0]), expected, atol=1e-9)
        scorer.advance(np.array([0]), np.array([[0]]), np.array([[token]]))
        prefix += (token,)

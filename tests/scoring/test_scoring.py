import json

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli

from kasr.scoring import Scores, compare

SENTENCE = st.lists(st.sampled_from(["a", "bb", "ab", "ü"]), max_size=6).map(" ".join)


def distance(left, right):
    row = list(range(len(right) + 1))
    for i, a in enumerate(left, 1):
        above, row = row, [i]
        for j, b in enumerate(right, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (a != b)))
    return row[-1]


@given(st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=6).filter(lambda pairs: pairs[0][0]))
def test_error_rates_are_summed_edits_over_summed_lengths(pairs):
    scores = Scores([compare("", *pair) for pair in pairs])
    reference, hypothesis = map(list, zip(*pairs, strict=True))
    assert scores.errors == sum(distance(a.split(), b.split()) for a, b in pairs)
    assert scores.wer == pytest.approx(jiwer.wer(reference, hypothesis))
    assert scores.cer == pytest.approx(sum(distance(a, b) for a, b in pairs) / sum(map(len, reference)))


def test_the_interval_matches_the_binomial_one_for_single_words():
    scores = Scores([compare("", "a", "b" if index < 200 else "a") for index in range(1000)])
    margin = 1.96 * np.sqrt(0.2 * 0.8 / 1000)
    assert scores.wer_interval == pytest.approx((0.2 - margin, 0.2 + margin), abs=0.003)


def test_speakers_and_examples():
    rows = [("a b", "a b", "ann"), ("a b", "x y z", "bob"), ("a b", "a", "ann")]
    result = Scores(
        [compare("", reference, hypothesis, speaker=speaker) for reference, hypothesis, speaker in rows]
    ).to_json()
    assert {name: rates["wer"] for name, rates in result["speakers"].items()} == {"ann": 0.25, "bob": 1.5}
    assert [example["hypothesis"] for example in result["examples"].values()] == ["a b", "a", "x y z"]
    assert (result["substitutions"], result["deletions"], result["insertions"]) == (2, 1, 1)


def test_score_command(tmp_path):
    (tmp_path / "ref").write_text("u1 HELLO WORLD\nu2 GOOD DAY\nu3 BYE\n")
    (tmp_path / "hyp").write_text("u2\tgood day.\nu1 hello world\n")
    result = cli("score", "ref", "hyp", "--json")
    assert "Ignoring case" in result.stderr
    assert "count as deleted: u3" in result.stderr
    assert json.loads(result.stdout)["errors"] == 2
    assert json.loads(cli("score", "ref", "hyp", "--json", "--ignore-punctuation").stdout)["errors"] == 1
    assert json.loads(cli("score", "ref", "hyp", "--json", "--case-sensitive").stdout)["errors"] == 5
    assert "no line for u3" in cli("score", "hyp", "ref", status=1).stderr
    (tmp_path / "hyp").write_text("u1 a\nu1 b\n")
    assert "hyp:2: the ID 'u1' is there twice" in cli("score", "ref", "hyp", status=1).stderr


def test_a_published_error_count(real_data):
    folder = real_data("librispeech-text")
    result = json.loads(cli("score", folder / "test-clean.txt", folder / "test-clean.rnnt.tsv", "--json").stdout)
    assert (result["errors"], result["words"]) == (1921, 52576)

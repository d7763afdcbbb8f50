import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, python

from kasr.decoding.translation import (
    SignedWord,
    Translation,
    aligned_spans,
    attended_spans,
    ordered_spans,
    signing_stretch,
)
from kasr.scoring import Scores
from kasr.scoring.translation import TranslationScores, compare_all, overlap

TWO = [("a b a b c d e", ["a b c d e"]), ("a b c d", ["a b c d e f"])]


def scored(pairs, **options):
    return TranslationScores([compare_all("", references, text) for text, references in pairs], **options)


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [  # BLEU-1 to 4, OTEM-2 and UTEM-4, as SLTUNet's own scripts give them
        ([("a b c d e", ["a b c d e"])], [1, 1, 1, 1, 0, 0]),
        (TWO[:1], [0.714286, 0.690066, 0.658634, 0.614788, 0.290385, 0]),
        (TWO[1:], [0.606531] * 4 + [0, 0.640795]),
        ([("a a a b c d e", ["a b c d e f g h"])], [0.619198, 0.598203, 0.570955, 0.532946, 0.218218, 0.530983]),
        (TWO, [0.818182, 0.797724, 0.768881, 0.722657, 0.142134, 0.260678]),
        ([("a b a b c d", ["a b c d e", "a b a b c e f"])], [1, 1, 1, 1, 0.305026, 0.185751]),
        ([("x y", ["a b c"])], [0] * 6),
        ([("", ["a b c d"])], [0, 0, 0, 0, 0, 2.718282]),
    ],
)
def test_scores_match_the_original_scripts(pairs, expected):
    found = scored(pairs).to_json()
    values = [*(found[f"bleu_{order}"] / 100 for order in (1, 2, 3, 4)), found["otem_2"], found["utem_4"]]
    assert values == pytest.approx(expected, abs=1e-6)


def test_the_sacrebleu_command_agrees_on_the_saved_files(tmp_path):
    pairs = [
        ("es regnet heute im süden, sagt er", ["es regnet morgen im süden, sagt er", "heute regnet es im süden"]),
        ("", ["die sonne scheint"]),
        ("der wind weht schwach bis mäßig", ["der wind weht meist schwach bis mäßig"]),
    ]
    scores = Scores.of_sets({"a/dev": scored(pairs, task="gloss2text")})
    output, *references = scores.save_texts(tmp_path, "best")
    assert [path.name for path in references] == ["dev.gloss2text.ref.txt", "dev.gloss2text.ref1.txt"]
    printed = python("-m", "sacrebleu", *references, "-i", output, "-m", "bleu", "chrf", "-w", "4")
    bleu, chrf = json.loads(printed.stdout)
    found = scores.to_json()
    assert 0 < found["bleu"] < 100
    assert (found["bleu"], found["chrf"]) == pytest.approx((bleu["score"], chrf["score"]), abs=1e-4)
    assert (found["signature"], found["chrf_signature"]) == (bleu["signature"], chrf["signature"])


def test_wer_is_against_the_nearest_reference():
    assert scored([("a b c", ["x y z", "a b d"])]).wer == pytest.approx(1 / 3)


def test_kasr_score_gives_bleu_on_request(tmp_path):
    (tmp_path / "ref").write_text("1 a b c d e f\n")
    (tmp_path / "hyp").write_text("1 a b c d\n")
    assert "BLEU-4 60.65" in cli("score", "ref", "hyp", "--bleu").stdout


def test_a_span_is_the_run_of_frames_that_holds_most_of_a_words_attention():
    attention = np.array([[0.3, 0.0, 0.2, 0.2, 0.0], [0.1, 0.4, 0.1, 0.1, 0.3], [0.0, 0.1, 0.0, 0.0, 0.2]])
    assert attended_spans(attention) == [(2, 4), (1, 2), (4, 5)]


@given(st.integers(1, 6), st.integers(1, 12), st.integers(0, 99))
def test_every_word_gets_frames_inside_the_sentence(words, frames, seed):
    spans = attended_spans(np.random.default_rng(seed).dirichlet(np.ones(frames), words))
    assert len(spans) == words
    assert all(0 <= start < end <= frames for start, end in spans)


@given(st.integers(1, 4), st.integers(0, 4), st.integers(0, 99))
def test_gloss_spans_are_the_best_of_all_ordered_splits(words, spare, seed):
    frames = words + spare
    attention = np.random.default_rng(seed).dirichlet(np.ones(frames), words)
    cuts = [list(itertools.pairwise([0, *cut, frames])) for cut in itertools.combinations(range(1, frames), words - 1)]

    def gain(spans):
        return sum(np.log(row[start:end]).sum() for row, (start, end) in zip(attention, spans, strict=True))

    assert ordered_spans(attention) == max(cuts, key=gain)


def test_ctcs_marks_move_halfway_to_even_spacing_and_the_spans_meet_between_them():
    classes = np.full(30, 3)
    classes[[6, 8, 23]] = 0, 1, 2
    log_probs, words = np.log(np.eye(4)[classes] + 1e-6), [slice(0, 1), slice(1, 2), slice(2, 3)]
    # The marks at 6.5, 8.5 and 23.5 move towards 7, 15 and 23.
    assert aligned_spans(log_probs, [0, 1, 2], words, (3, 27)) == [(3, 9.25), (9.25, 17.5), (17.5, 27)]
    # A stretch that misses a mark grows to hold it.
    assert aligned_spans(log_probs, [0, 1, 2], words, (10, 12)) == [(6, 9.75), (9.75, 17), (17, 24)]
    assert aligned_spans(log_probs[:2], [0, 1, 2], words, (0, 2)) == []


def test_signing_lasts_from_leaving_the_rest_to_dropping_back():
    heights = np.array([0, 0, 1, 3, 10, 2, 8, 6, 4, 1, 0.0])
    assert signing_stretch(np.c_[heights, np.full(11, np.nan)]) == (3, 8)
    assert signing_stretch(np.ones((5, 2))) == (0, 5)


def test_iou_and_coverage_by_hand():
    match = overlap([(0, 6), (6, 12)], [(2, 6), (6, 9)], 12)
    assert (match.iou, match.covered) == (pytest.approx(4 / 6 + 3 / 6), True)
    match = overlap([(0, 3), (3, 20)], [(2, 6), (10, 20)], 20)
    assert (match.iou, match.equal_spans_iou, match.covered) == (pytest.approx(1 / 6 + 10 / 17), 1.4, False)


def test_subtitles_keep_the_reading_order_when_the_signs_come_in_another():
    words = (SignedWord("rain", 2.0, 3.0, 1.0), SignedWord("today", 0.0, 1.0, 1.0))
    assert [(word.word, word.start) for word in Translation("", words=words).in_reading_order()] == [
        ("rain", 0),
        ("today", 2),
    ]

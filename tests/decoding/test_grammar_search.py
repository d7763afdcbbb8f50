"""Decoding under a grammar, on synthetic frames."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from search_support import CHARACTERS, FRAME_SECONDS, decoder, peaks, say
from support import ROOT

from kasr.decoding.ctc.grammar import WORD_BONUS
from kasr.errors import UsageError

HOME = ROOT / "examples/home.yaml"


def phrases(*lines):
    Path("phrases.txt").write_text("\n".join(lines), "utf-8")
    return Path("phrases.txt").resolve()


def test_a_command_has_its_intent_slots_and_times():
    found = say(decoder(CHARACTERS, grammar=HOME), peaks("__ dim sit_ting ro_om light to fifty percent _"))
    assert found.text == "dim sitting room light to fifty percent" and 0.98 < found.confidence < 0.99
    assert (found.intent, found.slots) == ("SetBrightness", {"room": "living room", "brightness": 50})
    assert (found.words[0].start, found.words[0].end) == (3 * FRAME_SECONDS, 6 * FRAME_SECONDS)


def test_small_errors_and_missing_spaces_are_mended():
    found = say(decoder(CHARACTERS, grammar=HOME), peaks("turnon the kit_hen_lighds_"))
    assert found.text == "turn on the kitchen lights" and 0.3 < found.confidence < 0.7


@pytest.mark.parametrize(
    "said", ["", "_" * 60, "what is the weather like today", "stop the timer and then play some jazz"]
)
def test_anything_else_is_rejected(said):
    found = say(decoder(CHARACTERS, grammar=HOME), peaks(said))
    assert (found.text, found.words, found.intent, found.slots, found.unfinished) == ("", (), None, {}, False)


def test_the_start_of_a_command_is_unfinished_and_shows_as_a_partial_result():
    search = decoder(CHARACTERS, grammar=HOME, min_confidence=0.8).search()
    search.feed(peaks("set a timer for __________________"))
    assert (search.result(1.0, final=False).text, search.result(1.0, final=False).intent) == ("set a timer for", None)
    assert search.result(1.0).unfinished and not search.result(1.0).text


@given(st.integers(0, 10_000), st.integers(0, 6))
def test_the_search_finds_the_best_of_all_paths_however_the_frames_are_cut(seed, cut):
    """The classes are three whole words and the blank."""
    texts, logits = ["a", "a a", "a b c", "b a", "c c b"], np.random.default_rng(seed).normal(0, 1.5, (6, 4))
    log_probs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    paths = {}
    for path in itertools.product(range(4), repeat=6):
        text = " ".join("abc"[each] for each, _ in itertools.groupby(path) if each < 3)
        if text in texts:
            paths[text] = max(paths.get(text, -math.inf), log_probs[range(6), path].sum())
    best = max(paths, key=lambda text: paths[text] + WORD_BONUS * len(text.split()))
    search = decoder(["▁a", "▁b", "▁c"], grammar=phrases(*texts), min_confidence=0).search()
    for chunk in np.split(log_probs, [cut]):
        search.feed(chunk)
    confidence = math.exp(paths[best] / len(best.split()))
    assert (search.result(9).intent, search.result(9).confidence) == (best, pytest.approx(confidence, abs=1e-4))


@pytest.mark.parametrize(("probability", "text"), [(0.2, "a b c"), (0.01, "a c")])
def test_a_word_that_was_faintly_heard_is_kept(probability, text):
    probs = np.array([[1, 0, 0, 0], [0, probability, 0, 1 - probability], [0, 0, 1, 0]]) + 1e-9
    assert say(decoder(["▁a", "▁b", "▁c"], grammar=phrases("a [b] c")), np.log(probs)).text == text


def test_long_speech_of_which_the_model_is_unsure_is_no_command():
    unsure = np.log(np.full((30, 4), [0.2, 0.2, 0.2, 0.4]))
    assert not say(decoder(["▁a", "▁b", "▁c"], grammar=phrases("a b c")), unsure).intent


def test_subwords_and_scripts_without_spaces_serve():
    for tokens, phrase, classes in (
        (["▁light", "s", "▁on"], "lights on", [0, 1, 3, 2]),
        (["▁", "开", "灯"], "开灯", [1, 3, 2]),
    ):
        assert say(decoder(tokens, grammar=phrases(phrase)), np.log(np.eye(4)[classes] + 1e-9)).text == phrase


def test_a_word_that_the_model_cannot_spell_is_named_with_its_line():
    with pytest.raises(UsageError, match=r"cannot spell 'café' \(line 2\), '42' \(line 3\)"):
        decoder(CHARACTERS, grammar=phrases("tea", "a café", "room 42")).check()


def test_a_compiled_grammar_serves_only_its_own_tokens(tmp_path):
    path = tmp_path / "grammar.json"
    assert decoder(CHARACTERS, grammar=HOME).save(tmp_path)["grammar"] == "grammar.json"
    assert say(decoder(CHARACTERS, grammar=path), peaks("stop timer")).intent == "CancelTimer"
    with pytest.raises(UsageError, match="compiled for another model's tokens"):
        decoder(CHARACTERS[::-1], grammar=path).check()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tags": []}))
    with pytest.raises(UsageError, match="not a grammar that kasr compiled"):
        decoder(CHARACTERS, grammar=path).check()

"""`train.build_lm`, on an acoustic model whose errors are known."""

import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import cli, write_recipe

import kasr
from kasr.callbacks.language_model import MAX_NGRAMS, OWN_LM, _write
from kasr.decoding.lm.ngram import ArpaReader
from kasr.inference.speech.ctc import CtcRecognizer
from kasr.recipe import load_recipe
from kasr.runs import Bundle

#: In this language a `b` always follows an `a`, and a `c` never does.
WORDS = ["".join(each) for each in itertools.product(["ab", "c", "d"], repeat=4)]


def manifest(name, words, first):
    """Each clip's length says which word it is."""
    lines = ["wav_filename,transcript"]
    for place, word in enumerate(words, first):
        soundfile.write(f"{place}.wav", np.random.default_rng(place).normal(0, 0.1, 16000 + WORDS.index(word)), 16000)
        lines.append(f"{place}.wav,{word}")
    Path(name).write_text("\n".join(lines))
    return name


@pytest.fixture
def recipe(tmp_path):
    """No dev or test word is a training word."""
    sets = {"train": WORDS[::2], "dev": WORDS[1::4], "test": WORDS[3::4]}
    data = {role: manifest(f"{role}.csv", words, 100 * place) for place, (role, words) in enumerate(sets.items())}
    path = write_recipe(tmp_path / "r.yaml", None, data=data)
    path.write_text(path.read_text().replace("  max_steps: 6", "  max_steps: 2\n  build_lm: true\n  monitor: cer"))
    return path


def hear(monkeypatch, b_as_c):
    """The network hears each letter well, but takes a `b` for a `c` with this probability."""

    def frames(model, clips):
        tokens, results = model.tokenizer.tokens, []
        for clip in clips:
            word = WORDS[(len(clip) - 16000) % len(WORDS)]
            probs = np.full((2 * len(word), len(tokens)), 1e-4, np.float32)
            probs[1::2, -1] = 1
            for place, letter in enumerate(word):
                probs[2 * place, tokens.index(letter)] = 1 - b_as_c if letter == "b" else 1
                probs[2 * place, tokens.index("c")] += b_as_c * (letter == "b")
            results.append(np.log(probs))
        return results

    monkeypatch.setattr(CtcRecognizer, "frames", frames)


def test_a_character_model_that_helps_is_shipped_and_scores_the_test(recipe, monkeypatch):
    hear(monkeypatch, 0.7)
    said = cli("train", recipe, "export=[tflite]").stderr
    assert "A character language model of the training text gives dev CER 0.00%" in said
    assert kasr.evaluate("runs/r", lm=None).cer > 0.15
    assert kasr.runs.Run(Path("runs/r")).scores["cer"] == 0
    export = Bundle.read(Path("runs/r/exports/tflite"))
    assert (export.decode["lm"], export.export["test"]["cer"]) == ("lm.arpa.gz", 0)
    by_hand = kasr.build_lm("train.csv", "by-hand.arpa", characters=True)
    assert gzip.decompress(Path("runs/r/exports/tflite/lm.arpa.gz").read_bytes()) == by_hand.read_bytes()
    assert "now use it" in cli("train", recipe, "export=[tflite]", "train.max_steps=3").stderr


def test_one_that_does_not_help_is_left_out(recipe, monkeypatch):
    hear(monkeypatch, 0.1)
    assert "no clear gain" in cli("train", recipe).stderr
    assert Bundle.read(Path("runs/r/best")).decode["lm"] is None and not Path("runs/r", OWN_LM).exists()


def test_a_language_model_that_the_user_stored_stays(recipe, monkeypatch):
    hear(monkeypatch, 0.7)
    kasr.train(recipe)
    Path("mine.txt").write_text("abab cc\n")
    kasr.tune_lm("runs/r", lm=kasr.build_lm("mine.txt", "mine.arpa"), trials=2)
    kasr.train(recipe, {"train.max_steps": 3})
    assert kasr.load("runs/r").decoder.options.lm.read_bytes() == Path("mine.arpa").read_bytes()


def test_dev_clips_that_were_trained_on_tune_nothing(recipe):
    assert "dev clips that were not trained on" in cli("train", recipe, "data.dev=train.csv").stderr
    with pytest.raises(kasr.KasrError, match="build_lm"):
        load_recipe(recipe, {"decode.lm": "mine.arpa"})


def test_much_text_is_pruned_to_a_small_model_with_every_word(tmp_path):
    sentences = np.random.default_rng(0).zipf(1.3, (30_000, 8)).clip(max=3000).astype(str).tolist()
    counts = ArpaReader(_write(sentences, "word", tmp_path)).counts
    assert counts[0] == len(set(itertools.chain(*sentences))) + 3 and 1000 < sum(counts[1:]) <= MAX_NGRAMS

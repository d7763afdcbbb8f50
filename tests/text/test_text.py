from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli

from kasr.contracts import Normalization
from kasr.errors import UsageError
from kasr.recipe import choose
from kasr.text import normalize

TEXTS = ["the cat sat on the mat", "über den fluß", "it's <unk> or <blank>", "привет мир", "null nan 007"]


@pytest.mark.parametrize(
    ("text", "rules", "expected"),
    [
        ("“Don’t,” she said — 'well-known'!", {}, "don't she said well known"),
        ("U\u0308ber\u00a0 alles\u200b", {}, "über alles"),
        ("Hi, Bo.", {"case": "keep", "punctuation": "keep"}, "Hi, Bo."),
        ("ﬁne", {"form": "NFKC", "case": "upper"}, "FINE"),
    ],
)
def test_normalization(text, rules, expected):
    assert normalize(text, Normalization(**rules)) == expected


@given(st.text())
def test_normalizing_twice_changes_nothing(text):
    once = normalize(text, Normalization())
    assert normalize(once, Normalization()) == once


@pytest.mark.parametrize("name", ["char", "word", "bpe", "unigram"])
def test_tokens_spell_the_training_text_before_and_after_saving(name, tmp_path):
    options = choose("tokenizers", name, "text")
    tokenizer = options.fit(TEXTS)
    tokenizer.save(tmp_path)
    loaded = options.load(tmp_path)
    assert loaded.tokens == tokenizer.tokens == (tmp_path / "tokens.txt").read_text("utf-8").splitlines()
    for text in [*TEXTS, ""]:
        ids = tokenizer.encode(text)
        assert ids == loaded.encode(text)
        assert all(0 <= index < loaded.blank_id for index in ids)
        assert loaded.decode(ids) == text
    assert loaded.encode("qq") is None


def test_an_alphabet_keeps_its_order():
    tokenizer = choose("tokenizers", {"name": "char", "alphabet": "cab"}, "text").fit(["z"])
    assert tokenizer.encode("a bc") == [2, 0, 3, 1]


def test_subwords_stay_within_their_size():
    assert len(choose("tokenizers", {"name": "bpe", "size": 50}, "text").fit(TEXTS).tokens) == 50
    with pytest.raises(UsageError, match=r"text\.size"):
        choose("tokenizers", {"name": "bpe", "size": 5}, "text").fit(TEXTS)


def with_alphabet(content):
    Path("alphabet.txt").write_bytes(content)
    return choose("tokenizers", {"name": "char", "alphabet": "alphabet.txt"}, "text")


def test_an_alphabet_file_keeps_its_order_whatever_saved_it():
    text = with_alphabet("\ufeff# comment\r\nb\r\n \r\n\r\n\\#\r\nu\u0308\r\nch \r\nc\r\n".encode())
    tokenizer = text.fit([])
    assert tokenizer.tokens == ["b", "▁", "#", "ü", "ch", "c", "<blank>"]
    for spelling in ("ü", "u\u0308"):
        assert tokenizer.encode(normalize(f"B{spelling}ch #c", text.normalize)) == [0, 3, 4, 1, 2, 5]
    assert "alphabet.txt" not in text.model_dump_json()


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a\nb\na\n", ":3: 'a' is on line 1"), (b"a b c\n", ":1: expected one"), (b"#", "no labels")],
)
def test_a_wrong_alphabet_file_is_refused_by_line(content, message):
    with pytest.raises(UsageError, match=message):
        with_alphabet(content)


def test_a_look_alike_letter_is_reported_with_code_point_count_and_line(recipe, tones):
    with_alphabet("\ufeff \r\na\r\nb\r\nc\r\n".encode())
    rows = [f"{tones.with_name('3.wav')},{text}" for text in ("cab", "сab", "ab с")]
    Path("m.csv").write_text("\n".join(["wav_filename,transcript", *rows]), "utf-8")
    found = cli("check", recipe, "text.alphabet=alphabet.txt", "data.train=m.csv", status=1).stdout
    assert "m.csv:3: the model's alphabet lacks 'с' (U+0441 CYRILLIC SMALL LETTER ES, 2 in all)" in found


def test_coquis_english_alphabet(real_data):
    text = with_alphabet(real_data("formats/coqui/alphabet.txt").read_bytes())
    assert text.alphabet == " abcdefghijklmnopqrstuvwxyz'"


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")))
def test_bytes_spell_any_text_with_coquis_ids(text):
    options = choose("tokenizers", "bytes", "text")
    tokenizer, text = options.fit([]), normalize(text, options.normalize)
    assert tokenizer.encode(text) == [byte - 1 for byte in text.encode()]
    assert (tokenizer.decode(tokenizer.encode(text)), tokenizer.blank_id) == (text, 255)


def test_subwords_learnt_from_a_sample_still_spell_every_row(monkeypatch):
    monkeypatch.setattr("kasr.text.subwords.MAX_SENTENCES", 10)
    texts = ["one two", "a rare ж", *["two three"] * 98]
    tokenizer = choose("tokenizers", {"name": "bpe", "size": 30}, "text").fit(texts)
    assert [tokenizer.decode(tokenizer.encode(text)) for text in texts] == texts

import pytest
from hypothesis import given
from hypothesis import strategies as st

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

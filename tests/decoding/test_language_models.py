"""Building n-gram models, and reading them in every format."""

import gzip
import importlib.util
import math
import struct
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from search_support import CHARACTERS, arpa_table, decoder, peaks, reference_log10, say
from support import ROOT, cli

import kasr
from kasr.decoding.lm import kenlm
from kasr.decoding.lm.kenlm import KenLm, open_language_model
from kasr.decoding.lm.kneser_ney import KneserNey
from kasr.decoding.lm.ngram import Arpa
from kasr.errors import KasrError

REFERENCE = ROOT / "tests" / "kenlm_reference"
needs_kenlm = pytest.mark.skipif(not importlib.util.find_spec("flashlight"), reason="needs flashlight-text")
texts = st.lists(st.lists(st.sampled_from("abcdef"), min_size=1, max_size=6), min_size=1, max_size=12)


def zipf_text(count):
    rng = np.random.default_rng(0)
    return [[f"w{word}" for word in rng.zipf(1.5, rng.integers(1, 9)) % 400] for _ in range(count)]


def by_the_formula(sentences, order):
    """P(word | context) of Chen and Goodman's interpolated model, one n-gram at a time."""
    lines = [("<s>", *words, "</s>") for words in sentences]
    raw = Counter(line[at : at + n] for line in lines for n in range(1, order + 1) for at in range(len(line) - n + 1))
    left = Counter(gram[1:] for gram in raw)
    counts = {gram: raw[gram] if len(gram) == order or gram[0] == "<s>" else left[gram] for gram in raw}
    del counts[("<s>",)]
    following, discounts = defaultdict(dict), {}
    for gram, count in counts.items():
        following[gram[:-1]][gram[-1]] = count
    for n in range(1, order + 1):
        t = Counter(count for gram, count in counts.items() if len(gram) == n)
        discounts[n] = [0, *(k - (k + 1) * t[1] / (t[1] + 2 * t[2]) * t[k + 1] / t[k] for k in (1, 2, 3))]

    def prob(context, word):
        lower = prob(context[1:], word) if context else 1 / (len(following[()]) + 1)
        seen, discount = following[context], discounts[len(context) + 1]
        own = seen.get(word, 0)
        freed = sum(discount[min(count, 3)] for count in seen.values())
        return (own - discount[min(own, 3)] + freed * lower) / sum(seen.values())

    return prob


def sentence_log10(model, words):
    line = [b"<s>", *(word.encode() for word in words), b"</s>"]
    contexts = (tuple(line[max(0, at + 1 - model.order) : at]) for at in range(1, len(line)))
    return sum(map(model.log_prob, contexts, line[1:])) / math.log(10)


def test_the_estimates_follow_the_formula(tmp_path):
    sentences = zipf_text(600)
    built, prob = KneserNey(sentences, 3), by_the_formula(sentences, 3)
    built.write(tmp_path / "lm.arpa")
    table = {gram: value for gram, (value, _) in arpa_table(tmp_path / "lm.arpa").items() if gram != ("<s>",)}
    assert built.fallbacks == [] and len(table) > 2000
    np.testing.assert_allclose(list(table.values()), [math.log10(prob(g[:-1], g[-1])) for g in table], atol=1e-6)


@pytest.mark.parametrize("reader", ["own", pytest.param("kenlm", marks=needs_kenlm)])
@given(texts, st.integers(2, 6), st.sampled_from([(), (0, 1), (0, 0, 1), (0, 50)]), st.sampled_from([None, 1, 3]))
def test_every_context_sums_to_one(reader, sentences, order, prune, max_words):
    KneserNey(sentences, order, prune, max_words).write(Path("lm.arpa"))
    model = Arpa(Path("lm.arpa"))
    model = KenLm(model.path, model.order, list(model.unigrams)) if reader == "kenlm" else model
    for words in [*sentences[:3], "fedcb"]:
        line = [b"<s>", *(word.encode() if word.encode() in model.unigrams else b"<unk>" for word in words)]
        for at in range(len(line) + 1):
            context = tuple(line[max(0, at + 1 - model.order) : at])
            assert sum(math.exp(model.log_prob(context, word)) for word in model.unigrams) == pytest.approx(1, abs=1e-4)


@needs_kenlm
def test_a_million_words(real_data):
    text = real_data("librispeech-text/train-clean-100.txt")
    result = cli("lm", "build", text, "--out", "lm.arpa", "--order", 4, "--prune", "0,1", "--max-words", 20000)
    assert "20,003 1-grams" in result.stderr
    own = Arpa(Path("lm.arpa"))
    theirs = KenLm(own.path, 4, list(own.unigrams))
    for context in ("<s>", "<s> it was", "one of the", "the of was", "<unk> said"):
        scores = [[each.log_prob(tuple(context.encode().split()), w) for w in own.unigrams] for each in (own, theirs)]
        np.testing.assert_allclose(*scores, atol=1e-4)
        assert np.exp(scores[1]).sum() == pytest.approx(1, abs=1e-4)


def test_prune_and_max_words_drop_the_expected_ngrams(tmp_path):
    Path("text").write_text("a b\na b\na c\nd a b\nc\n")
    cli("lm", "build", "text", "--out", "lm.arpa", "--order", 2, "--prune", "0,1", "--max-words", 3)
    expected = "<unk>,<s>,</s>,a,b,c,<s> a,a b,b </s>,c </s>"
    assert set(map(" ".join, arpa_table(tmp_path / "lm.arpa"))) == set(expected.split(","))


def test_every_kind_of_source_gives_the_same_model(tones):
    lines = [line.split(",")[1] for line in tones.read_text().splitlines()[1:]]
    Path("plain").write_text("\n".join(lines))
    Path("typed").write_bytes("\r\n\r\n".join(f"“{line.upper()}!”" for line in lines).encode("utf-16"))
    Path("ids").write_text("".join(f"19-198-{number:04}\t{line}\n" for number, line in enumerate(lines)))
    Path("text.gz").write_bytes(gzip.compress(Path("plain").read_bytes()))
    expected = kasr.build_lm("plain", "lm.arpa").read_bytes()
    for source in ("typed", "ids", "text.gz", tones):
        assert gzip.decompress(kasr.build_lm(source, "lm.arpa.gz").read_bytes()) == expected
    assert b"\t198" in kasr.build_lm("ids", "lm.arpa", ids=False).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("empty --out lm.arpa", 1, "no words to learn from"),
        ("absent --out lm.arpa", 1, "absent: no such file"),
        ("text --out text", 2, "exists and is not an ARPA model"),
        ("text --out lm.scorer", 2, "kasr builds ARPA models"),
        ("text --out lm.arpa --prune 2,1", 2, "none below the one before"),
        ("text --out lm.arpa --prune many", 2, "expected counts"),
        ("text --out lm.arpa --prune 9", 1, "pruning leaves none"),
    ],
)
def test_mistakes_in_building(arguments, status, message):
    Path("text").write_text("a b\n")
    Path("empty").write_text("\n...\n")
    assert message in cli("lm", "build", *arguments.split(), status=status).stderr
    assert Path("text").read_text() == "a b\n" and not Path("lm.arpa").exists()


def assert_is_the_reference(model):
    for words in (["the", "dog", "ran"], ["café", "<unk>", "on", "the", "cat"]):
        assert sentence_log10(model, words) == pytest.approx(reference_log10(REFERENCE / "lm.arpa", words), abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        gzip.compress,
        lambda data: b"Made by another toolkit; see \\data\\ below.\n\n" + data.replace(b"\t", b"  "),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.replace(b"<unk>", b"<UNK>").replace(b"-99.000000", b"-inf"),
    ],
    ids=["gzip", "prose", "windows", "utf-16", "markers"],
)
@pytest.mark.parametrize("large", [False, True])
def test_arpa_variants_from_other_toolkits_are_read(change, large, monkeypatch):
    monkeypatch.setattr(kenlm, "LARGE", 1 if large else 10**9)
    Path("lm").write_bytes(change((REFERENCE / "lm.arpa").read_bytes()))
    assert_is_the_reference(open_language_model(Path("lm")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: data.index(b"\\3-grams")], r"ends before `\\end\\`"),
        (lambda data: gzip.compress(data)[:300], "damaged"),
        (lambda data: data.replace(b"ngram 1=", b"ngram 1=1"), "the header counts 114 1-grams, and there are 14"),
        (lambda data: data.replace(b"-99.000000", b"nan"), "lm:8: expected a log-probability"),
        (lambda data: b"the cat sat\n", "run `kasr lm build`"),
    ],
)
def test_damage_to_an_arpa_file_is_reported(change, message):
    Path("lm").write_bytes(change((REFERENCE / "lm.arpa").read_bytes()))
    with pytest.raises(KasrError, match=message):
        open_language_model(Path("lm"))


def test_a_model_without_unk_still_lets_other_words_through():
    Path("lm").write_text("\\data\\\nngram 1=3\n\\1-grams:\n-99 <s>\n-0.3 </s>\n-0.3 cat\n\\end\\\n")
    assert say(decoder(CHARACTERS, lm="lm"), peaks("cat dog", 1 - 1e-6)).text == "cat dog"


@needs_kenlm
@pytest.mark.parametrize("name", ["probing", "trie"])
def test_kenlm_binaries(name):
    assert_is_the_reference(open_language_model(REFERENCE / f"{name}.binary"))
    data = (REFERENCE / f"{name}.binary").read_bytes()
    for size in (60, 200, len(data) - 20):
        Path("cut").write_bytes(data[:size])
        with pytest.raises(KasrError, match="cut short"):
            open_language_model(Path("cut"))


def test_a_binary_without_flashlight_says_what_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "flashlight.lib.text.decoder.kenlm", None)
    with pytest.raises(KasrError, match="need flashlight-text"):
        open_language_model(REFERENCE / "trie.binary")
    with pytest.raises(KasrError, match="without -v"):
        open_language_model(REFERENCE / "wordless.binary")


def write_scorer(path, words, alphabet, by_character=False):
    """The wordless binary, Coqui's header, and a tree of the words' spellings."""
    spellings = [list(word.encode()) if by_character else [alphabet.index(c) + 1 for c in word + " "] for word in words]
    nodes = sorted({tuple(each[:size]) for each in spellings for size in range(len(each) + 1)})
    states = arcs = b""
    for node in nodes:
        children = [(other[-1], index) for index, other in enumerate(nodes) if other and other[:-1] == node]
        states += struct.pack("<f4I", math.inf if children else 0, len(arcs) // 16, len(children), 0, 0)
        arcs += b"".join(struct.pack("<iifi", label, label, 0, index) for label, index in children)
    data = (REFERENCE / "wordless.binary").read_bytes() + b"EIRT" + struct.pack("<i?dd", 6, by_character, 0.9, 1.2)
    data += struct.pack(
        "<Ii5si8siiQqqq", 0x7EB2FDD6, 5, b"const", 8, b"standard", 1, 4, 0, 0, len(nodes), len(arcs) // 16
    )
    for part in (states, arcs):
        data += bytes(-len(data) % 16) + part
    Path(path).write_bytes(data)


@needs_kenlm
def test_a_scorer_finds_its_alphabet_and_keeps_it(tmp_path):
    alphabet = "zyxwvutsrqponmlkjihgfedcba é"
    write_scorer("a.scorer", ["the", "cat", "sat", "on", "mat", "dog", "a", "ran", "café", "is", "open"], alphabet)
    with pytest.raises(KasrError, match=r"Put alphabet\.txt beside it"):
        open_language_model(Path("a.scorer"))
    assert_is_the_reference(open_language_model(Path("a.scorer"), [letter.encode() for letter in alphabet]))
    Path("alphabet.txt").write_text("\n".join(alphabet), "utf-8")
    Path("kept").mkdir()
    stored = decoder(CHARACTERS, lm="a.scorer").save(Path("kept"))
    assert open_language_model(Path("kept", stored["lm"])).weights == (0.9, 1.2)


@needs_kenlm
def test_a_scorer_for_bytes_takes_each_character_as_a_word():
    write_scorer("a.scorer", ["a"], None, by_character=True)
    best = say(decoder(CHARACTERS, lm="a.scorer", nbest=2), peaks("a_a", 1 - 1e-9)).alternatives[0]
    model = Arpa(REFERENCE / "lm.arpa")
    expected = 0.9 * (model.log_prob((b"<s>",), b"a") + model.log_prob((b"<s>", b"a"), b"a")) + 2 * 1.2
    assert (best.text, best.score) == ("aa", pytest.approx(expected, abs=1e-4))


@needs_kenlm
def test_coqui_s_own_scorer(real_data):
    folder = real_data("formats/coqui")
    searches = decoder(CHARACTERS, lm=folder / "pruned_lm.scorer", vocabulary="closed")
    assert set(searches.lm.model.unigrams) - {b"<s>", b"</s>", b"<unk>"} == set(
        (folder / "vocab.pruned.txt").read_bytes().split()
    )
    assert (searches.weights["lm_weight"], searches.weights["word_bonus"]) == pytest.approx((0.75, 1.85))
    assert say(searches, peaks("the_ yeung_ man", 0.99)).text == "the young man"

import io
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from subword_nmt.apply_bpe import BPE

import kasr
from kasr.text.joint import UNKNOWN, JointBpe

TEXTS = ["regen im süden und regenschauer im norden", "es regnet regnet nördlich", "süd nord aaaa aaaaa regen"] * 2
TOKENIZER = JointBpe(merges=30).fit(TEXTS)
sentences = st.lists(st.text("regnsüdao", min_size=1, max_size=9), max_size=5).map(" ".join)


def pieces(tokenizer, text, *dropout):
    return " ".join(tokenizer.tokens[index] for index in tokenizer.encode(text, *dropout))


@pytest.fixture(scope="module")
def codes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    TOKENIZER.save(folder)
    return (folder / "codes.txt").read_text("utf-8")


@given(text=sentences)
def test_pieces_are_those_of_subword_nmt(codes, text):
    assert pieces(TOKENIZER, text) == BPE(io.StringIO(codes)).segment(text)


@given(sentences, st.integers(0, 99))
def test_dropout_changes_the_pieces_and_never_the_text(text, seed):
    first, second = (TOKENIZER.encode(text, np.random.default_rng(seed), 0.5) for _ in range(2))
    assert first == second
    assert TOKENIZER.decode(first) == text


def test_dropout_has_the_distribution_of_subword_nmt(codes):
    random.seed(0)
    theirs, rng = BPE(io.StringIO(codes)), np.random.default_rng(0)
    expected = Counter(theirs.segment("regen", 0.3) for _ in range(3000))
    found = Counter(pieces(TOKENIZER, "regen", rng, 0.3) for _ in range(3000))
    assert len(found) > 3
    assert (found - expected).total() < 0.05 * 3000


def test_a_vocabulary_and_codes_are_taken_as_they_are(tmp_path):
    (tmp_path / "vocab").write_text("<pad>\n<unk>\n<eos>\nre@@\ngen\ngen\n<aug>\ng@@\ne@@\nn\n")
    (tmp_path / "codes").write_text("#version: 0.2\nr e\ne n</w>\ng en</w>\n")
    tokenizer = JointBpe(vocabulary="vocab", codes="codes").fit([])
    assert tokenizer.encode("<aug> regen en x") == [5, 3, 4, 7, 8, UNKNOWN]  # `en` is no token, and is cut further
    tokenizer.save(tmp_path / "saved")
    assert JointBpe().load(tmp_path / "saved").encode("regen en") == [3, 4, 7, 8]


def test_codes_from_before_version_2_work(tmp_path):
    (tmp_path / "codes").write_text("e n\nen </w>\nr e\n")
    tokenizer = JointBpe(codes="codes").fit(["regen ener"])
    assert pieces(tokenizer, "regen ener") == BPE(io.StringIO("e n\nen </w>\nr e\n")).segment("regen ener")


def test_whole_words_and_special_tokens_in_the_text():
    tokenizer = JointBpe(merges=None).fit(["IX-1P GO", "<eos> GO"])
    assert pieces(tokenizer, "GO IX-1P STAY <eos>") == "GO IX-1P <unk> <unk>"


def test_files_that_are_not_codes_are_refused(tmp_path):
    (tmp_path / "codes").write_text("#version: 0.2\na b\nc\n")
    with pytest.raises(kasr.KasrError, match="codes:3: expected two pieces"):
        JointBpe(codes="codes").fit([])
    with pytest.raises(kasr.KasrError, match="dropout skips merges"):
        JointBpe(merges=None, dropout=0.1).fit(["a"])

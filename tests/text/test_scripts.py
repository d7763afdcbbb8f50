"""Text by Unicode's rules, in scripts with and without spaces: normalisation, scores, times, cues and n-grams."""

import gzip
import json
import re
import shutil
import unicodedata
from pathlib import Path

import jiwer
import numpy as np
import pytest
import regex
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from search_support import CHARACTERS, FRAME_SECONDS, Longest, arpa_table, decoder, say
from support import FROZEN, cli

import kasr
from kasr.contracts import Normalization
from kasr.decoding.ctc.alignment import TextAligner
from kasr.decoding.lm.scorer import LanguageModelScorer
from kasr.decoding.words import MAX_CUE_SECONDS, Word, subtitles
from kasr.recipe import choose
from kasr.scoring import compare
from kasr.scoring.translation import clean_phoenix
from kasr.text import normalize

SENTENCES = ["今天下雨", "我不出门", "明天我去学校", "他不去"] * 2
HANZI = ["▁", *sorted({*"".join(SENTENCES)})]


def score(references, hypotheses, *flags, status=0):
    Path("ref").write_text(references, "utf-8")
    Path("hyp").write_text(hypotheses, "utf-8")
    result = cli("score", "ref", "hyp", *flags, status=status)
    return json.loads(result.stdout) if "--json" in flags else result.stdout + result.stderr


def frames(tokens, spoken, prob=0.9):
    """A frame for each of `spoken`, where `_` is the blank."""
    classes = [*tokens, "_"]
    probs = np.full((len(spoken), len(classes)), (1 - prob) / len(tokens))
    probs[np.arange(len(spoken)), [classes.index(each) for each in spoken]] = prob
    return np.log(probs).astype(np.float32)


def with_pauses(sentences):
    return "".join("".join(f"{each}_________" for each in sentence) + "_" * 100 for sentence in sentences)


def cues(text):
    found = re.findall(r"00:(\d\d):([\d,]+) --> 00:(\d\d):([\d,]+)\n(.+)", text)
    return [
        (60 * int(a) + float(b.replace(",", ".")), 60 * int(c) + float(d.replace(",", ".")), e)
        for a, b, c, d, e in found
    ]


@pytest.mark.parametrize(
    ("text", "rules", "expected"),
    [
        ("İzmir Işık", {"language": "tr"}, "izmir ışık"),
        ("İzmir Işık", {"language": "az-Latn", "form": "NFD"}, unicodedata.normalize("NFD", "izmir ışık")),
        ("izmir ışık", {"language": "tr", "case": "upper"}, "İZMİR IŞIK"),
        ("İzmir Işık", {}, "izmir işık"),
        ("'ava ma, ta' ke:ra!", {"keep": "':"}, "'ava ma ta' ke:ra"),
        ("'ava ma, ta' ke:ra!", {}, "ava ma ta ke:ra"),
        ("la col·lecció, ara", {}, "la col·lecció ara"),
        ('צה״ל, ג׳ירפה צה"ל "ל"', {}, 'צה״ל ג׳ירפה צה"ל ל'),
        ("U.S.A., 3.5 or 1,000; well-known", {}, "usa 3.5 or 1,000 well known"),
        ("今天下雨，我不出门。OK？", {}, "今天下雨我不出门ok"),
        ("<s> five [noise] eight <unk>, {cough} </s>", {}, "five eight"),
        ("five [NOISE], eight", {"tags": "keep"}, "five [noise] eight"),
        ("if a < b and c > d", {"punctuation": "keep"}, "if a < b and c > d"),
        ("col·lecció [noise]", {"version": 1}, "col lecció noise"),
    ],
)
def test_normalisation(text, rules, expected):
    assert normalize(text, Normalization(**rules)) == expected


@given(st.text(st.sampled_from("aİIßéζ́ ·:'’.,-今ที่א״")))
def test_removing_punctuation_never_splits_one_of_unicodes_words(text):
    for word in regex.split(r"(?V1w)\b", unicodedata.normalize("NFC", text)):
        if word[:1].isalpha():
            assert " " not in (found := normalize(word, Normalization())) and "\u0307" not in found


def test_an_alphabets_punctuation_is_kept_while_commas_are_removed():
    text = choose("tokenizers", {"name": "char", "alphabet": "avmtker':"}, "text")
    assert normalize("'ava ma, ta' ke:ra.", text.normalize) == "'ava ma ta' ke:ra"


def test_a_stored_model_keeps_its_normalisation():
    model = kasr.load(FROZEN / "format-1/conformer/export")
    assert normalize("a·b [c]", model.text.normalize) == "a b c"


def test_scores_ignore_case_punctuation_and_tags_correctly():
    assert score("1 İzmir Işık", "1 izmir ışık", "--language", "tr", "--json")["wer"] == 0
    assert score("1 今天下雨，我不出门。", "1 今天下雨 我不出门", "--ignore-punctuation", "--json")["cer"] == 0
    pair = "1 five [noise] eight <unk> {cough}", "1 five eight"
    assert (score(*pair, "--json")["wer"], score(*pair, "--keep-tags", "--json")["errors"]) == (0, 3)
    assert "Dropped 3 tags" in score(*pair)
    assert score("1 今天下雨\n2 我不出门", "1 今天下雪\n2 我不出门").startswith("hyp: CER 12.50% (95% interval")


def test_lines_are_paired_by_ids_or_in_order():
    for pair in (("yes\nno\n", "no\nyes\n"), ("good day\nthank you\n", "good day\nthank me\n")):
        assert "--by-line" in score(*pair, status=2)
    assert score("yes\n\nno\n", "no\n\nyes\n\n", "--by-line", "--json")["wer"] == 1
    assert "match line by line" in score("yes\nno\n", "yes\n", "--by-line", status=1)
    assert score("ann good day\nbob hi\n", "bob hi\nann good\n", "--ids", "--json")["errors"] == 1
    found = score("my take 1\ta b\nmy take 2\tc\n", "my take 2\t\nmy take 1\ta b\n", "--json")
    assert (found["words"], found["errors"]) == (3, 1)
    assert score("\ufeffu1 a\n\ufeffu2 b\ufeffu3 c\n", "u1 a\nu2 b\nu3 c\n", "--json")["errors"] == 0


def test_one_long_recording_shows_its_differences():
    rng = np.random.default_rng(0)
    said = [f"w{index}" for index in rng.integers(0, 500, 6000)]
    heard = [word[1:] if rng.uniform() < 0.1 else word for word in said if rng.uniform() > 0.02]
    pair = " ".join(said), " ".join(heard)
    shown = score(*(f"talk {text}" for text in pair))
    assert len(shown) < 3000 and "interval" not in shown and "more differences" in shown
    found = compare("", *pair)
    assert found.character_errors / found.characters == jiwer.cer(*pair)
    assert "the limit for one utterance" in score("1" + " a" * 200_001, "1 a", status=1)


@pytest.mark.parametrize("flags", [(), ("--case-sensitive",), ("--ignore-punctuation",), ("--tokenize", "intl")])
@pytest.mark.parametrize(
    "texts",
    [
        (["Es regnet heute im Norden.", "Der Wind weht, sagt Er."], ["es regnet heute im norden .", "der wind weht"]),
        (["他的姐姐在医院工作。", "请把窗户关上。"], ["他的妹妹在医院工作。", "请把窗户关上。"]),
        (["今日は雨が降っています。", "ฝนตกหนักมากวันนี้"], ["今日は雪が降っています。", "ฝนตกหนักวันนี้"]),
    ],
)
def test_sacrebleu_reproduces_a_score_from_its_signature(texts, flags):
    found = score(*("\n".join(lines) for lines in texts), "--by-line", "--bleu", "--json", *flags)
    fields = dict(part.split(":") for part in found["signature"].split("|"))
    lowercase = fields["case"] == "lc"
    expected = sacrebleu.BLEU(lowercase=lowercase, tokenize=fields["tok"]).corpus_score(texts[1], texts[:1])
    assert found["bleu"] == expected.score
    assert found["chrf"] == sacrebleu.CHRF(lowercase=lowercase).corpus_score(texts[1], texts[:1]).score
    if not flags:
        assert (fields["tok"], found["bleu"] > 30) == ({"E": "13a", "他": "zh", "今": "char"}[texts[0][0][0]], True)


def test_a_models_bleu_is_against_the_references_as_they_are_written():
    folder = FROZEN / "format-1/sltunet"
    output = kasr.load(folder / "model").translate("a c b", "gloss2text").text
    Path("m.jsonl").write_text(json.dumps({"gloss": "a c b", "text": output.title()}))
    found = json.loads(cli("evaluate", folder / "model", "m.jsonl", "--json", "--out", "o.json").stdout)
    assert ("case:lc" in found["signature"], found["chrf"]) == (True, 100)
    assert Path("m.jsonl.gloss2text.ref.txt").read_text() == output.title() + "\n"


def test_subwords_are_joined_and_phoenix_is_cleaned_up():
    shown = score("1 es regnet im norden", "1 es reg@@ net im nor@@ den", "--bleu")
    assert "BLEU-4 100.00" in shown and "joined the subwords" in shown
    assert score("0 MORGEN NORD REGEN", "0 __ON__ MORGEN loc-NORD REGEN-PLUSPLUS", "--phoenix", "--json")["wer"] == 0
    assert clean_phoenix("cl-KOMMEN SUEDRAUM RAUM RAUM A B C WIE AUSSEHEN") == "KOMMEN SUED RAUM A+B+C WIE-AUSSEHEN"


@pytest.mark.parametrize("options", [{}, {"beam": 8}])
def test_times_and_cues_are_per_character(options):
    transcript = say(decoder(HANZI, **options), frames(HANZI, with_pauses(SENTENCES), 0.999))
    assert transcript.text == "".join(SENTENCES)
    assert [(word.word, word.start) for word in transcript.words[3:5]] == [("雨", 0.6), ("我", 2.8)]
    assert [text for *_, text in cues(subtitles(transcript.words, "srt", text=transcript.text))] == SENTENCES


@given(st.text(st.sampled_from("ab é今天ที่"), max_size=12))
def test_words_are_graphemes_whatever_the_tokens(text):
    text = " ".join(text.split())
    expected = regex.findall(r"(?=[今天ที่])\X|[abé]+", text)
    for name in ("char", "bytes"):
        tokenizer = choose("tokenizers", name, "text").fit([text])
        spoken = [each for label in tokenizer.encode(text) for each in (tokenizer.tokens[label], "_")]
        found = say(decoder(tokenizer.tokens[:-1]), frames(tokenizer.tokens[:-1], spoken))
        assert (found.text, [word.word for word in found.words]) == (text, expected)


def test_no_cue_is_too_long_or_too_wide():
    shown = subtitles([Word("今天下雨，" * 20, 0, 30, 1), Word("word", 31, 50, 1)], "srt")
    assert all(end - start <= MAX_CUE_SECONDS + 1e-9 for start, end, _ in cues(shown))
    assert max(len(line) for line in shown.splitlines() if "今" in line) <= 21 and "\n，" not in shown


def aligned(tokens, spoken, text):
    aligner = TextAligner(text, Longest(tokens), Normalization(), FRAME_SECONDS)
    aligner.feed(frames(tokens, spoken))
    return aligner.result(len(spoken) * FRAME_SECONDS)


def test_one_unknown_character_does_not_fail_an_alignment():
    found = aligned(HANZI, with_pauses(SENTENCES[:2]), "今天下雨，我猫出门。")
    assert [word.word for word in found.words] == ["今", "天", "下", "雨，", "我", "猫", "出", "门。"]
    assert [(word.start, word.confidence > 0) for word in found.words[4:7]] == [(2.8, True), (2.82, False), (3.2, True)]


def test_a_numeral_takes_only_the_sound_beside_its_neighbour():
    silence = "_" * 1000
    spoken = f"{silence}t_w_o____▁c_a_t____▁s_i_x{silence}n_o____▁g_o{silence}"
    two, cat, six, nine, go, last = aligned(CHARACTERS, spoken, "2 cat 6 9 go 7").words
    assert 19.5 < two.start < two.end == cat.start and 40 < go.start < go.end == last.start > last.end - 1
    assert max(word.end - word.start for word in (six, nine)) < 1


def test_ngrams_are_per_character_and_a_stream_finalises_text_incrementally():
    Path("zh.txt").write_text("\n".join(SENTENCES), "utf-8")
    kasr.build_lm("zh.txt", "zh.arpa")
    assert ("今", "天", "下") in arpa_table(Path("zh.arpa").absolute())
    unclear = frames(HANZI, "今_天_下_门_")
    unclear[6, [HANZI.index("门"), HANZI.index("雨")]] = np.log([0.5, 0.4])
    assert (say(decoder(HANZI), unclear).text, say(decoder(HANZI, lm="zh.arpa"), unclear).text) == (
        "今天下门",
        "今天下雨",
    )
    search = decoder(HANZI, beam=8).search()
    search.feed(frames(HANZI, with_pauses(SENTENCES * 5), 0.9999))
    assert [(each.trace, each.key[1]) for each in search._beam] == [(None, b"")]


@given(st.lists(st.text("xyz", min_size=1, max_size=9), min_size=2, max_size=4), st.floats(-3, 3))
def test_joining_unknown_words_gains_nothing(words, bonus):
    if not Path("lm.arpa").exists():
        Path("text.txt").write_text("the cat sat\nthe dog ran\n")
        kasr.build_lm("text.txt", "lm.arpa")
    guide = LanguageModelScorer(
        decoder(CHARACTERS, lm="lm.arpa").lm, lm_weight=0.5, word_bonus=bonus, unknown_penalty=6
    )

    def total(sentence):
        state, log_factor = guide.start, 0.0
        for word in ("the", *sentence, "sat"):
            state, factor = guide.advance(state, word.encode())
            log_factor += np.log(factor)
        return log_factor

    assert total(["".join(words)]) == pytest.approx(total(words))


def test_a_language_model_learns_only_transcripts(tones):
    Path("train.csv.gz").write_bytes(gzip.compress(tones.read_bytes()))
    shutil.copy(tones, "list.txt")
    Path("tagged.txt").write_text(
        "".join(f"<s> {line.split(',')[1]} [noise] </s>\n" for line in tones.read_text().split()[1:])
    )
    expected = kasr.build_lm(tones, "plain.arpa").read_bytes()
    for source in ("train.csv.gz", "list.txt", "tagged.txt"):
        assert kasr.build_lm(source, "other.arpa").read_bytes() == expected
    assert b"[noise]" in kasr.build_lm("tagged.txt", "tags.arpa", keep_tags=True).read_bytes()


@pytest.mark.parametrize(
    ("text", "byte"), [(b"a\0 b", "0x00"), (b"a \x1b[0m", "0x1B"), ("a b".encode("utf-16-le"), "0x00")]
)
def test_a_control_character_is_named(text, byte):
    Path("t.txt").write_bytes(b"u1 fine\nu2 " + text)
    Path("m.csv").write_bytes(b"wav_filename,transcript\na.wav," + text)
    for command in (("lm", "build", "t.txt", "--out", "o.arpa"), ("score", "t.txt", "t.txt"), ("check", "m.csv")):
        assert f":2: byte {byte}" in cli(*command, status=1).stderr

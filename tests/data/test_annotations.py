"""ELAN files, TextGrids and subtitles, in and out, against pympi and praatio."""

import json
import shutil
from pathlib import Path

import numpy as np
import pympi
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid
from support import cli

import kasr
from kasr.data import read_audio, read_source
from kasr.data.annotations.elan import Elan
from kasr.data.annotations.textgrid import TextGrid
from kasr.data.annotations.tiers import Segment, Tier
from kasr.recipe import load_recipe
from kasr.testing.synthetic import RATE, speak

ANN, BOB = [(1, 2, "abc"), (5, 6, "cab")], [(3, 4, "cba")]


def record(path="talk.wav", channels=1):
    audio = np.zeros((7 * RATE, 2), np.float32)
    for channel, segments in enumerate((ANN, BOB)):
        for start, _, text in segments:
            clip = speak(text, start)
            audio[start * RATE : start * RATE + len(clip), channel] = clip
    Path(path).parent.mkdir(exist_ok=True)
    soundfile.write(path, audio if channels == 2 else audio.sum(1), RATE)


def eaf(path="talk.eaf", link="file:///Users/someone/old.wav", **tiers):
    """Each tier is its segments and its participant."""
    file = pympi.Eaf()
    file.remove_tier("default")
    file.add_linked_file(link, mimetype="audio/x-wav")
    for name, (segments, speaker) in tiers.items():
        file.add_tier(name, part=speaker)
        for start, end, text in segments:
            file.add_annotation(name, round(1000 * start), round(1000 * end), text)
    file.to_file(path)
    return file


def grid(path="talk.TextGrid", form="long_textgrid", **tiers):
    file = textgrid.Textgrid(0, 7)
    for name, segments in tiers.items():
        file.addTier(textgrid.IntervalTier(name, segments, 0, 7))
    file.addTier(textgrid.PointTier("clicks", [(0.5, 'a "click"')], 0, 7))
    file.save(path, form, includeBlankSpaces=True)


def rows(source, *tiers):
    dataset = read_source(source, "train", tiers=tiers)
    assert not dataset.problems
    return sorted(
        (each.audio.offset, each.audio.offset + each.audio.duration, each.text, each.speaker)
        for each in dataset.records
    )


BOTH = sorted([(*each, "ann") for each in ANN] + [(*each, "bob") for each in BOB])


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_textgrids_tiers_are_its_speakers(form, encoding):
    record()
    grid(form=form, ann=ANN, bob=BOB, noise=[(0, 1, "door")])
    Path("talk.TextGrid").write_text(Path("talk.TextGrid").read_text(), encoding, newline="\r\n")
    assert rows("talk.TextGrid") == rows(".") == BOTH


def test_dependent_tiers_take_their_parents_times_and_speakers():
    record()
    file = eaf(ref=([(start, end, f"talk.{start}") for start, end, _ in ANN], "ann"))
    file.add_linguistic_type("association", "Symbolic_Association", False)
    for name in ("tx", "ft"):
        file.add_tier(name, "association", "ref")
    for start, _, text in ANN:
        file.add_ref_annotation("tx", "ref", 1000 * start + 1, text)
        file.add_ref_annotation("ft", "ref", 1000 * start + 1, "a translation")
    file.to_file("talk.eaf")
    assert rows("talk.eaf") == [(*each, "ann") for each in ANN]
    assert {row[2] for row in rows("talk.eaf", "f?")} == {"a translation"}


def test_annotations_without_times_of_their_own_are_joined():
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}" {time}/>' for n, time in enumerate(['TIME_VALUE="5"', "", 'TIME_VALUE="9"'])
    )
    aligned = '<ALIGNABLE_ANNOTATION ANNOTATION_ID="{}" TIME_SLOT_REF1="t{}" TIME_SLOT_REF2="t{}">'
    value = "<ANNOTATION>{}<ANNOTATION_VALUE>{}</ANNOTATION_VALUE></{}_ANNOTATION></ANNOTATION>"
    words = "".join(value.format(aligned.format(word, n, n + 1), word, "ALIGNABLE") for n, word in enumerate("xy"))
    parts = "".join(
        value.format(f'<REF_ANNOTATION ANNOTATION_ID="{part}" ANNOTATION_REF="{part[0]}">', part, "REF")
        for part in ("x1", "x2", "y1")
    )
    tiers = f'<TIER TIER_ID="w">{words}</TIER><TIER TIER_ID="p" PARENT_REF="w">{parts}</TIER>'
    found = Elan.parse(
        f"<ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>{tiers}</ANNOTATION_DOCUMENT>".encode(), ""
    )
    assert [each.segments for each in found.tiers()] == [[(0.005, 0.009, "x y")], [(0.005, 0.009, "x1 x2 y1")]]


def test_several_plausible_tiers_are_listed_and_one_can_be_named(trained):
    record()
    eaf(ipa=(ANN, "ann"), spelling=([(1, 2, "bac"), (5, 6, "bca")], "ann"), other=(BOB, "bob"))
    message = cli("init", "talk.eaf", status=2).stderr
    assert "--tier" in message and "ipa: abc" in message and "spelling: bac" in message and "other: cba" in message
    assert "These do: ipa, spelling" in cli("check", "talk.eaf", "--tier", "nope", status=2).stderr
    cli("init", "talk.eaf", "--tier", "ipa", "--tier", "oth*")
    assert len(kasr.build("talk.yaml").model.loader.examples) == 2 and load_recipe("talk.yaml").data.tier == (
        "ipa",
        "oth*",
    )
    assert kasr.evaluate(trained, "talk.eaf", tier="ipa").utterances == 2


def test_an_aligners_words_become_utterances_and_its_phones_are_ignored():
    record()
    words = [(1, 1.3, "a"), (1.3, 1.6, "b"), (1.65, 2, "c"), (5, 5.4, "b"), (5.4, 6, "a")]
    grid(words=words, phones=[(start, end, text.upper()) for start, end, text in words])
    assert rows("talk.TextGrid") == [(1, 2, "a b c", None), (5, 6, "b a", None)]


def test_each_speaker_gets_their_own_channel_even_where_they_overlap():
    record(channels=2)
    grid(ann=[(1, 3.4, "abc"), ANN[1]], bob=BOB)
    records = read_source("talk.TextGrid", "train").records
    assert [each.audio.channel for each in records] == [0, 0, 1]
    assert not read_audio(records[0].audio, RATE)[2 * RATE :].any()


def test_media_are_found_by_their_link_then_by_name():
    eaf(link="file:///C:/Old/take%201.wav", tx=(ANN, None))
    assert (
        "Put it in the same folder, as take 1.wav or talk.wav" in read_source("talk.eaf", "train").problems[0].message
    )
    for name in ("talk.flac", "take 1.wav"):
        record(name)
        assert read_source("talk.eaf", "train").records[0].audio.name == name
    Path("talk.eaf").write_text(Path("talk.eaf").read_text().replace("MIME_TYPE", 'TIME_ORIGIN="250" MIME_TYPE'))
    assert rows("talk.eaf")[0][:2] == (1.25, 2.25)


def test_a_folder_takes_one_file_for_each_recording_and_leaves_untranscribed_ones_out():
    for name in ("talk", "film", "clip", "new"):
        record(f"data/{name}.wav")
    eaf("data/talk.eaf", tx=(ANN, None))
    grid("data/talk.TextGrid", tx=BOB)
    shutil.copy("data/talk.eaf", "data/talk.copy.eaf")
    Path("data/film.en.vtt").write_text("WEBVTT\n\n00:03.000 --> 00:04.000\n<i>c &amp; b</i>\na\n")
    Path("data/clip.txt").write_text("all of it")
    dataset = read_source("data", "train")
    assert (sorted(each.text for each in dataset.records), dataset.problems) == (
        ["abc", "all of it", "c & b a", "cab"],
        [],
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("talk.eaf", "<ANNOTATION_DOCUMENT>", "not valid XML"),
        ("talk.eaf", "<html/>", "not an ELAN file"),
        ("talk.eaf", '<!DOCTYPE a [<!ENTITY b "c">]><ANNOTATION_DOCUMENT/>', "defines XML entities"),
        ("talk.TextGrid", 'File type = "ooTextFile"\n"TextGrid" 0 7 <exists> 1 "IntervalTier"', "ends too soon"),
        ("talk.TextGrid", "ooBinaryFile\x08TextGrid", "binary TextGrid"),
        ("talk.srt", "hello", "no subtitles"),
    ],
)
def test_a_broken_file_names_the_cause(name, content, message):
    record()
    Path(name).write_text(content)
    assert message in read_source(name, "train").problems[0].message


def test_transcribe_fills_the_segments_of_a_copy_and_leaves_the_users_tiers(trained):
    record("in/talk.wav")
    original = eaf("in/talk.eaf", A=([(1, 2, '<a> & "b"'), (5, 6, "")], "ann"), B=([(3, 4, "")], "bob"))
    before = Path("in/talk.eaf").read_bytes()
    cli("transcribe", trained.folder, "in/talk.eaf", "--out", "out")
    copy = pympi.Eaf("out/talk.eaf")
    assert Path("in/talk.eaf").read_bytes() == before
    assert all(copy.get_annotation_data_for_tier(name) == original.get_annotation_data_for_tier(name) for name in "AB")
    assert copy.get_annotation_data_for_tier("kasr: run@A") == [(1000, 2000, "abc"), (5000, 6000, "cab")]
    ((start, end, word, *_),) = copy.get_annotation_data_for_tier("kasr words: run@B")
    assert 3000 <= start < end <= 4000 and word == "cba"
    assert [each.draft for each in read_source("out/talk.eaf", "train").records] == [None]
    drafts = read_source("out/talk.eaf", "train", tiers=["kasr: *"]).records
    assert [(each.speaker, each.draft.model) for each in drafts] == [("ann", "run")] * 2 + [("bob", "run")]
    assert "exists" in cli("transcribe", trained.folder, "in/talk.eaf", "--out", "in", status=2).stderr


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_a_textgrids_copy_has_equal_tiers(trained, form):
    record()
    grid(form=form, ann=[(1, 2, 'say "x" ! 5'), (5, 6, "?")])
    Path("copy.TextGrid").write_text(cli("transcribe", trained.folder, "talk.TextGrid").stdout)
    before, after = (textgrid.openTextgrid(name, False) for name in ("talk.TextGrid", "copy.TextGrid"))
    assert after.tiers[:2] == before.tiers and [*map(tuple, after.getTier("kasr: run").entries)] == ANN
    assert [each.label for each in after.getTier("kasr words: run").entries] == ["abc", "cab"]


@given(
    st.text(st.sampled_from("ab <>&\"'!=[]\\é1\U0001d11e"), min_size=1)
    .map(lambda text: " ".join(text.split()))
    .filter(bool)
)
def test_special_characters_stay_text(text):
    tier = Tier(f"kasr: {text}", [Segment(1.0, 2.0, text)], words=[[Segment(1.0, 1.5, text)]])
    for document, suffix in ((Elan.new(), "eaf"), (TextGrid.new(3.0), "TextGrid")):
        document.add(tier)
        Path(f"new.{suffix}").write_text(written := document.text(), "utf-8")
        again = type(document).parse(written.encode() if suffix == "eaf" else written, "")
        assert (again.tiers()[0].name, again.tiers()[0].segments) == (tier.name, tier.segments)
    assert pympi.Eaf("new.eaf").get_annotation_data_for_tier(tier.name) == [(1000, 2000, text)]
    assert textgrid.openTextgrid("new.TextGrid", False).tiers[0].entries[0].label == text


def test_a_manifests_segments_keep_their_times(trained):
    record("in/talk.wav")
    lines = [{"audio_filepath": "in/talk.wav", "offset": start, "duration": 1, "text": text} for start, _, text in ANN]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, lines)))
    found = [*map(json.loads, cli("transcribe", trained.folder, "rows.jsonl", "--format", "json").stdout.splitlines())]
    assert [(each["start"], each["end"], each["text"]) for each in found] == ANN and found[1]["words"][0]["start"] >= 5
    cli("evaluate", trained.folder, "rows.jsonl", "--out", "errors.json")
    assert sorted((each["start"], each["end"]) for each in json.loads(Path("errors.json").read_text())) == [
        (1, 2),
        (5, 6),
    ]
    cli("transcribe", trained.folder, "rows.jsonl", "--format", "eaf", "--out", "out")
    assert [row[:3] for row in rows("out")] == ANN
    assert cli("transcribe", trained.folder, "in").stdout.startswith("in/talk.wav\t")


def test_the_real_files_are_read_as_their_own_tools_read_them(real_data):
    for path in sorted(real_data("annotations").rglob("*")):
        if path.suffix == ".eaf":
            file = pympi.Eaf(path)
            found = [
                (start / 1000, end / 1000, text)
                for name in file.tiers
                for start, end, text in file.get_annotation_data_for_tier(name)
            ]
        elif path.suffix.lower() == ".textgrid":
            grid = textgrid.openTextgrid(path, False)
            found = [tuple(each) for tier in grid.tiers if tier.name != "phones" for each in tier.entries]
            if "words" in grid.tierNames:  # Aligned words are joined into utterances.
                joined = [[each for each in found if start <= each[0] + 1e-5 < end] for start, end, *_ in rows(path)]
                assert [each for words in joined for each in words] == found and len(joined) < len(found) / 4
                found = [(words[0][0], words[-1][1], " ".join(each[2] for each in words)) for words in joined]
        elif path.suffix in (".srt", ".vtt"):
            found = [row[:3] for row in rows(path.with_suffix(".eaf"))]
        else:
            continue
        for ours, theirs in zip(rows(path), sorted(found), strict=True):
            assert ours[:3] == (
                pytest.approx(theirs[0], abs=1e-5),
                pytest.approx(theirs[1], abs=1e-5),
                " ".join(theirs[2].split()),
            )

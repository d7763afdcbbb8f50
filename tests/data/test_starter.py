"""What `kasr init` writes passes `kasr check`, and trains."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from sign_support import write_rows
from support import FROZEN, ROOT, cli

import kasr
from kasr.data.audio import read_audio
from kasr.data.loader import Loader
from kasr.data.preparation import prepare
from kasr.data.starter.transcripts import about_alphabet, is_english
from kasr.recipe import load_recipe
from kasr.tasks import task_of

RNG = np.random.default_rng(0)


def rows_of(folder, texts, seconds=1.0, **fields):
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows = []
    for text in texts:
        name = f"{RNG.integers(2**60)}.wav"
        soundfile.write(Path(folder, name), RNG.normal(0, 0.1, round(8000 * seconds)), 8000)
        rows.append({"audio_filepath": name, "text": text, **fields})
    return rows


def started(source):
    cli("init", source, "--out", "r.yaml")
    cli("check", "r.yaml")
    recipe = load_recipe("r.yaml")
    return recipe, task_of(recipe.task).prepare(recipe)


@pytest.mark.parametrize("source", ["my", "my/train.jsonl", "my:train"])
def test_the_datas_own_splits_are_used(source):
    for name, count in (("train", 6), ("valid", 2), ("test", 3)):
        write_rows(Path(f"my/{name}.jsonl"), rows_of("my", ["a b"] * count))
    _, data = started(source)
    assert [len(data.examples), len(data.dev[0].records), len(data.test[0].records)] == [6, 2, 3]


def test_a_corpus_brings_its_splits_and_its_frame_rate():
    Path("b").mkdir()
    frames = [f"{video},{frame},{video},{frame},3,4,5,6" for video in range(12) for frame in range(9)]
    header = "video,frame,left-x,left-y,right-x,right-y,nose-x,nose-y"
    Path("b/hands_condensed.csv").write_text("\n".join([header, *frames]))
    for name, videos in (("train", range(9)), ("test", range(9, 12))):
        words = [f"{video},ann,{word}" for video in videos for word in ("JOHN,0,4", "GO,4,8")]
        Path(f"b/{name}_words.csv").write_text("\n".join(["video,speaker,word,startframe,endframe", *words]))
    recipe, data = started("b")
    assert [len(data.examples), len(data.dev[0].records), len(data.test[0].records)] == [8, 1, 3]
    assert recipe.features.frame_rate == 30


def test_rare_characters_and_one_fast_row_do_not_fail_the_check():
    texts = ["".join(map(chr, RNG.integers(0x4E00, 0x5200, 6))) + "です。" for _ in range(100)]
    write_rows(Path("ja.jsonl"), rows_of(".", [*texts, "あい" * 12]))
    recipe, data = started("ja.jsonl")
    assert (recipe.text.name, len(data.examples) + len(data.dev[0].records)) == ("char", 101)


def test_long_recordings_are_refused_by_init_check_and_train_alike():
    write_rows(Path("long.jsonl"), rows_of(".", ["a b c " * 50] * 2, 400))
    assert "kasr label" in cli("init", "long.jsonl", status=1).stderr
    assert "offset and duration" in cli("check", "long.jsonl", status=1).stdout
    write_rows(Path("m.jsonl"), rows_of(".", ["a"] * 4))
    Path("r.yaml").write_text("data: {train: m.jsonl, max_seconds: 0.5}\nmodel: conformer\n")
    assert "No training utterance is left" in cli("check", "r.yaml", status=1).stdout
    assert "No training utterance is left" in cli("train", "r.yaml", status=1).stderr


def test_the_language_and_likely_letters_come_from_the_data():
    write_rows(Path("tr.jsonl"), rows_of(".", ["IŞIK 'ava", "İzmir, 'ava"] * 2, locale="tr"))
    assert """keep: "'\"""" in cli("init", "tr.jsonl").stderr
    assert "▁ışık" in prepare(load_recipe("tr.yaml")).tokenizer.tokens
    write_rows(Path("en.jsonl"), rows_of(".", ["She said 'no', didn't she?"] * 4))
    assert "keep:" not in cli("init", "en.jsonl").stderr


@pytest.mark.parametrize("name", ["demo", "r.yaml"])
def test_the_recipes_train_on_quiet_speech_and_on_sounds_with_no_text(name, tones):
    cli("init", tones, "--out", "r.yaml")
    recipe = load_recipe(name, {"data.train": tones, "data.dev": tones, "data.test": []})
    loader = Loader(recipe, prepare(recipe).examples, lambda audio: read_audio(audio, 16000), "samples")
    clips = [loader.augment(index, epoch, 0) for index in range(8) for epoch in range(25)]
    levels = [20 * np.log10(np.abs(each.clip).max()) for each in clips]
    assert min(levels) < -38 and max(levels) > -3
    assert 4 <= sum(not each.labels for each in clips) <= 30


ENGLISH = ["she sells the shells", "what would you have", "they were not there", "go left at the light"]
OTHER = ["wa mísi ábhi", "ibéá lá máa", "ngá okándá", "dí ídí twέbhέlέ"]


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)


@pytest.mark.parametrize(
    ("texts", "fields", "flags", "gpu", "hours", "start"),
    [
        (OTHER, {}, [], False, 1, "openai/whisper-tiny"),
        (ENGLISH, {}, [], False, 1, "facebook/wav2vec2-base-960h"),
        (OTHER, {"locale": "en-GB"}, [], False, 1, "facebook/wav2vec2-base-960h"),
        (ENGLISH, {"locale": "tpi"}, [], False, 1, "openai/whisper-tiny"),
        (ENGLISH * 2, {}, [], False, 1, "openai/whisper-tiny"),  # a closed vocabulary
        (ENGLISH, {}, ["--streaming"], False, 1, "openai/whisper-tiny"),
        (ENGLISH, {}, [], False, 50, "openai/whisper-tiny"),
        (OTHER, {}, [], True, 1, "openai/whisper-base"),
        (OTHER, {}, [], True, 20, "openai/whisper-small"),
    ],
)
def test_the_start_suits_the_language_hours_and_machine(offline, monkeypatch, texts, fields, flags, gpu, hours, start):
    write_rows(Path("m.jsonl"), rows_of(".", texts, 3, **fields))
    monkeypatch.setattr("kasr.data.records.Dataset.hours", hours)
    monkeypatch.setattr("kasr.data.starter.transcripts.SUBWORDS_FROM_HOURS", 99)
    if gpu:
        Path("nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Big Card (UUID: 1)'")
        Path("nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(Path.cwd()))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    result = cli("init", "m.jsonl", "--pretrained", "--out", "r.yaml", *flags)
    recipe = load_recipe("r.yaml")
    assert recipe.init.source == f"hf:{start}" and f"Start: hf:{start}" in result.stdout and not result.stderr
    assert bool(recipe.model.chunk_inputs(None)) == bool(flags) and recipe.export[0].int8
    assert re.search(rf"Training: about [\d.,]+ \w+ .* {'Big Card' if gpu else 'CPU'}", result.stdout)


def test_only_an_open_vocabulary_is_advised_to_fine_tune(offline, tones):
    write_rows(Path("m.jsonl"), rows_of(".", OTHER, 3))
    printed = cli("init", "m.jsonl", "--streaming").stdout
    assert "start from hf:openai/whisper-tiny" in printed and "kasr init m.jsonl --pretrained --streaming" in printed
    recipe = load_recipe("m-streaming.yaml")
    assert recipe.init is None and 400 < 10 * recipe.model.chunk_inputs(None) <= 540
    assert "pretrained" not in cli("init", "demo:dev").stdout


@pytest.mark.parametrize("flags", [[], ["--streaming"]])
def test_a_named_encoder_gives_a_recipe_that_trains(tones, flags):
    cli("init", tones, "--from", ROOT / "tests/whisper_reference/random", "--out", "recipes/r.yaml", *flags)
    model = kasr.load(kasr.train("recipes/r.yaml", {"train.max_steps": 2, "export": []}).folder)
    assert (model.bundle.model["width"], model.bundle.features["bands"]) == (16, 24)
    assert (model.runner.inputs("stream") is not None) == bool(flags)


@pytest.mark.parametrize("name", ["format-1/conformer", "format-1/gru_ctc", "format-1/wav2vec2", "format-2/whisper"])
def test_a_named_model_keeps_its_layout_and_all_its_weights(tones, name, capsys):
    printed = cli("init", tones, "--from", FROZEN / name / "model", "--out", "r.yaml").stdout
    assert "Export: about" in printed
    assert kasr.evaluate(kasr.build("r.yaml").model.inference_model, tones).wer == 0
    assert "reset" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("conformer/model", ["--streaming"], "cannot stream"),
        ("conformer/export", [], "is an export"),
        ("sltunet/model", [], "this data is speech"),
        ("nothing", [], "no such folder"),
    ],
)
def test_a_start_that_cannot_work_is_refused_and_nothing_is_written(tones, name, flags, message):
    assert message in cli("init", tones, "--from", FROZEN / "format-1" / name, *flags, status=2).stderr
    assert not list(Path().glob("*.yaml"))


@pytest.mark.parametrize("section", [{"name": "whisper", "blocks": 1}, {"name": "conformer", "blocks": 2}])
def test_the_estimate_of_the_size_counts_the_real_weights(section):
    network = kasr.create_model(classes=2, **section).network
    estimate = sum(count for count, _ in network.model_options.costs(80).values())
    assert estimate == pytest.approx(network.model.count_params(), rel=0.02)


def test_the_alphabet_shows_marks_and_rare_characters():
    assert about_alphabet(["ɛ́ɛ́ ɛ́ɛ́ɛ́", "7\u200d"]) == (
        "Alphabet, 4 characters: 7 ɛ ◌́ U+200D\n  Rare, so check them for typing errors: 7 (1), U+200D (1)"
    )


def test_english_is_told_from_related_languages():
    assert is_english(["turn the kitchen light off", "she sells sea shells"])
    assert is_english(["p i t t s b u r g h", "one five two one three"])
    assert not is_english(["was ist in dem haus", "we hebben het of dat", "no me gusta", "on a vu but"])
    assert not is_english([""])

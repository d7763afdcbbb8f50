"""Voice commands from end to end: synthesis, training under a grammar, scores, exports and listening."""

import itertools
import json
import random
import shutil
import sys
import tracemalloc
import types
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import FROZEN, ROOT, cli, python, spoken_digits

import kasr
from kasr.callbacks.calibration import SYNTHETIC_SLACK, choose_threshold
from kasr.contracts import Normalization
from kasr.data import read_audio, read_source, synthesis
from kasr.data.synthesis.sentences import Sentences
from kasr.decoding import Transcript
from kasr.inference import listening
from kasr.inference.voice_activity import CHUNK_SECONDS, VoiceActivity
from kasr.recipe import load_recipe
from kasr.testing.synthetic import RATE, TEXTS, speak
from kasr.text.grammar import read_grammar

HOME = ROOT / "examples/home.yaml"
TONES = """language: en
intents:
  Rise:
    data:
      - sentences: ["ab{last}"]
  Fall:
    data:
      - sentences: [cba]
lists:
  last:
    values: [{in: c, out: 3}]
"""
needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")


@pytest.fixture
def grammar():
    Path("tones.yaml").write_text(TONES)
    return Path("tones.yaml").resolve()


def write_rows(*rows, name="rows.jsonl"):
    for index, (said, _) in enumerate(rows):
        soundfile.write(f"{index}.wav", speak(said, 100 + index), RATE)
    Path(name).write_text(
        "\n".join(json.dumps({"audio_filepath": f"{i}.wav"} | row) for i, (_, row) in enumerate(rows))
    )
    return name


def test_transcribe_gives_the_intent_or_nothing(trained, grammar):
    write_rows(("abc", {}), ("b", {}))
    lines = cli("transcribe", trained.folder, "0.wav", "1.wav", "--grammar", grammar, "--format", "json").stdout
    first, second = map(json.loads, lines.splitlines())
    assert (first["text"], first["intent"], first["slots"]) == ("abc", "Rise", {"last": 3})
    assert (second["text"], second["intent"], second["slots"]) == ("", None, {})
    assert "intent" not in cli("transcribe", trained.folder, "0.wav", "--format", "json").stdout


def test_rows_with_intents_need_no_text(trained, grammar):
    rows = write_rows(
        ("abc", {"intent": "Rise", "slots": {"last": 3.0}}),
        ("abc", {"intent": "Rise", "slots": {"last": 4}}),
        ("cba", {"intent": "Fall"}),
        ("b", {"intent": "Fall"}),
        *[("b", {"intent": None, "synthetic": True})] * 3,
        ("cba", {"intent": None}),
    )
    scores = json.loads(cli("evaluate", trained.folder, rows, "--grammar", grammar, "--json", "--out", "o.json").stdout)
    assert (scores["command_accuracy"], scores["false_accepts"], scores["wer"]) == (0.5, 0.25, None)
    assert Counter(row["intent"] for row in json.loads(Path("o.json").read_text())) == {"Rise": 2, "Fall": 2, None: 4}
    printed = cli("evaluate", trained.folder, rows, "--grammar", grammar).stdout
    assert "50.0% of 4 commands understood, and 25.0% of 4" in printed and "3 of these are synthetic" in printed
    assert "only a grammar can be scored" in cli("evaluate", trained.folder, rows, status=2).stderr


def test_a_table_gives_slots_as_json():
    Path("rows.csv").write_text('wav_filename,intent,slots\na.wav,Rise,"{""last"": 3}"\nb.wav,,\nc.wav,Rise,3\n')
    dataset = read_source("rows.csv", "test")
    assert [each.meaning for each in dataset.records] == [("Rise", {"last": 3}), (None, {})]
    assert "slots as a JSON object" in dataset.problems[0].message


def test_a_grammar_replaces_a_language_model_and_needs_ctc(trained, tones, grammar):
    model = kasr.load(trained, lm=kasr.build_lm(tones, "lm.arpa"))
    assert model.with_decoding(grammar=grammar).transcribe(speak("cba"), RATE).intent == "Fall"
    with pytest.raises(kasr.KasrError, match="a grammar takes the place of"):
        kasr.load(trained, grammar=grammar, hotwords=["abc"])
    with pytest.raises(kasr.KasrError, match="only a CTC model"):
        kasr.load(FROZEN / "format-2/transducer/model", grammar=grammar)


@pytest.mark.slow
def test_a_run_calibrates_its_grammar_and_its_export_carries_and_verifies_it(trained, grammar):
    intents = {"abc": "Rise", "cba": "Fall"}
    said = [*intents] * 10 + [text for text in TEXTS if text not in intents] * 4
    rows = write_rows(*((text, {"text": text, "intent": intents.get(text)}) for text in said))
    overrides = {"decode.grammar": str(grammar), "data.dev": rows, "data.test": rows}
    run = kasr.train(trained.folder.parent / "tiny.yaml", overrides, out="run")
    grammar.unlink()
    export = kasr.load(run.folder / "exports/tflite")
    assert export.bundle.decode["min_confidence"] == kasr.load(run).decoder.options.min_confidence > 0
    check = export.bundle.export["verification"]
    assert (
        check["command_accuracy"] == check["keras_commands"]["command_accuracy"] == run.scores["command_accuracy"] == 1
    )
    assert check["false_accepts"] < 0.1 and "commands understood" in (export.folder / "README.md").read_text()
    assert export.transcribe(speak("cba"), RATE).intent == "Fall"
    assert export.with_decoding(grammar=None).transcribe(speak("bac"), RATE).text == "bac"


def test_the_threshold_keeps_out_other_speech_and_leaves_room_for_commands():
    rng = np.random.default_rng(0)
    assert 0.28 <= choose_threshold(rng.uniform(0.9, 1, 200), rng.uniform(0, 0.3, 200)) <= 0.31
    one_stray = np.r_[rng.uniform(0, 0.15, 39), 0.6]
    assert choose_threshold(np.full(80, 0.9), one_stray, SYNTHETIC_SLACK) <= 0.15


def test_sentences_cover_every_value_and_the_others_are_no_commands():
    graph = read_grammar(HOME, Normalization())
    sentences = Sentences(graph, Normalization(), random.Random(0))
    commands = list(itertools.islice(sentences.commands(), 70))
    assert {word for each in commands for word in each.words} == {*graph.words}
    assert {each.meaning.slots.get("minutes") for each in commands} == {None, *range(1, 31)}
    others = list(itertools.islice(sentences.others(), 200))
    assert not any(graph.meaning(" ".join(each.words)).intent for each in others)
    assert 0.5 < np.mean([word not in graph.words for each in others for word in each.words]) < 0.9


@pytest.fixture
def brief(monkeypatch):
    for name, value in {"MOST_COMMANDS": 14, "COVERAGE": 1, "piper_voices": lambda *_: []}.items():
        monkeypatch.setattr(synthesis, name, value)


@needs_espeak
@pytest.mark.parametrize("phrases", ["lights on\nlights off", "language: de\nLicht an\n-v Tür zu"])
def test_init_speaks_a_grammar_once_with_unseen_dev_voices(brief, phrases):
    Path("home.txt").write_text(phrases, "utf-8")
    assert "Speaking 26 of 26" in cli("init", "home.txt").stderr
    recipe, clips = load_recipe("home-model.yaml"), sorted(Path("home-speech/clips").iterdir())
    assert (recipe.decode.grammar.name, recipe.model.name, recipe.export[0].int8) == ("home.txt", "whisper", True)
    train, dev = (read_source(source, "train").records for (source,) in (recipe.data.train, recipe.data.dev))
    assert not {each.speaker for each in train} & {each.speaker for each in dev}
    assert all(
        each.synthetic and each.meaning and len(read_audio(each.audio, RATE)) > RATE // 5 for each in train + dev
    )
    content = clips[0].read_bytes()
    clips[0].unlink()
    assert "Speaking 1 of 26" in cli("init", "home.txt", "--out", "again.yaml").stderr
    assert clips[0].read_bytes() == content and load_recipe("again.yaml").data == recipe.data


def test_a_missing_synthesiser_names_its_install_command(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "apt install espeak-ng" in cli("init", HOME, status=1).stderr


@needs_espeak
def test_a_language_that_espeak_lacks_is_named():
    Path("home.txt").write_text("language: mdw\nhello")
    assert "espeak-ng does not speak mdw" in cli("init", "home.txt", status=2).stderr


class Echo:
    """A model whose transcript is the length of what it heard."""

    sample_rate, runner = 8000, types.SimpleNamespace(inputs=lambda name: None)

    def __init__(self, unfinished_below=0.0):
        self.count, self.least = 0, unfinished_below

    def session(self, streaming):
        return self

    def feed(self, samples):
        self.count += len(samples)

    def reset(self):
        self.count = 0

    def finish(self):
        seconds = self.count / self.sample_rate
        return Transcript("", confidence=0.0, unfinished=True) if seconds < self.least else Transcript(f"{seconds}")


@pytest.mark.parametrize(("rate", "size"), [(16000, 800), (44100, 1013)])
def test_each_utterance_is_given_soon_after_it_ends(rate, size):
    (audio, spans), heard = spoken_digits(rate), []

    def blocks():
        for start in range(0, len(audio), size):
            heard.append((start + size) / rate)
            yield audio[start : start + size]

    found = [(each, heard[-1]) for each in listening.listen(Echo(), blocks(), rate)]
    for (utterance, when), (start, end) in zip(found, spans, strict=True):
        assert start - 0.1 < utterance.start < start + 0.5 and end - 0.7 < utterance.end <= when <= end + 0.8


def scripted(monkeypatch, *parts):
    """Seconds of silence and of speech, in turn."""
    chunks = (float(index % 2) for index, seconds in enumerate(parts) for _ in range(round(seconds / CHUNK_SECONDS)))
    monkeypatch.setattr(VoiceActivity, "feed", lambda *_: ((np.zeros(256, np.float32), p) for p in chunks))


def test_the_start_of_a_command_waits_for_its_end(monkeypatch):
    scripted(monkeypatch, 1, 1, 1.5, 1, 1, 1, 3, 0.03, 1)
    found = list(listening.listen(Echo(unfinished_below=3), (), 8000))
    assert [(round(each.start), round(each.end, 1), bool(each.text)) for each in found] == [
        (1, 4.5, True),
        (5, 6.5, False),
    ]


def test_endless_speech_is_cut_and_memory_stays_flat(monkeypatch):
    scripted(monkeypatch, 600, 600)
    tracemalloc.start()
    lengths = [float(each.text) for each in listening.listen(Echo(), (), 8000)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(lengths) < 20 and sum(lengths) == pytest.approx(600, abs=1) and peak < 4e6


def test_the_detector_loses_no_sample_and_hears_no_speech_in_noise():
    noise = np.random.default_rng(0).normal(0, 0.1, 33_333).astype(np.float32)
    activity = VoiceActivity(22050, 22050)
    found = [each for index, block in enumerate(np.array_split(noise, 7)) for each in activity.feed(block, index == 6)]
    chunks, probabilities = zip(*found, strict=True)
    assert np.array_equal(np.concatenate(chunks), noise) and max(probabilities) < 0.5


def test_listen_reads_a_file_and_standard_input(trained, grammar):
    audio, spans = spoken_digits(16000)
    soundfile.write("digits.wav", audio, 16000)
    Path("digits.raw").write_bytes(soundfile.read("digits.wav", dtype="int16")[0].tobytes())
    arguments = ["--grammar", grammar, "--format", "json"]
    with Path("digits.raw").open("rb") as pipe:
        piped = python("-m", "kasr", "listen", trained.folder / "exports/tflite", "-", *arguments, stdin=pipe).stdout
    read = cli("listen", trained.folder / "exports/tflite", "digits.wav", *arguments).stdout
    assert read.replace("digits.wav", "-") == piped and len(read.splitlines()) == len(spans)
    assert {"start", "end", "text", "intent", "slots"} <= json.loads(read.splitlines()[0]).keys()


def test_listen_hears_a_microphone_until_it_stops_and_explains_its_absence(trained, grammar, monkeypatch):
    class Stream:
        def __init__(self, rate, size, index, channels, callback):
            for block in np.array_split(spoken_digits(rate)[0], 200):
                callback(block[:, None])

        __enter__ = __exit__ = lambda *_: None

    def query(device, kind):
        if device:
            raise ValueError(f"No input device matching {device!r}")
        return {"name": "Mock", "index": 0, "default_samplerate": 48000.0}

    fake = types.SimpleNamespace(query_devices=query, InputStream=Stream, PortAudioError=OSError)
    monkeypatch.setitem(sys.modules, "sounddevice", fake)
    monkeypatch.setattr("kasr.cli.listen.STALL_SECONDS", 0.01)
    result = cli("listen", trained.folder / "exports/tflite", "--grammar", grammar, status=1)
    assert len(result.stdout.splitlines()) == 2 and "The microphone has stopped" in result.stderr
    assert "no microphone" in cli("listen", trained.folder / "exports/tflite", "--device", "usb", status=1).stderr

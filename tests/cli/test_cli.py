import json
import re
import shutil

import numpy as np
import pytest
import soundfile
import soxr
from support import cli, python

import kasr
from kasr.errors import UsageError
from kasr.recipe import load_recipe
from kasr.testing import write_tones
from kasr.testing.synthetic import speak


@pytest.fixture
def export(trained):
    return trained.folder / "exports/tflite"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--help"], 0),
        (["train", "demo", "model.widht=3"], 2),
        (["check", "demo"], 0),
        (["plugins"], 0),
        (["export", "--tflite"], 2),
    ],
)
def test_light_commands_never_import_tensorflow(arguments, status):
    imports = python("-X", "importtime", "-m", "kasr", *arguments, status=status).stderr
    assert re.search(r"\| +click$", imports, re.MULTILINE)
    assert not re.search(r"\| +(tensorflow|keras)$|Traceback", imports, re.MULTILINE)


def test_transcribe_prints_one_line_a_file_and_no_noise(trained, export, tones):
    for model in (trained.folder, export):
        result = python("-m", "kasr", "transcribe", model, tones.with_name("3.wav"), tones.with_name("0.wav"))
        assert (result.stdout, result.stderr) == ("cab\nab\n", "")


def test_transcribe_goes_on_past_a_bad_file(export, tones):
    result = cli("transcribe", export, "gone.wav", tones.with_name("0.wav"), status=1)
    assert result.stdout == "\nab\n"
    assert "gone.wav: no such audio file" in result.stderr


def test_transcribe_as_json(export, tones):
    result = json.loads(cli("transcribe", export, tones.with_name("0.wav"), "--format", "json").stdout)
    (word,) = result["words"]
    assert (result["file"], result["text"], word["word"]) == (str(tones.with_name("0.wav")), "ab", "ab")
    assert 0 <= word["start"] < word["end"] <= 0.65
    assert 0.2 < word["confidence"] <= 1


def test_the_library_takes_paths_arrays_and_lists(export, tones):
    model, samples = kasr.load(export), speak("cab", 3)
    stereo = np.stack([soxr.resample(samples, 16000, 44100)] * 2, 1)
    assert model.transcribe((samples * 32767).astype(np.int16), 16000).text == "cab"
    clips = [tones.with_name("0.wav"), (stereo, 44100), (np.zeros(0), 8000)]
    assert [each.text for each in model.transcribe(clips)] == ["ab", "cab", ""]
    with pytest.raises(UsageError, match="needs its sample rate"):
        model.transcribe(samples)


def test_evaluate(trained, export, tmp_path, tones):
    assert json.loads(cli("evaluate", trained.folder, "--json").stdout) == trained.scores
    manifest = write_tones(tmp_path, ["ab", "ca"])
    manifest.write_text("wav_filename,transcript,speaker\n0.wav,Ab zz!,ann\n1.wav,ca,bob\n")
    result = json.loads(cli("evaluate", export, tones, manifest, "--json", "--out", "each.json").stdout)
    assert (result["utterances"], result["words"], result["wer"]) == (10, 11, 1 / 11)
    assert [each["wer"] for each in result["sets"].values()] == [0, 1 / 3]
    assert json.loads((tmp_path / "each.json").read_text())[-1] == {
        "wav_filename": str(tmp_path / "0.wav"),
        "src": "ab zz",
        "res": "ab",
        "loss": None,
        "char_distance": 3,
        "char_length": 5,
        "word_distance": 1,
        "word_length": 2,
        "cer": 0.6,
        "wer": 0.5,
    }
    assert "speaker ann: WER 50.00% on 2 words" in cli("evaluate", export, manifest).stdout
    assert "did not write" in cli("evaluate", export, manifest, "--out", manifest, status=2).stderr


def test_a_moved_export_asks_for_data(export):
    assert "knows of no test data" in cli("evaluate", shutil.copytree(export, "moved"), status=2).stderr


@pytest.mark.slow
def test_init_then_train_works_unedited_on_text_as_people_write_it(tmp_path):
    (tmp_path / "my data").mkdir()
    rows = ["wav_filename,wav_filesize,transcript"]
    for index, text in enumerate(['"Ab, CAB!"', "Ba? Ca.", "C’ab — a", '"""Bc"" AB"', "Abc; ba", "CA ca..."]):
        soundfile.write(tmp_path / f"my data/{index}.wav", speak(re.sub("[^abc]", "", text.lower())), 16000)
        rows.append(f"{index}.wav,0,{text}")
    (tmp_path / "my data/my.csv").write_text("\n".join(rows), encoding="utf-8")
    assert "Next: kasr train my.yaml" in cli("init", "my data/my.csv").stdout
    assert "is left as it is" in cli("init", "my data/my.csv", status=2).stderr

    result = python("-m", "kasr", "train", "my.yaml")
    first, second, *_ = result.stderr.splitlines()
    assert re.fullmatch(r"Training conformer on CPU:0: [\d,]+ parameters, [\d.]+ hours of data in 5 utterances.", first)
    assert second.startswith("No data.dev: held out 1 ")
    assert not re.search("(?i)warning|absl|cuda|tensorflow|keras", result.stderr)
    assert "Verified runs/my/exports/tflite/model.tflite" in result.stdout
    assert kasr.load("runs/my/exports/tflite").tokenizer.tokens == ["▁", "'", "a", "b", "c", "<blank>"]

    result = cli("export", "--tflite", "--out", "again")
    assert "the newest run, runs/my" in result.stderr
    assert "over 1 real clips" in result.stdout


def test_init_picks_words_for_a_closed_vocabulary():
    cli("init", "demo:train", "--out", "sub/digits.yaml")
    recipe = load_recipe("sub/digits.yaml")
    assert (recipe.text.name, recipe.data.train) == ("word", ("demo:train",))


def test_listings():
    assert re.search(r"models:\n  conformer +kasr ", cli("plugins").stdout)
    assert re.search(r"^demo +A tiny Conformer", cli("recipes").stdout, re.MULTILINE)
    assert "demo:train" in cli("recipes", "demo").stdout
    assert "Did you mean 'demo'?" in cli("recipes", "dmeo", status=2).stderr
    assert "Did you mean 'train'?" in cli("trian", status=2).stderr

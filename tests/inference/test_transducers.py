"""The transducer task, from its recipe to its exports."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from support import FROZEN, TINY_CONFORMER, cli, fit, python, saved_weights, write_recipe

import kasr
from kasr import testing
from kasr.exporting.tflite import Tflite
from kasr.recipe import load_recipe
from kasr.tasks.speech.verification import verify
from kasr.testing.synthetic import RATE, speak

SMALL = {"name": "transducer", "predictor_width": 16, "joint_width": 32}
TDT = SMALL | {"predictor": "lstm", "predictor_layers": 2, "durations": [0, 1, 2], "ctc_weight": 0.3}
STREAMING = {"chunk_frames": 4}


@pytest.fixture(scope="module")
def model():
    """A streaming TDT that knows the tones."""
    return kasr.load(FROZEN / "format-2/transducer/model")


@pytest.mark.parametrize(
    "check", [pytest.param(each, marks=pytest.mark.slow) if each == "export" else each for each in testing.CHECKS]
)
@pytest.mark.parametrize("task", [SMALL, TDT], ids=["stateless", "tdt"])
def test_the_task_conforms(check, task, tmp_path):
    testing.run_check(check, "conformer", tmp_path, STREAMING, task)


@pytest.mark.parametrize(
    ("name", "check", "options"), [("whisper", "streaming", STREAMING), ("wav2vec2", "save_and_load", {})]
)
def test_any_network_with_an_encoder_serves(name, check, options, tmp_path):
    testing.run_check(check, name, tmp_path, options, SMALL)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"task": "attention"}, "this model's task is ctc or transducer, found 'attention'"),
        ({"task.durations": [0, 1]}, "task.durations: this is for a transducer"),
        ({"task": "transducer", "task.durations": [0, 2]}, "task.durations: expected rising numbers"),
        ({"task": "transducer", "task.predicter": "lstm"}, "task.predicter: unknown key"),
        ({"task": ["ctc"]}, "task: expected a name or a section"),
        ({"task": "transducer"}, "toy has no encode"),
    ],
)
def test_a_wrong_task_is_named(recipe, overrides, message):
    with pytest.raises(kasr.KasrError, match=message):
        kasr.build(recipe, overrides)


def test_a_text_may_have_more_tokens_than_its_clip_has_frames(recipe):
    tasks = "ctc", "transducer", {"name": "transducer", "durations": [1]}
    assert [load_recipe(recipe, {"task": task}).task.frames_needed([0] * 25) for task in tasks] == [49, 3, 26]


@pytest.mark.parametrize("task", [SMALL | {"context": 3}, TDT], ids=["stateless", "tdt"])
def test_the_predictors_steps_equal_its_pass_over_a_whole_text(task, tmp_path):
    model = testing.basics.tiny_job("conformer", tmp_path, task=task).model.inference_model
    tokens, predictor = np.int32([[model.bundle.blank_id, 1, 0, 2, 2]]), model.network.predictor
    outputs = {"state": np.zeros((1, predictor.state_size), np.float32)}
    for token, expected in zip(tokens.T, predictor(tokens)[0], strict=True):
        outputs = model.runner.call("predictor", token=token, state=outputs["state"])
        np.testing.assert_allclose(outputs["predicted"][0], expected, atol=1e-5)


@pytest.mark.slow
def test_two_devices_and_mixed_precision_give_the_loss_of_one(tmp_path, tones):
    sections = {"model": TINY_CONFORMER | {"dropout": 0}, "task": TDT | {"dropout": 0}}
    recipe = write_recipe(tmp_path / "r.yaml", tones, **sections)
    changes = [{"train.devices": 1}, {"train.devices": 2}, {"train.devices": 1, "train.precision": "mixed_bfloat16"}]
    one, two, mixed = ([logs["loss"] for logs in fit(recipe, {"train.max_steps": 3} | each)[1]] for each in changes)
    assert two == pytest.approx(one, rel=1e-3) and mixed == pytest.approx(one, rel=0.05)


def test_a_transducer_starts_from_a_ctc_run_and_from_one_with_other_tokens(tmp_path, tones, trained):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER, task=TDT)
    found = kasr.nn.get_weights(kasr.build(recipe, {"init.from": str(trained.folder)}).model.network)
    for name, weight in saved_weights(trained.folder / "best").items():
        np.testing.assert_array_equal(found[name], weight)
    source = FROZEN / "format-2/transducer/model"
    job = kasr.build(recipe, {"init.from": str(source), "text.alphabet": "xcba", "model.chunk_frames": 4})
    old, new = saved_weights(source), kasr.nn.get_weights(job.model.network)
    for name, axis in (("model/joint/tokens/kernel", 1), ("model/predictor/embedding/embeddings", 0)):
        np.testing.assert_array_equal(np.take(new[name], [0, 4, 3, 2, 5], axis), old[name])


@pytest.mark.parametrize("width", [1, 4])
def test_a_stream_gives_the_whole_clips_words(model, width):
    searching, clip = model.with_decoding(beam=width), speak("cab", 5)
    stream, whole = searching.stream(RATE), searching.transcribe(clip, RATE)
    partials = [stream.feed(block).text for block in np.array_split(clip, 9)]
    assert (found := stream.finish()).text == whole.text == "cab" and "c" in partials
    assert [(each.start, each.end) for each in found.words] == [(each.start, each.end) for each in whole.words]


def test_a_long_recording_is_cut_in_its_pauses_and_keeps_its_times(model, monkeypatch):
    inputs, texts = model.runner.inputs, ["abc", "cab", "bca"] * 4
    monkeypatch.setattr(model.runner, "inputs", lambda name: None if name == "stream" else inputs(name))
    monkeypatch.setattr("kasr.inference.speech.frames.SHORTEST_SECONDS", 1.0)
    monkeypatch.setattr("kasr.inference.speech.frames.LONGEST_SECONDS", 4.5)
    clips = [np.pad(clip := speak(text, seed), (0, 4 * RATE - len(clip))) for seed, text in enumerate(texts)]
    words = model.transcribe(np.concatenate(clips), RATE).words
    # The model has never heard seconds of silence before a word, and may then double its first letter.
    assert [(each.end // 4, each.word[-3:]) for each in words] == list(enumerate(texts))


def test_the_commands_for_ctc_serve_a_transducer(model, tones):
    soundfile.write("clip.wav", speak("cab", 5), RATE)
    scores = json.loads(cli("evaluate", model.folder, tones, "--json").stdout)
    assert scores["wer"] == 0 and 0 < scores["loss"] < 1
    assert cli("transcribe", model.folder, "clip.wav", "--format", "srt").stdout.endswith("cab\n")
    assert cli("align", model.folder, "clip.wav", "Cab!").stdout.split()[-1] == "Cab!"
    shutil.copytree(model.folder, "copy")
    tuned = kasr.tune_lm("copy", tones, lm=kasr.build_lm(tones, "lm.arpa"), trials=2, beam=2)
    assert tuned.wer == tuned.greedy_wer == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "options"),
    [("tflite", {}), ("tflite", {"int8": True}), ("onnx", {}), ("saved_model", {"batch_size": 2})],
)
def test_an_export_has_the_three_networks_and_gives_the_same_text(model, tones, format, options):
    folder = kasr.export(model, format, out="export", data=tones, **options)
    export, clip = kasr.load(folder, beam=3), speak("cab", 5)
    for_apps = ["fixed", "fixed_predictor", "fixed_joint"] if format == "tflite" else []
    assert list(export.bundle.signatures) == ["encoder", "stream", "predictor", "joint", *for_apps]
    assert export.bundle.export["stream_verification"]["same_transcripts"] == 8
    assert export.transcribe(clip, RATE).text == "cab" and "`predictor`" in (folder / "README.md").read_text()
    if format == "tflite":
        soundfile.write("clip.wav", clip, RATE)
        assert python(folder / "transcribe.py", "clip.wav").stdout == "cab\n"
        check = "import sys, kasr; print(kasr.load('export').transcribe('clip.wav').text, 'keras' in sys.modules)"
        assert python("-c", check).stdout == "cab False\n"


@pytest.mark.parametrize("signature", ["encoder", "predictor", "joint"])
def test_verification_catches_a_fault_in_any_of_the_networks(model, signature):
    class Faulty:
        inputs = staticmethod(model.runner.inputs)

        def call(self, name, **inputs):
            outputs = model.runner.call(name, **inputs)
            return {key: x * 1.05 if name == signature and key != "length" else x for key, x in outputs.items()}

    faulty = model.greedy()
    faulty.runner = Faulty()
    assert verify(model, model, [], Tflite())["max_log_prob_error"] < 1e-4
    with pytest.raises(kasr.KasrError, match="differ from Keras's"):
        verify(model, faulty, [], Tflite())

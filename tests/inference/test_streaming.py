"""Streams against whole clips, in Keras and in LiteRT."""

import json

import numpy as np
import pytest
import soundfile
import soxr
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from search_support import greedy
from support import FROZEN, cli, python

import kasr
from kasr.cli import main
from kasr.decoding.ctc.greedy import GreedySearch
from kasr.errors import UsageError
from kasr.inference.speech.frames import StreamingSession, streamed_frames
from kasr.testing.basics import tiny_job
from kasr.testing.synthetic import RATE, speak
from kasr.text import token_bytes

MODELS = {name: FROZEN / "format-1" / name / "model" for name in ("deepspeech", "conformer-streaming")}
#: It ends in the middle of its last tone.
CLIP = speak("cab", 3)[: -RATE // 12 - RATE // 20]


@pytest.fixture(scope="module", params=MODELS)
def pair(request, tmp_path_factory):
    """A model that knows the tones, in Keras and exported."""
    model = kasr.load(MODELS[request.param])
    return model, kasr.load(kasr.export(model, out=tmp_path_factory.mktemp("export")))


@pytest.mark.parametrize("runtime", [0, 1], ids=["keras", "litert"])
@pytest.mark.parametrize("size", [1, 160, 4096, "random"])
def test_any_pieces_give_the_one_shot_transcript_with_its_last_sound(pair, runtime, size):
    rng, expected = np.random.default_rng(0), pair[0].transcribe(CLIP, RATE)
    cuts = np.sort(rng.integers(0, len(CLIP), 9)) if size == "random" else range(size, len(CLIP), size)
    stream = pair[runtime].stream()
    partials = [stream.feed(piece).text for piece in np.split(CLIP, cuts)]
    found = stream.finish()
    assert found.text == expected.text == "cab"
    assert [(word.start, word.end) for word in found.words] == [(word.start, word.end) for word in expected.words]
    assert partials[-1]
    assert all(found.text.startswith(partial) for partial in partials)


@settings(max_examples=20)
@given(sizes=st.lists(st.floats(0, 1), min_size=1, max_size=12), seed=st.integers(0, 99))
def test_the_signature_takes_any_length_and_gives_the_one_shot_log_probs(pair, sizes, seed):
    channels = [StreamingSession(model.runner) for model in pair]
    rng = np.random.default_rng(seed)
    pieces = [rng.normal(0, 0.1, round(share * channels[0].size)).astype(np.float32) for share in sizes]
    pieces.append(np.ones(1, np.float32))
    for model, channel in zip(pair, channels, strict=True):
        expected = model.log_probs([np.concatenate(pieces)])[0]
        for _ in range(2):  # `final` leaves the state ready for the next utterance.
            found = [channel.send([piece], [piece is pieces[-1]])[0] for piece in pieces]
            np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-4)


def test_the_interface_that_apps_depend_on(pair):
    folder = pair[1].folder
    settings = json.loads((folder / "kasr.json").read_text())
    signatures = Interpreter(str(folder / "model.tflite")).get_signature_list()
    whole = set() if settings["model"]["name"] == "deepspeech" else {"transcribe"}
    assert set(signatures) == {"stream", "fixed"} | whole
    state = {name for name in signatures["stream"]["inputs"] if name.startswith("state_")}
    assert set(signatures["stream"]["inputs"]) - state == {"samples", "length", "final"}
    assert set(signatures["stream"]["outputs"]) == state | {"log_probs", "length"}
    inputs = settings["signatures"]["stream"]["inputs"]
    assert inputs["samples"]["shape"] == [1, settings["chunk_size"]]
    assert all(None not in inputs[name]["shape"] for name in state)

    soundfile.write("clip.wav", CLIP, RATE)
    assert python(folder / "transcribe.py", "clip.wav").stdout == "cab\n"


@pytest.mark.parametrize("runtime", [0, 1], ids=["keras", "litert"])
def test_a_stream_searches_as_a_whole_clip_does(pair, runtime, tmp_path):
    (tmp_path / "text").write_text("ab\n")
    lm = kasr.build_lm(tmp_path / "text", tmp_path / "lm.arpa")
    model = pair[runtime].with_decoding(lm=lm, vocabulary="closed", hotwords=["ca"], nbest=2)
    stream = model.stream()
    for start in range(0, len(CLIP), 1000):
        stream.feed(CLIP[start : start + 1000])
    found, expected = stream.finish(), model.transcribe(CLIP, RATE)
    assert found.text == expected.text and set() < set(found.text.split()) <= {"ab", "ca"}
    assert [each.text for each in found.alternatives] == [each.text for each in expected.alternatives]


def test_a_long_recording_goes_through_the_stream(pair):
    recording, stream = np.tile(speak("cab", 3), 50), pair[1].stream()
    stream.feed(recording)
    found = pair[1].transcribe(recording, RATE)
    assert found == stream.finish() and found.words[-1].end > 46


def test_streams_do_not_share_state_and_convert_their_audio(pair):
    clips = [speak("cab", 3), (soxr.resample(speak("ba", 5), RATE, 44100) * 32767).astype(np.int16)]
    streams = [pair[1].stream(), pair[1].stream(44100)]
    for first, second in zip(*(np.array_split(clip, 7) for clip in clips), strict=True):
        streams[0].feed(first)
        streams[1].feed(np.stack([second, second], 1))
    assert [stream.finish().text for stream in streams] == ["cab", "ba"]
    with pytest.raises(UsageError, match="finished"):
        streams[0].feed(clips[0])
    assert pair[1].stream().finish().text == ""


def test_the_command_streams_files_and_raw_pcm(pair):
    soundfile.write("clip.flac", CLIP, RATE)
    result = cli("transcribe", pair[1].folder, "clip.flac", "none.wav", "--stream", status=1)
    assert result.stdout == "cab\n\n"
    assert "partial: c" in result.stderr

    arguments = ["transcribe", str(pair[1].folder), "-", "--stream", "--rate", "48000"]
    pcm = (soxr.resample(CLIP, RATE, 48000) * 32767).astype("<i2").tobytes()
    assert CliRunner().invoke(main, arguments, input=pcm).stdout == "cab\n"
    assert "must be raw 16-bit" in CliRunner().invoke(main, arguments, input=b"RIFF" + pcm).stderr


def test_a_model_that_cannot_stream_says_why(tmp_path):
    soundfile.write("clip.wav", CLIP, RATE)
    for folder in ("model", "export"):
        result = cli("transcribe", FROZEN / "format-1/conformer" / folder, "clip.wav", "--stream", status=2)
        assert "conformer model cannot stream" in result.stderr
    job = tiny_job("deepspeech", tmp_path, features={"normalize": "utterance"})
    with pytest.raises(UsageError, match=r"features\.normalize needs the whole clip"):
        job.model.inference_model.stream()


@pytest.mark.parametrize("features", [{"name": "pcen"}, {"name": "log_mel", "window_ms": 50, "hop_ms": 7}], ids=str)
def test_other_front_ends_stream(tmp_path, features):
    model = tiny_job("deepspeech", tmp_path, features=features).model.inference_model
    np.testing.assert_allclose(streamed_frames(model.runner, [CLIP]), model.log_probs([CLIP]), atol=1e-4)


@given(st.lists(st.integers(0, 5), max_size=30), st.lists(st.integers(0, 30), max_size=6))
def test_greedy_search_does_not_depend_on_the_pieces(path, cuts):
    tokens = ["▁", "a", "▁b", "<0xC3>", "<0xBC>", "<blank>"]
    log_probs = np.log(0.02 + np.eye(6)[path] * np.linspace(0.5, 0.9, len(path))[:, None])
    search = GreedySearch([token_bytes(token) for token in tokens[:5]], 0.02)
    for piece in np.split(log_probs, sorted(cuts)):
        search.feed(piece)
    assert search.result(9) == greedy(log_probs, tokens, 5, 0.02, 9)

    kept = [now for before, now in zip([None, *path], path, strict=False) if now != before]
    spelled = b"".join([b" ", b"a", b" b", b"\xc3", b"\xbc", b""][index] for index in kept)
    assert search.result(9).text.split() == spelled.decode(errors="replace").split()

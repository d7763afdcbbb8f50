"""The spoken FrozenLake, and the state recogniser."""

import functools
import warnings

import gymnasium
import numpy as np
import pytest
import python_speech_features
import soundfile
from digit_support import RATE, TAKES, pitches, tone, write_fsdd
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from kasr.decoding.words import Transcript
from kasr.errors import DataError, UsageError
from kasr.inference.speech.ctc import CtcRecognizer
from kasr_plugins.spoken_lake.envs import Frames, env_id
from kasr_plugins.spoken_lake.hearing import StateRecognizer
from kasr_plugins.spoken_lake.recordings import WORDS, digits_in

LAKES = [(size, slippery) for size in ("4x4", "8x8") for slippery in (False, True)]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Data for each kind of speech."""
    folder = tmp_path_factory.mktemp("digits")
    rows = ["wav_filename,transcript", "missing.wav,hello"]
    for state in range(64):
        soundfile.write(folder / f"{state}.wav", np.concatenate([tone(digit) for digit in divmod(state, 10)]), RATE)
        rows.append(f"{state}.wav,{state:02}")
    (folder / "whole.csv").write_text("\n".join(rows))
    return {"joined": write_fsdd(folder / "fsdd"), "whole": folder / "whole.csv"}


@pytest.fixture(scope="module")
def make(sources):
    @functools.cache
    def make(size="4x4", slippery=False, speech="joined", **rest):
        return gymnasium.make(env_id(size, slippery), data=sources[speech], speech=speech, **rest)

    return make


@pytest.mark.parametrize(
    ("size", "slippery", "speech", "observation"),
    [(*lake, *rest) for lake, rest in zip(LAKES, [("joined", "audio"), ("whole", "mfcc")] * 2, strict=True)]
    + [("4x4", False, "joined", "mfcc"), ("8x8", True, "whole", "audio")],
)
def test_gymnasiums_checker_has_no_complaint(make, size, slippery, speech, observation):
    env = make(size, slippery, speech, observation=observation)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="gymnasium")
        check_env(env.unwrapped)
    assert env.observation_space.sample() in env.observation_space


@given(
    lake=st.sampled_from(LAKES),
    speech=st.sampled_from(["joined", "whole"]),
    seed=st.integers(0, 2**32),
    actions=st.lists(st.integers(0, 3), max_size=25),
)
def test_it_is_frozen_lake_with_the_state_spoken(make, lake, speech, seed, actions):
    env, plain = make(*lake, speech), gymnasium.make("FrozenLake-v1", map_name=lake[0], is_slippery=lake[1])
    results = [(env.reset(seed=seed), plain.reset(seed=seed)), *((env.step(a), plain.step(a)) for a in actions)]
    for (samples, *outcome, info), (state, *expected, _) in results:
        assert (pitches(samples), info["state"], outcome) == (f"{state:02}", state, expected)


@pytest.mark.parametrize("role", TAKES)
def test_a_lake_plays_every_recording_of_its_split_and_no_other(make, role):
    env = make(role=role)
    played = {index for seed in range(60) for index in env.reset(seed=seed)[1]["utterance"]}
    names = {env.unwrapped.recordings.records[index].id for index in played}
    assert names == {f"0_{speaker}_{take}.wav" for speaker in ("ann", "bob") for take in TAKES[role]}


def test_mfccs_are_joined_after_extraction(make):
    (frames, _), (samples, _) = make(observation="mfcc").reset(seed=3), make().reset(seed=3)
    for found, clip in zip(np.split(frames, 2), np.split(samples, 2), strict=True):
        expected = python_speech_features.mfcc(clip.astype(float) * 32768, RATE)
        np.testing.assert_allclose(found[: len(expected)], expected, atol=0.02)


def test_the_observation_space_refuses_invalid_observations():
    space, clip = Frames((), 1.0), np.zeros(5, np.float32)
    assert [each in space for each in (clip, clip + 2, clip * np.nan, clip[None], [0.0])] == [True] + [False] * 4


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"speech": "whole"}, DataError, "no recording of 00, 01, 02, 03, 04, and 11 more"),
        ({"speech": "joint"}, UsageError, "Did you mean 'joined'"),
        ({"observation": "mel"}, UsageError, "'audio' or 'mfcc'"),
        ({"features": {"hop_ms": 20}}, UsageError, "unused"),
        ({"desc": ["S" + "F" * 99 + "G"]}, UsageError, "this lake has 101"),
    ],
)
def test_invalid_environment_arguments_are_explained(sources, arguments, error, message):
    with pytest.raises(error, match=message):
        gymnasium.make(env_id("4x4", False), data=sources["joined"], **arguments)


@given(digits=st.text("0123456789", max_size=6), space=st.sampled_from(["", " ", ", "]), data=st.data())
def test_digits_are_read_however_they_are_written(digits, space, data):
    names = [[digit, WORDS[int(digit)], WORDS[int(digit)].upper()] for digit in digits]
    names = [[*each, "z", "Oh"] if each[0] == "0" else each for each in names]
    text = space.join(data.draw(st.sampled_from(each)) for each in names)
    assert digits_in(text) == digits
    assert digits_in(f"{text} apples") == digits_in(f"t {text}") == ""


class FixedRecognizer(CtcRecognizer):
    sample_rate = RATE

    def __init__(self, text):
        self.transcript = text

    def transcribe(self, audio, sample_rate=None):
        return Transcript(self.transcript, ())


@pytest.mark.parametrize(("text", "state"), [("zero seven", 7), ("seven", 7), ("zero one five", 15), ("zero", 0)])
def test_a_transcript_is_a_number_of_any_length(text, state):
    recognizer = StateRecognizer(FixedRecognizer(text))
    hearing = recognizer.hear(tone(0), RATE, np.random.default_rng(0))
    assert (hearing.state, hearing.valid, recognizer.hearings, recognizer.invalid) == (state, True, 1, 0)


@pytest.mark.parametrize(
    "model", [FixedRecognizer(""), FixedRecognizer("one six"), FixedRecognizer("seven up"), "guess"]
)
def test_invalid_transcripts_are_counted_and_give_random_states(model):
    recognizer, rng, clip = StateRecognizer(model), np.random.default_rng(0), tone(0)
    counts = np.bincount([recognizer.hear(clip, RATE, rng).state for _ in range(1600)])
    assert (len(counts), recognizer.invalid) == (16, 0 if model == "guess" else 1600)
    assert 65 < counts.min() <= counts.max() < 135

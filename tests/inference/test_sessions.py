"""Files, streams and scores need nothing from a speech task but its decoding session."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from search_support import Longest
from support import FROZEN

import kasr
from kasr.decoding import Transcript
from kasr.inference import DecodingSession, Recognizer, Runner
from kasr.runs import Bundle
from kasr.testing.synthetic import RATE, speak


class Stopwatch(DecodingSession):
    """Says a word for each whole second, and so has no frames or log-probabilities."""

    samples = 0

    def feed(self, samples):
        self.samples += len(samples)

    def partial(self):
        return Transcript(" ".join(["tick"] * (self.samples // RATE)))

    finish = partial

    def reset(self):
        self.samples = 0


class NoNetwork(Runner):
    def inputs(self, signature):
        return {}

    def call(self, signature, **inputs):
        raise AssertionError("only a session may run the network")


class Clock(Recognizer):
    def session(self, streaming=False):
        return Stopwatch()

    def with_decoding(self, **options):
        return self

    greedy = check = _store = with_decoding


def test_a_recogniser_that_is_not_ctc_transcribes_streams_and_is_scored():
    model = Clock(Bundle("clock", {}, {}, {}, {"name": "char"}, RATE, 1, 4), Longest(list("tick")), NoNetwork())
    noise = np.random.default_rng(0).normal(0, 0.1, 45 * 8000)
    soundfile.write("long.wav", noise, 8000)
    assert model.transcribe("long.wav").text.count("tick") == 45
    stream = model.stream(8000)
    assert (stream.feed(noise[:12000]).text, stream.feed(noise[:4000]).text) == ("tick", "tick")
    assert stream.finish().text == "tick tick"  # The resampler held the last samples back.
    rows = [{"audio": "long.wav", "text": "tick " * 45}, {"audio": noise[:8000], "sampling_rate": 8000, "text": "tock"}]
    scores = kasr.evaluate(model, rows)
    assert (scores.errors, scores.words, scores.loss) == (1, 46, None)


@pytest.fixture(scope="module")
def export():
    return kasr.load(FROZEN / "format-1/conformer/export")


@given(st.lists(st.integers(0, 16000), max_size=5))
def test_a_ctc_session_takes_blocks_of_any_size_and_forgets_on_reset(export, cuts):
    clip, session = speak("cab", 3), export.session()
    session.feed(speak("ba"))
    session.reset()
    for block in np.split(clip, sorted(cuts)):
        session.feed(block)
    assert session.finish() == export.transcribe(clip, RATE)
    assert export.transcribe(clip, RATE).text == "cab"

"""Recordings of any length: cutting, joining, aligning and subtitles."""

import itertools
import json
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from search_support import CHARACTERS, Longest, peaks
from support import cli

import kasr
from kasr.contracts import Normalization
from kasr.data.audio import read_audio
from kasr.data.records import Audio
from kasr.data.scanning import scan
from kasr.decoding.ctc.alignment import WAIT_COSTS, Aligner, TextAligner
from kasr.decoding.words import Word, subtitles
from kasr.errors import DataError, UsageError
from kasr.inference import Runner
from kasr.inference.speech.ctc import CtcRecognizer
from kasr.io import console
from kasr.runs.bundle import Bundle
from kasr.testing.synthetic import RATE, speak

LEVEL_RATE, HOP = 1000, 40
TOKENS = ["▁", "a", "b", "c"]


class LevelReader(Runner):
    """A stand-in network for audio whose level in a frame names a class.

    Like a real one, it says each token in a single frame whose place depends on the window, is wrong
    about a token that the window cuts, and says a space only between two words.
    """

    longest = 0

    def inputs(self, signature):
        return {"samples": {"shape": [1, None]}} if signature == "transcribe" else None

    def call(self, signature, samples):
        self.longest = max(self.longest, samples.size)
        levels = np.rint(np.abs(samples[0, ::HOP]) * 8).astype(int)
        best, edges = np.full(len(levels) + 1, 4), np.flatnonzero(np.diff(levels, prepend=-1, append=-1))
        for first, after in itertools.pairwise(edges.tolist()):
            inside = first > 0 and after < len(levels)
            if 1 <= levels[first] <= 3:
                best[first + len(levels) % (after - first)] = levels[first] if inside else 1
            elif levels[first] in (0, 5) and inside:
                best[first + len(levels) % (after - first)] = 0
        return {"log_probs": np.where(np.eye(5)[best], -1e-4, -12).astype(np.float32)[None]}


def level_model():
    text = {"name": "char", "normalize": {}}
    return CtcRecognizer(
        Bundle("ctc", {}, {}, {}, text, LEVEL_RATE, HOP / LEVEL_RATE, 4), Longest(TOKENS), LevelReader()
    )


def level_recording(path, seconds, pauses, seed=0):
    """Returns each word with its start and end. Between words there is silence if `pauses`, else sound."""
    rng, levels, words = np.random.default_rng(seed), [0] * 5, []
    while len(levels) * HOP < seconds * LEVEL_RATE:
        letters, start = rng.integers(1, 4, rng.integers(1, 5)).tolist(), len(levels)
        levels += [level for letter in letters for level in (letter, letter, letter, 4)]
        words.append(("".join(TOKENS[each] for each in letters), start * 0.04, len(levels) * 0.04))
        levels += [0] * rng.integers(2, 25) if pauses else [5] * 3
    soundfile.write(path, np.outer(levels, np.resize([1, -1], HOP)).ravel() / 8, LEVEL_RATE)
    return words


def assert_words(found, truth):
    assert [word.word for word in found] == [word for word, _, _ in truth]
    assert all(
        start - 0.1 <= word.start < word.end <= end + 0.1 for word, (_, start, end) in zip(found, truth, strict=True)
    )


@pytest.mark.parametrize("pauses", [True, False])
@pytest.mark.parametrize("options", [{}, {"beam": 4}], ids=["greedy", "beam"])
def test_an_hour_has_flat_memory_file_times_and_every_word_once(pauses, options):
    model, peak = level_model().with_decoding(**options), {}
    for seconds in (360, 3600) if pauses and not options else (600,):
        truth = level_recording("long.wav", seconds, pauses)
        tracemalloc.start()
        found = model.transcribe("long.wav")
        kept, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        peak[seconds] = most - kept
        assert_words(found.words, truth)
    assert model.runner.longest < 25 * LEVEL_RATE
    assert max(peak.values()) < 1.5e6  # The hour's samples are 11.5 MB, and its frames 1.8 MB.


class Streamer(Runner):
    """A stand-in network that can stream, hears nothing, and notes which signatures were called."""

    def __init__(self):
        self.called = set()

    def inputs(self, signature):
        stream = {"samples": ([1, 10 * HOP], "float32"), "length": ([1], "int32"), "final": ([1], "bool")}
        found = {"transcribe": {"samples": ([1, None], "float32")}, "stream": stream}.get(signature)
        return found and {name: {"shape": shape, "dtype": dtype} for name, (shape, dtype) in found.items()}

    def call(self, signature, samples, **_):
        self.called.add(signature)
        blanks = np.tile(np.float32([-12, -12, -12, -12, 0]), (1, samples.size // HOP, 1))
        return {"log_probs": blanks, "length": [blanks.shape[1]]}


@pytest.mark.parametrize(("seconds", "signature"), [(20, "transcribe"), (21, "stream")])
def test_a_model_that_can_stream_does_so_from_half_of_its_longest_whole_clip(seconds, signature):
    model = CtcRecognizer(level_model().bundle, Longest(TOKENS), Streamer())
    assert model.transcribe(np.zeros(seconds * LEVEL_RATE, np.float32), LEVEL_RATE).text == ""
    assert model.runner.called == {signature}


def test_a_long_recording_is_scored_and_aligned_with_progress(capsys, monkeypatch):
    monkeypatch.setattr(console, "LOG_EVERY_SECONDS", 0)
    model, truth = level_model(), level_recording("long.wav", 900, True)
    text = " ".join(word for word, _, _ in truth)
    Path("long.csv").write_text(f"wav_filename,transcript\nlong.wav,{text} extra\n")
    scores = kasr.evaluate(model, "long.csv")
    assert (scores.errors, scores.words) == (1, len(truth) + 1)
    assert "Listening to long.wav: 100% at 15:0" in capsys.readouterr().err
    assert_words(model.align("long.wav", text).words, truth)
    assert_words(model.align("long.wav", " ".join(text.split()[40:-40])).words, truth[40:-40])


def path_score(log_probs, labels, spans):
    path = np.full(len(log_probs), 2)
    for label, (first, after, _) in zip(labels, spans, strict=True):
        path[first:after] = label
    assert [token for token, _ in itertools.groupby(path) if token != 2] == labels
    return log_probs[np.arange(len(path)), path].sum()


@given(st.integers(0, 10**6), st.lists(st.integers(0, 1), min_size=1, max_size=4), st.integers(1, 6))
def test_the_alignment_is_the_best_of_all_paths(seed, labels, frames):
    log_probs = np.random.default_rng(seed).uniform(-min(WAIT_COSTS), 0, (frames, 3))
    paths = itertools.product(range(3), repeat=frames)
    fitting = [path for path in paths if [token for token, _ in itertools.groupby(path) if token != 2] == labels]
    aligner = Aligner(labels, [b" ", b"a"])
    aligner.feed(log_probs)
    if fitting:
        best = max(log_probs[np.arange(frames), path].sum() for path in fitting)
        assert path_score(log_probs, labels, aligner.finish()) == pytest.approx(best)
    else:
        assert aligner.finish() is None


def aligned(text, frames):
    aligner = TextAligner(text, Longest(CHARACTERS), Normalization(), 0.1)
    aligner.feed(peaks(frames))
    return aligner.result(len(frames) / 10)


def test_aligned_words_stay_as_written_even_if_they_cannot_be_spelled(capsys):
    assert aligned("- Hi,\n42 Jo-Ann !", "_hi ____jo an_n_").words == (
        Word("- Hi,", 0.1, 0.3, 0.99),
        Word("42", 0.3, 0.8, 0.0),
        Word("Jo-Ann !", 0.8, 1.5, 0.99),
    )
    assert "cannot spell 42" in capsys.readouterr().err
    with pytest.raises(DataError, match="do not fit"):
        aligned("hello", "hello")
    for text in ("", "...", "42"):
        with pytest.raises(UsageError, match="cannot be aligned"):
            aligned(text, "hello")


def test_subtitles():
    words = [Word("a", 0.5, 0.6, 1), Word("<b>", 0.7, 1.0, 1), Word("c", 3661.25, 3661.5, 1)]
    assert (
        subtitles(words, "srt")
        == "1\n00:00:00,500 --> 00:00:01,400\na <\u2060b>\n\n2\n01:01:01,250 --> 01:01:01,900\nc\n"
    )
    assert subtitles(words[:2], "vtt") == "WEBVTT\n\n00:00:00.500 --> 00:00:01.400\na &lt;b&gt;\n"
    assert (subtitles([], "srt"), subtitles([], "vtt")) == ("", "WEBVTT\n")


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(1, 12)), min_size=1, max_size=60),
    st.sampled_from(["srt", "vtt"]),
)
def test_ffmpeg_reads_the_subtitles_back(steps, style):
    starts = np.cumsum([gap for _, gap in steps]) / 10
    words = [Word("x" * size, start, start + 0.1, 1) for (size, _), start in zip(steps, starts, strict=True)]
    Path(f"cues.{style}").write_text(subtitles(words, style))
    with av.open(f"cues.{style}") as file:
        cues = [(each.pts, each.pts + each.duration, bytes(each).decode()) for each in file.demux() if each.size]
    assert " ".join(text for _, _, text in cues).split() == [word.word for word in words]
    assert all(one[1] <= other[0] for one, other in itertools.pairwise(cues))
    assert all(0 < end - start <= 6401 and text.count("\n") < 2 for start, end, text in cues)
    assert max(len(line) for _, _, text in cues for line in text.split("\n")) <= 42


def write_with_ffmpeg(path, samples, delay=None):
    """AAC. With `delay`, there are pictures too, which start that number of seconds before the sound."""
    with av.open(str(path), "w") as file:
        sound = file.add_stream("aac", RATE, layout="mono")
        if delay is not None:
            pictures = file.add_stream("mpeg4", 5, width=32, height=32)
            for picture in [*(av.VideoFrame(32, 32, "yuv420p") for _ in range(10)), None]:
                file.mux(pictures.encode(picture))
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = RATE, round((delay or 0) * RATE)
        file.mux([*sound.encode(frame), *sound.encode(None)])


def test_a_part_of_a_compressed_file():
    write_with_ffmpeg("a.m4a", np.tile(speak("abc"), 14))
    whole = read_audio(Audio(Path("a.m4a")), RATE)
    np.testing.assert_array_equal(read_audio(Audio(Path("a.m4a"), 4.5, 6), RATE), whole[72000:168000])
    assert scan(Audio(Path("a.m4a"), 10)).seconds == (len(whole) - 10 * RATE) / RATE
    with pytest.raises(DataError, match="is not inside"):
        read_audio(Audio(Path("a.m4a"), 12, 5), RATE)


def test_the_commands_take_m4a_and_video(trained):
    export = trained.folder / "exports" / "tflite"
    soundfile.write("a.wav", speak("cab", 3), RATE)
    write_with_ffmpeg("b.m4a", speak("cab", 3))
    write_with_ffmpeg("c.mp4", speak("cab", 3), delay=1.0)
    assert cli("transcribe", export, "a.wav", "b.m4a").stdout == "cab\ncab\n"
    sound = read_audio(Audio(Path("c.mp4")), RATE)
    assert np.correlate(sound, speak("cab", 3)).argmax() / RATE == pytest.approx(1.0, abs=0.01)

    assert "Add --out DIR" in cli("transcribe", export, "a.wav", "b.m4a", "--format", "srt", status=2).stderr
    cli("transcribe", export, "a.wav", "absent.wav", "b.m4a", "--format", "vtt", "--out", "cues", status=1)
    assert sorted(path.name for path in Path("cues").iterdir()) == ["a.vtt", "b.vtt"]
    assert Path("cues/a.vtt").read_text() == cli("transcribe", export, "a.wav", "--format", "vtt").stdout
    assert "is left as it is" in cli("transcribe", export, "a.wav", "--format", "vtt", "--out", "cues", status=2).stderr

    (said,) = json.loads(cli("transcribe", export, "a.wav", "--format", "json").stdout)["words"]
    Path("said.txt").write_text("Cab!\n")
    for text in ("said.txt", "Cab!"):
        start, end, _, word = cli("align", export, "a.wav", text).stdout.split()
        assert (float(start), float(end), word) == (said["start"], said["end"], "Cab!")
    assert "absent.txt: cannot be read" in cli("align", export, "a.wav", "absent.txt", status=1).stderr

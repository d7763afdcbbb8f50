"""Recipes as dicts, and rows in memory as Hugging Face datasets give them."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_weights, saved_weights, tone_rows

import kasr
from kasr.data import read_audio
from kasr.data.signs.inputs import read_features
from kasr.data.splits import read_sets
from kasr.testing.synthetic import RATE, TEXTS, speak

CLIP = speak("ab")


class AudioDecoder:
    """What `datasets` 4 puts in a row. It is no dict, but answers to the same two keys."""

    def get_all_samples(self):
        raise NotImplementedError

    def __getitem__(self, key):
        return {"array": CLIP, "sampling_rate": RATE}[key]


def encoded(samples):
    soundfile.write(file := io.BytesIO(), samples, RATE, "FLOAT", format="WAV")
    return file.getvalue()


def sections(train, **data):
    settings = {"max_steps": 4, "batch_size": 3, "schedule": "constant", "tensorboard": None}
    return {"data": {"train": train, **data}, "features": {"bands": 16}, "model": {"name": "toy"}, "train": settings}


@pytest.mark.parametrize(
    "row",
    [
        {
            "audio": {"array": CLIP, "sampling_rate": RATE, "path": "gone.mp3"},
            "path": "gone.mp3",
            "start": 9.0,
            "source": "podcast",
        },
        {"audio": {"array": CLIP.tolist(), "sampling_rate": np.int64(RATE)}},
        {"audio": {"array": np.stack([CLIP, CLIP]), "sampling_rate": RATE}},
        {"audio": {"bytes": encoded(CLIP), "path": "a.wav"}},
        {"audio": {"bytes": None, "path": "clip.wav"}},
        {"audio": AudioDecoder()},
        {"audio": CLIP, "sampling_rate": RATE},
        {"audio": Path("clip.wav")},
        {"audio_filepath": "clip.wav"},
    ],
)
def test_each_form_of_audio_gives_the_same_samples(row):
    Path("clip.wav").write_bytes(encoded(CLIP))
    (dataset,) = read_sets([row | {"sentence": "Ab", "client_id": np.int64(7), "votes": [1]}], "test")
    (record,) = dataset.records
    assert (record.text, record.speaker) == ("Ab", "7")
    np.testing.assert_array_equal(read_audio(record.audio, RATE), CLIP)


@given(st.integers(1, 3000), st.sampled_from([8000, 22050, 48000]), st.integers(0, 99))
def test_arrays_keep_every_bit(size, rate, seed):
    samples = np.random.default_rng(seed).uniform(-1, 1, size).astype(np.float32)
    (dataset,) = read_sets(iter([{"audio": {"array": samples, "sampling_rate": rate}, "text": "a"}]), "test")
    np.testing.assert_array_equal(read_audio(dataset.records[0].audio, rate), samples)


def test_a_segment_of_a_path_is_cut():
    Path("clip.wav").write_bytes(encoded(CLIP))
    (dataset,) = read_sets([{"audio": "clip.wav", "offset": 0.25, "duration": 0.125, "text": "a"}], "test")
    np.testing.assert_array_equal(read_audio(dataset.records[0].audio, RATE), CLIP[4000:6000])


def test_sign_features_may_be_arrays_too():
    frames = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    (dataset,) = read_sets([{"features": frames, "gloss": "HELLO", "text": "hello"}], "test")
    np.testing.assert_array_equal(read_features(dataset.records[0].inputs["features"]), frames)


def test_rows_train_as_the_same_files_do_and_resume(tones):
    rows = [
        {"audio": {"array": soundfile.read(tones.with_name(f"{index}.wav"))[0], "sampling_rate": RATE}, "text": text}
        for index, text in enumerate(TEXTS)
    ]
    from_files = kasr.train(sections(tones, dev=tones), {"train.max_steps": 6}, out="files")
    run = kasr.train(sections(rows, dev=rows), {"data.test": (row for row in rows)})
    assert run.folder == Path("runs/toy") and run.scores["utterances"] == 8
    run = kasr.train(sections(rows, dev=rows, test=rows), {"train.max_steps": 6})
    assert_same_weights(saved_weights(run.folder / "last"), saved_weights(from_files.folder / "last"))
    assert kasr.evaluate(run).loss == kasr.evaluate(run, rows).loss

    with pytest.raises(kasr.KasrError, match="was started with another recipe"):
        kasr.train(sections(rows[1:], dev=rows), {"train.max_steps": 8})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([*tone_rows(), {"audio": {"array": CLIP}, "text": "a"}], "row 8: expected audio as"),
        ([{"audio": {"array": CLIP * 32768, "sampling_rate": RATE}, "text": "a"}], "row 0: The samples reach"),
        ([{"speech": CLIP, "text": "a"}], "expected the key audio, found speech, text"),
        ([*tone_rows(), "clips.csv"], "row 8: expected a dict, found str"),
        ({"train": tone_rows()}, r"pass one: dataset\['train'\]"),
        ([(CLIP, "a")], "expected a path, or rows that are dicts"),
        ([{"audio": {"array": CLIP, "sampling_rate": RATE}, "words": "a"}], "no transcript"),
        ([], "data.train: "),
    ],
)
def test_rows_that_cannot_be_used_are_refused_with_the_cause(data, message):
    with pytest.raises(kasr.KasrError, match=message):
        kasr.train(sections(data))
    assert not Path("runs").exists()

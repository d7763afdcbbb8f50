"""Videos, frames and sign features in the forms that real data comes in."""

import json
import struct
from fractions import Fraction
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from PIL import Image
from sign_support import write_rows, write_sign_recipe, write_video
from support import FROZEN, cli, python

import kasr
from kasr.data.cache import ClipCache
from kasr.data.checking import check_data
from kasr.data.signs.video import VideoSegment, measure_video, read_video
from kasr.data.sources import read_source
from kasr.errors import DataError
from kasr.recipe import choose
from kasr.testing import write_gestures
from kasr.testing.synthetic import sign, write_signing
from kasr_plugins.smkd import Smkd

EMBEDDER, TRANSLATOR = FROZEN / "format-1/smkd/model", FROZEN / "format-1/sltunet/model"


def write_pictures(path, pictures, codec="libx264", stamps=None, rate=25, **options):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(
            codec, rate=rate, width=32, height=32, options={"bf": "3", "g": "12", "crf": "2", "qmin": "1", "qmax": "2"}
        )
        for place, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.broadcast_to(np.uint8(picture), (32, 32, 3)).copy())
            frame.pts, frame.time_base = place if stamps is None else stamps[place], Fraction(1, rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return Path(path)


def greys(video, frame_rate=25):
    return np.round(read_video(video, 4, frame_rate).mean((1, 2, 3)) / 8).astype(int).tolist()


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "libx264"), ("a.avi", "mpeg4"), ("a.mp4", "libx264"), ("a.ts", "libx264")]
)
def test_reordered_frames_come_as_they_are_shown(name, codec):
    path = write_pictures(name, 8 * np.arange(30), codec)
    assert greys(path) == list(range(30))
    assert greys(VideoSegment(path, 1.04, 1.2)) == [26, 27, 28, 29]


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
@pytest.mark.parametrize("swapped", [False, True])
def test_each_display_matrix_is_applied(signs, swapped):
    corners = {(-1, -1): 0, (1, -1): 80, (-1, 1): 160, (1, 1): 240}
    picture = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))[:, :, None]
    a, b, c, d = (0, *signs, 0) if swapped else (signs[0], 0, 0, signs[1])
    data = write_pictures("a.mp4", [picture] * 2).read_bytes()
    head, found, tail = data.rpartition(struct.pack(">9i", 65536, 0, 0, 0, 65536, 0, 0, 0, 2**30))
    assert found
    Path("b.mp4").write_bytes(
        head + struct.pack(">9i", *(65536 * each for each in (a, b, 0, c, d, 0, 0, 0)), 2**30) + tail
    )
    shown = read_video(Path("b.mp4"), 8, 25)[0]
    for (x, y), value in corners.items():  # ISO 14496-12 takes (x, y) to (a x + c y, b x + d y).
        assert shown[6 if b * x + d * y > 0 else 1, 6 if a * x + c * y > 0 else 1, 0] == pytest.approx(value, abs=8)


def test_lengths_come_from_the_frames_that_are_shown():
    with av.open(str(write_pictures("whole.mp4", 8 * np.arange(24)))) as whole, av.open("trimmed.mp4", "w") as trimmed:
        stream = trimmed.add_stream_from_template(whole.streams.video[0])
        for packet in whole.demux():
            if packet.size:  # What lies before time 0 stays in the file, behind an edit list.
                early = round(Fraction(8, 25) / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts - early, packet.dts - early, stream
                trimmed.mux(packet)
    write_rows(Path("m.jsonl"), [{"video": "trimmed.mp4", "gloss": "b c", "gloss_spans": [[0, 8], [8, 16]]}])
    cli("embed", EMBEDDER, "m.jsonl", "--out", "f.h5")
    assert json.loads(Path("f.jsonl").read_text())["gloss_spans"] == [[0, 2], [2, 4]]

    slow = write_pictures("slow.webm", 8 * np.arange(30), "libvpx", stamps=100 * np.arange(30), rate=1000)
    assert measure_video(slow)[:2] == (30, pytest.approx(3))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_is_reported(name):
    noise = np.random.default_rng(0).integers(0, 255, (50, 32, 32, 3))
    data = write_pictures(name, noise, movflags="faststart").read_bytes()
    Path(name).write_bytes(data[: len(data) // 2])
    assert "truncated" in cli("translate", EMBEDDER, name, status=1).stderr


@pytest.mark.parametrize("keys", [("start", "end"), ("offset", "duration")])
def test_rows_may_be_segments_of_a_video(keys):
    write_video("talk.mp4", sign("a b c"))
    spans = {"a": (0, 0.32), "b c": (0.32, 0.96 if "end" in keys else 0.64), "c": (5, 6)}
    rows = [
        {"video": "talk.mp4", "gloss": gloss, **dict(zip(keys, span, strict=True))} for gloss, span in spans.items()
    ]
    assert cli("translate", EMBEDDER, write_rows(Path("m.jsonl"), rows[:2])).stdout == "a\nb c\n"
    (problem,) = check_data(str(write_rows(Path("m.jsonl"), rows))).problems
    assert (problem.line, "not inside the video's 0.96 s" in problem.message) == (3, True)


def test_rows_that_training_would_refuse_are_named_before_step_1(tmp_path):
    manifest = write_gestures(tmp_path)
    np.save("signs-1.npy", np.where(np.arange(8)[:, None] == 3, np.nan, sign("b")))
    np.save("signs-4.npy", np.zeros((9000, 3)))
    nan, long = check_data(str(manifest)).problems
    assert (nan.line, long.line) == (2, 5) and "not finite" in nan.message and "limit is 8,192" in long.message
    message = cli("train", write_sign_recipe(Path("r.yaml"), manifest.name), status=1).stderr
    assert "signs-1.npy has values that are not finite" in message and not Path("runs").exists()


@pytest.mark.slow
def test_a_training_that_fails_ends_its_process():
    with h5py.File("f.h5", "w") as file:
        for key in range(64):
            file[str(key)] = sign("a b", key)
    write_rows(Path("m.jsonl"), [{"features": "f.h5", "key": key, "gloss": "a b"} for key in range(64)])
    write_sign_recipe(Path("r.yaml"), "m.jsonl")
    # Loads are slowed down inside h5py's lock, so that some are under way when the first step fails.
    code = """if True:
        import time, h5py, kasr, keras
        job, read = kasr.build("r.yaml"), h5py.Dataset.__array__
        h5py.Dataset.__array__ = h5py._objects.with_phil(lambda *a, **k: time.sleep(0.05) or read(*a, **k))
        job.fit([keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: 1 / 0)])"""
    assert "ZeroDivisionError" in python("-c", code, status=1).stderr


def test_every_word_and_every_key_is_translated():
    def translated(*lines):
        Path("g.txt").write_text("\n".join(lines))
        found = cli("translate", TRANSLATOR, "g.txt", "--format", "json").stdout.splitlines()
        return [json.loads(line)["score"] for line in found]

    model = kasr.load(TRANSLATOR)
    assert translated("3 a b") == pytest.approx([model.translate("3 a b").score]) != translated("a b")
    assert translated("0 a b", "1 c") == translated("a b", "c")
    keys = [f"{video}_{take}" for video in (101, 102) for take in range(3)] + ["clip1/pose"]
    with h5py.File("f.h5", "w") as file:
        for key in keys:
            file[key] = sign("b c")
    lines = cli("translate", TRANSLATOR, "f.h5", "f.h5:clip1/pose", "--format", "json").stdout.splitlines()
    assert [json.loads(line)["file"] for line in lines] == [f"f.h5:{key}" for key in (*keys, "clip1/pose")]


@pytest.mark.parametrize(
    "names", [["t_0.04", "t_0.2", "t_0.24", "t_1", "t_1.04"], ["v1.8", "v1.9", "v1.10", "v1.11", "v1.12"]]
)
def test_frames_are_in_order_and_scaled(tmp_path, names):
    for place, name in enumerate(names):
        Image.fromarray(np.full((4, 4), 2048 * place, np.uint16)).save(f"{name}.png")
    assert greys(tmp_path) == [0, 1, 2, 3, 4]


def test_overwritten_frames_miss_the_cache(tmp_path):
    Path("clip").mkdir()
    for video in (Path("clip"), Path("clip/*.png")):
        for level in (8, 16):
            Image.new("L", (4, 4), level).save("clip/0.png")
            assert ClipCache(lambda video: read_video(video, 4, 25), "", tmp_path / "cache")(video).max() == level


def test_phoenix_is_scored_with_its_clean_up_and_all_its_tables_find_their_frames():
    frames = Path("P/features/fullFrame-210x260px/test/day0")
    frames.parent.mkdir(parents=True)
    write_signing(frames, sign("b"), "video")
    table = Path("P/annotations/manual/PHOENIX-2014-T.test-complex-annotation.corpus.csv")
    table.parent.mkdir(parents=True)
    table.write_text(
        "name|video|start|end|speaker|orth|translation\nday0|day0/1/*.png|-1|-1|S|__ON__ loc-B-PLUSPLUS|x\n"
    )
    assert read_source(table, "test").records[0].inputs["video"] == frames.absolute()
    assert kasr.evaluate(EMBEDDER, table).wer == 0


def test_subword_nmts_codes_may_hold_a_no_break_space():
    Path("codes").write_text("#version: 0.2\n\xa0 ?</w>\nn \xa0?</w>\na b\n", "utf-8")
    options = choose("tokenizers", {"name": "joint_bpe", "codes": "codes"}, "text")
    options.fit(["abn ?"]).save(Path())
    tokenizer = options.load(Path())
    assert [tokenizer.tokens[each] for each in tokenizer.encode("abn ?")] == ["ab@@", "n", "?"]


def test_a_new_embedder_scales_pixels_as_timm_does_and_a_stored_one_as_it_did():
    white = np.full((1, 3), 255, np.float32)
    expected = (1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(Smkd(**Smkd.tiny).build(8, 4).pixels(white)[0], expected, rtol=1e-5)
    np.testing.assert_allclose(kasr.load(EMBEDDER).network.model.pixels(white), 1)


def test_huge_inputs_are_refused_before_they_are_read():
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("long", (10**10, 3), "f4", chunks=(10, 3))
        file.create_dataset("wide", (100, 10**10), "f4", chunks=(10, 3))
    assert cli("translate", TRANSLATOR, "huge.h5", status=1).stderr.count("and the limit is") == 2
    assert "the limit is 256" in cli("translate", TRANSLATOR, "huge.h5", "--beam", 40000, status=2).stderr
    with pytest.raises(DataError, match="limit of 300 s"):
        measure_video(write_pictures("film.mp4", [0] * 400, rate=1))

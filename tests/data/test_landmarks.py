"""Landmarks: their files, their front end, their augmentations, and isolated signs from end to end."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pympi
import pytest
from hypothesis import given, strategies
from PIL import Image
from pose_format import Pose
from pose_format.numpy import NumPyPoseBody
from pose_format.pose_header import PoseHeader, PoseHeaderComponent, PoseHeaderDimensions
from support import cli, python

import kasr
from kasr.data import FeatureFile, read_source
from kasr.data.signs.contracts import Estimator, Landmarks
from kasr.data.signs.inputs import read_features
from kasr.data.signs.landmarks import described
from kasr.errors import DataError
from kasr.recipe import choose, load_recipe
from kasr.tasks.translation import landmarks

SIGNS = {"UP": (0, -1), "down": (0, 1), "thank you": (1, 0)}
HAND = np.random.default_rng(0).uniform(-0.04, 0.04, (21, 3))
BODY = ["NOSE", "LEFT_SHOULDER", "RIGHT_SHOULDER", "LEFT_HIP"]
HANDS = {"name": "landmarks", "shape": (2, 21, 3), "size": 126, "hands": (0, 21), "steady_hands": True}


def signed(sign, seed=0, frames=20):
    """[frames, 2, 21, 3]: one hand moves and the other rests. They come in any order, and some are missing."""
    rng = np.random.default_rng(seed)
    path = np.linspace(0, 0.2, frames)[:, None, None] * [*SIGNS[sign], 0] + [0.2, 0.5, 0]
    points = np.stack([HAND + path, np.broadcast_to(HAND + np.array([0.8, 0.5, 0]), (frames, 21, 3))], 1)
    points = points + rng.normal(0, 0.002, points.shape)
    points[rng.random((frames, 2)) < 0.2] = np.nan
    return np.where(rng.random((frames, 1, 1, 1)) < 0.5, points, points[:, ::-1]).astype(np.float32)


def write_pose(path, frames=50, names=("POSE_LANDMARKS", "RIGHT_HAND_LANDMARKS", "LEFT_HAND_LANDMARKS")):
    fingers = list(map(str, range(21)))
    parts = [PoseHeaderComponent(name, fingers if "HAND" in name else BODY, [], [(0, 0, 0)], "XYZC") for name in names]
    data = np.arange(1, frames + 1, dtype=np.float32)[:, None, None, None] * np.ones((1, 46, 3), np.float32)
    confidence = np.ones(data.shape[:3], np.float32)
    confidence[:, :, 5] = 0
    with open(path, "wb") as file:
        Pose(PoseHeader(0.2, PoseHeaderDimensions(64, 64, 0), parts), NumPyPoseBody(25, data, confidence)).write(file)
    return Path(path)


def front_end(clips, **options):
    x, lengths = kasr.data.pad_rows([each.reshape(len(each), -1).astype(np.float32) for each in clips])
    options = Landmarks(**HANDS | options)
    found, lengths = map(np.asarray, landmarks.features(x, lengths, options))
    assert found.shape[2] == landmarks.feature_size(options) and np.isfinite(found).all()
    return [row[:length] for row, length in zip(found, lengths, strict=True)]


def test_missing_points_are_nan_however_they_are_written():
    np.save("a.npy", np.array([[[1, 2], [0, 0], [np.nan, 3], [0, 4]]], float))
    assert np.array_equal(read_features(FeatureFile(Path("a.npy"))), [[1, 2, *[np.nan] * 4, 0, 4]], equal_nan=True)
    assert np.flatnonzero(np.isnan(read_features(FeatureFile(write_pose("a.pose")))[0])).tolist() == [15, 16, 17]
    with pytest.raises(DataError, match="no point was found"):
        read_features(np.full((3, 21, 3), np.nan))
    Path("cut.pose").write_bytes(Path("a.pose").read_bytes()[:-99])
    with pytest.raises(DataError, match=r"not a complete \.pose"):
        read_features(FeatureFile(Path("cut.pose")))


def test_a_pose_files_header_says_which_points_are_which():
    write_pose("a.pose")
    Path("a.jsonl").write_text('{"features": "a.pose", "gloss": "A"}')
    found = described(Landmarks(name="landmarks"), read_source("a.jsonl", "train").records)
    assert (found.hands, found.points, found.shoulders, found.pairs) == ((25, 4), (0, 1, 2), (1, 2), ((1, 2),))
    assert not found.steady_hands and found.estimator.startswith("pose:POSE_LANDMARKS+")


def test_segments_come_from_manifests_and_from_elan():
    write_pose("a.pose")
    np.save("a.npy", np.arange(1, 51.0)[:, None, None] * np.ones((3, 2)))
    rows = [{"features": "a.pose"}, {"features": "a.npy", "frame_rate": 25}, {"features": "a.pose", "end": 9}]
    Path("a.jsonl").write_text("\n".join(json.dumps({"gloss": "A", "start": 0.4, "end": 1} | row) for row in rows))
    elan = pympi.Eaf()
    for tier, text in (("Gloss RH", "Book"), ("Translation", "a book")):
        elan.add_tier(tier)
        elan.add_annotation(tier, 400, 1000, text)
    elan.to_file("a.eaf")
    *good, bad = read_source("a.jsonl", "train").records
    (annotated,) = read_source("a.eaf", "train").records
    assert annotated.targets == {"gloss": "Book"}
    assert read_source("a.eaf", "train", tiers=["Trans*"]).records[0].targets == {"text": "a book"}
    for record in (*good, annotated):
        assert read_features(record.inputs["features"])[:, 0].tolist() == list(range(11, 26))
    with pytest.raises(DataError, match="not inside its 50 frames"):
        read_features(bad.inputs["features"])


@given(strategies.integers(0, 999), strategies.sampled_from([None, 8]))
def test_the_front_end_ignores_place_scale_hand_order_and_padding(seed, frames):
    clip, rng = signed("UP", seed), np.random.default_rng(seed)
    moved = np.where(rng.random((len(clip), 1, 1, 1)) < 0.5, clip, clip[:, ::-1]) * 300 + 40
    (alone,), (batched, _) = front_end([clip], frames=frames), front_end([moved, signed("down", 1, 33)], frames=frames)
    np.testing.assert_allclose(batched, alone, atol=2e-3)


def test_the_front_end_agrees_with_a_float64_formula():
    clip = np.random.default_rng(0).uniform(1, 2, (6, 45, 2))
    clip[2] = clip[4, :21] = np.nan
    (found,) = front_end([clip], shape=(45, 2), size=90, steady_hands=False, points=(42,), shoulders=(43, 44), frames=5)
    kept = np.delete(clip, 2, 0)
    hands = kept[:, :42].reshape(5, 2, 21, 2)
    fingers = (hands[:, :, 1:] - hands[:, :, :1]).reshape(5, 40, 2)
    width = np.sqrt(np.square(kept[:, 43] - kept[:, 44]).sum(1).mean())
    places = (kept[:, [0, 21, 42]] - kept[:, 43:].mean((0, 1))) / width
    values = np.concatenate([fingers / np.sqrt(np.nanmean(np.square(fingers).sum(2))), places], 1)
    both = np.concatenate([values, landmarks.MOTION_SCALE * np.diff(values, axis=0, prepend=values[:1])], 2)
    expected = np.concatenate([np.nan_to_num(both).reshape(5, -1), np.isfinite(places[..., 0])], 1)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_augmentations_keep_hands_whole():
    options, points = Landmarks(**HANDS), signed("UP").reshape(-1, 42, 3)

    def changed(x, **section):
        return choose("augmentations", section, "a").apply_to_landmarks(x, options, np.random.default_rng(0), 0.0)

    mirrored = changed(points, name="sign_mirror")
    assert np.array_equal(mirrored[:, :21], points[:, 21:] * [-1, 1, 1], equal_nan=True)
    assert {row.tobytes() for row in changed(points, name="sign_tempo", pieces=3)} <= {row.tobytes() for row in points}
    turned = changed(points, name="sign_affine", scale=1, degrees=90)
    np.testing.assert_allclose(turned, points[..., [1, 0, 2]] * [-1, 1, 1], atol=1e-6)
    lost = np.isnan(changed(points, name="sign_drop", frames=0.5)).reshape(-1, 63)
    assert (lost.all(1) == lost.any(1)).all() and lost.mean() > np.isnan(points).mean() + 0.2
    assert len(points) / 5 < len(changed(points, name="sign_crop", most=0.4)) < len(points)


@kasr.register("estimators", "pixels")
class Pixels(Estimator):
    """Reads the points that `write_video` drew."""

    roles = {key: HANDS[key] for key in ("shape", "hands", "steady_hands")}  # noqa: RUF012

    def tracker(self):
        return contextlib.nullcontext(lambda picture: (picture[:2, :21] / 255) * [1, 1, 0])


def write_video(folder, points):
    Path(folder).mkdir()
    for index, frame in enumerate(np.nan_to_num(points).clip(0, 1)):
        Image.fromarray((frame * 255).round().astype(np.uint8)).save(f"{folder}/{index}.png")
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signs")
    for place, (split, count) in enumerate({"train": 8, "dev": 2, "test": 3}.items()):
        for sign in SIGNS:
            (folder / split / sign).mkdir(parents=True)
            for index in range(count):
                np.save(folder / split / sign / f"{index}.npy", signed(sign, 100 * place + index, 12 + 3 * index))
    cli("init", folder / "train", "--out", folder / "r.yaml")
    changes = {
        "train.epochs": 80,
        "train.warmup_steps": 5,
        "train.eval_epochs": 40,
        "model.width": 16,
        "model.blocks": 1,
    }
    return kasr.train(folder / "r.yaml", changes | {"features.estimator": "pixels"}, out=folder / "run").folder


def test_init_tells_isolated_signs_from_sentences(run):
    recipe = load_recipe(run.parent / "r.yaml")
    assert (recipe.model.name, recipe.features.estimator, len(recipe.data.test)) == (
        "sign_convnet",
        "mediapipe_hands",
        1,
    )
    for index in range(4):
        np.save(f"{index}.npy", np.concatenate([signed("UP", index), signed("down", index)]))
    Path("s.jsonl").write_text("\n".join(json.dumps({"features": f"{i}.npy", "gloss": "UP down"}) for i in range(4)))
    cli("init", "s.jsonl")
    changes = {"train.max_steps": 2, "export": [], "model.width": 16, "decode.extra_length": 0}
    translator = kasr.load(kasr.train("s.yaml", changes))
    assert translator.bundle.features["hands"] == [0, 21] and {"UP", "down"} < set(translator.tokenizer.tokens)
    assert "Train with features: landmarks" in cli("check", "s.yaml", "features=sign", "augment=[]", status=1).output


def test_an_export_names_signs_with_confidences_and_is_scored_by_rank(run):
    export, clip = run / "exports/tflite", run.parent / "test/thank you/0.npy"
    fields = cli("translate", export, clip, "--nbest", 3).stdout.split("\t")
    assert fields[0] == "thank you" and sum(map(float, fields[1::2])) == pytest.approx(1, abs=0.01)
    assert len(json.loads(cli("translate", export, clip, "--format", "json").stdout)["alternatives"]) == 3
    assert python(export / "translate.py", clip).stdout == "thank you\n"
    for folder, sign in (("UP", "UP"), ("down", "UP"), ("new", "UP"), ("thank you", "thank you")):
        Path("mixed", folder).mkdir(parents=True)
        np.save(f"mixed/{folder}/a.npy", signed(sign, 7))
    scores = json.loads(cli("evaluate", export, "mixed", "--json").stdout)
    assert (scores["top_1"], scores["top_5"], scores["unknown_signs"]) == (0.5, 0.75, 1) and "bleu" not in scores
    assert {(row["said"], row["heard"]) for row in scores["confusions"]["signs"]} == {("down", "UP"), ("new", "UP")}
    assert f"top-1 {kasr.evaluate(run, run.parent / 'test').top_1:.1%}" in (export / "README.md").read_text()


def test_a_video_goes_through_the_models_own_estimator_and_no_other(run):
    video = write_video("clip", signed("down", 5))
    assert cli("translate", run / "exports/tflite", video).stdout == "down\n"
    cli("embed", "pixels", video, "--out", "clip.npy", "--draw", "points.png")
    assert np.load("clip.npy").shape == (20, 2, 21, 3) and Image.open("points.png").width > 1000
    assert "not from mediapipe_hands" in cli("translate", run, video, "--embedder", "mediapipe_hands", status=2).stderr
    np.save("flat.npy", np.ones((9, 126)))
    for other in ("flat.npy", write_pose("a.pose")):
        assert "the model takes points shaped (2, 21, 3) from pixels" in cli("translate", run, other, status=1).stderr

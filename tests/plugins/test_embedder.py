"""The SMKD embedder, and translation from a video to text."""

import json
import shutil

import h5py
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax
from sign_support import TINY, write_rows, write_sign_recipe, write_video
from support import FROZEN, cli

import kasr
from kasr.data.splits import read_sets
from kasr.decoding.ctc.greedy import negative_log_likelihood
from kasr.nn.step import step_scope
from kasr.testing import write_gestures
from kasr.testing.basics import perturb, tiny_job
from kasr.testing.synthetic import sign
from kasr_plugins.smkd import Smkd

EMBEDDER = FROZEN / "format-1/smkd/model"


def test_the_losses_equal_their_formulas(tmp_path):
    model = tiny_job("smkd", tmp_path, {"distillation": 10}).model
    perturb(model.network)
    batch = {name: tf.constant(array) for name, array in model.loader.load(0).items()}
    with step_scope(None):
        _, *heads, lengths = model.network(batch["sign/inputs"], batch["sign/input_lengths"], training=True)
        losses = model.network.batch_losses(batch, None)
    student, teacher = ([np.float64(row[:length]) for row, length in zip(x, lengths, strict=True)] for x in heads)
    labels = [
        row[: size - 1].numpy() for row, size in zip(batch["sign/targets"], batch["sign/target_lengths"], strict=True)
    ]

    def ctc(rows):
        pairs = zip(rows, labels, strict=True)
        return np.mean([negative_log_likelihood(log_softmax(x, 1), own, x.shape[1] - 1) for x, own in pairs])

    student_log_probs, teacher_log_probs = (
        log_softmax(np.concatenate(rows)[:, :-1] / 8, 1) for rows in (student, teacher)
    )
    expected = [
        ctc(student),
        ctc(teacher),
        640 * (np.exp(teacher_log_probs) * (teacher_log_probs - student_log_probs)).sum(1).mean(),
    ]
    assert [float(total / count) for total, count in losses.values()] == pytest.approx(expected, rel=1e-3)


def test_published_weights_reach_the_resnet_and_others_are_refused(tmp_path):
    source, network = (Smkd(**Smkd.tiny).build(8, 4) for _ in range(2))
    source.backbone.save_to_preset(str(tmp_path / "preset"))
    network.load_backbone(str(tmp_path / "preset"))
    for ours, theirs in zip(network.backbone.weights, source.backbone.weights, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(kasr.KasrError, match="is not a ResNet-34"):
        Smkd(**Smkd.tiny | {"depth": 34}).build(8, 4).load_backbone(str(tmp_path / "preset"))


def test_embed_writes_sltunets_keys_and_a_manifest_that_trains(tmp_path):
    manifest = write_gestures(tmp_path / "v", "video")
    assert cli("embed", EMBEDDER, manifest, "--out", "f/train.h5", "--copies", "2").stdout.split() == [
        "f/train.h5",
        "f/train.jsonl",
    ]
    with h5py.File("f/train.h5") as file:
        assert set(file) == {f"{index}_{copy}" for index in range(8) for copy in range(2)}
        last = file["7_0"][()]
    record = read_sets(["f/train.jsonl"], "train")[0].records[7]
    assert (record.shape, record.targets["gloss"], record.spans) == (
        (6, 16),
        "c b a",
        {"gloss": ((0, 2), (2, 4), (4, 6))},
    )
    (tmp_path / "v/list.txt").write_text("signs-7/*.png\n")
    cli("embed", EMBEDDER, "v/list.txt", "--out", "one.npy")
    np.testing.assert_array_equal(np.load("one.npy"), last)
    assert "is left as it is" in cli("embed", EMBEDDER, manifest, "--out", "f/train.h5", status=2).stderr
    assert "gone.mp4: no such video" in cli("embed", EMBEDDER, "gone.mp4", "--out", "new.h5", status=1).stderr
    assert not (tmp_path / "new.h5").exists()


@pytest.mark.slow
def test_a_translator_bundles_its_embedder_and_translates_a_video(tmp_path):
    shutil.copytree(EMBEDDER, tmp_path / "embedder")
    rows = map(json.loads, write_gestures(tmp_path, "video").read_text().splitlines())
    write_rows(tmp_path / "m.jsonl", [{"video": row["video"], "text": row["text"]} for row in rows])
    train = {"max_steps": 150, "batch_size": 8, "learning_rate": 0.01, "warmup_steps": 10, "eval_steps": 150}
    sections = {"features": {"embedder": "embedder"}, "train": train, "model": TINY | {"encoder_layers": 1}}
    run = kasr.train(write_sign_recipe(tmp_path / "r.yaml", "m.jsonl", **sections), {"data.cache": "memory"})
    shutil.move(run.folder / "best", "moved")
    shutil.rmtree("embedder")
    assert str(tmp_path) not in (tmp_path / "moved/kasr.json").read_text()
    write_video(tmp_path / "clip.mp4", sign("a b", seed=50).repeat(2, 0), rate=50)
    printed = cli("translate", "moved", "clip.mp4", "signs-4", "--format", "json").stdout
    video, frames = map(json.loads, printed.splitlines())
    assert (video["text"], frames["text"]) == ("green red", "blue green")
    assert max(word["end"] for word in video["words"]) <= 16 / 25

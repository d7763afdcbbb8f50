"""Sign language data, as far as it goes without a network."""

import json
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sign_support import TINY, write_rows, write_sign_recipe, write_video
from support import cli, write_recipe

import kasr
from kasr.data.signs.contracts import TASKS, VideoFrames
from kasr.data.signs.inputs import read_features
from kasr.data.signs.loader import SignLoader
from kasr.data.signs.preparation import prepare_signs
from kasr.data.signs.video import read_video
from kasr.data.splits import read_sets
from kasr.recipe import dump_recipe, load_recipe
from kasr.testing import write_gestures
from kasr_plugins.augment.signing import SignAffine, SignTempo

FILES = {"source": "train.gloss", "target": "train.de", "features": "train.h5"}
AS_TEXT = "source=train.gloss,target=train.de,features=train.h5"


@pytest.fixture
def sltunet_files(tmp_path):
    (tmp_path / "train.gloss").write_text("0 REG@@ EN NORD\n-1 <aug> it rains\n1 SONNE\n2 WIND\n")
    (tmp_path / "train.de").write_text("regen im nor@@ den\nes regnet\nsonne\nwind\n")
    with h5py.File(tmp_path / "train.h5", "w") as file:
        for index in range(3):
            for copy in range(3):
                file[f"{index}_{copy}"] = np.full((4 + copy, 6), 10 * index + copy, np.float32)


def read(source):
    return read_sets([source], "train")[0]


def prepared(path, data, **sections):
    return prepare_signs(load_recipe(write_sign_recipe(path / "r.yaml", data, **sections)))


def test_sltunets_files_are_read_as_they_are(sltunet_files):
    first, extra, *_ = read(AS_TEXT).records
    assert (first.targets, first.shape) == ({"gloss": "REGEN NORD", "text": "regen im norden"}, (4, 6))
    assert [read_features(first.inputs["features"], copy)[0, 0] for copy in range(4)] == [0, 1, 2, 0]
    assert (extra.inputs, extra.targets) == ({"source": "it rains"}, {"text": "es regnet"})


def test_numbered_targets_are_several_references_and_blank_lines_keep_them_in_step(tmp_path):
    (tmp_path / "g").write_bytes(b"\xef\xbb\xbfA\r\n\r\nB\r\nC\r\n\r\n")
    (tmp_path / "de0").write_text("a\n\nb\n\n")
    (tmp_path / "de1").write_text("aa\n\nbb\n\n")
    dataset = read("source=g,target=de")
    assert [(each.targets["gloss"], each.text, each.references) for each in dataset.records] == [
        ("A", "a", ("aa",)),
        ("B", "b", ("bb",)),
    ]
    assert [problem.line for problem in dataset.problems] == [4]


def test_parallel_files_in_a_recipe_are_stored_relative_to_the_run(sltunet_files, tmp_path):
    recipe = load_recipe(write_sign_recipe(tmp_path / "r.yaml", FILES), {"data.test": AS_TEXT})
    assert recipe.data.test == recipe.data.train
    (tmp_path / "run").mkdir()
    (tmp_path / "run/recipe.yaml").write_text(dump_recipe(recipe, tmp_path / "run"))
    assert str(tmp_path) not in (tmp_path / "run/recipe.yaml").read_text()
    assert load_recipe("run/recipe.yaml").data == recipe.data


def drop_key(file):
    del file["1_2"]


def resize_row(file):
    for copy in range(3):
        del file[f"2_{copy}"]
        file[f"2_{copy}"] = np.zeros((4, 5), np.float32)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_key, r"train.gloss:3: .*train.h5 has no key '1_2'"),
        (resize_row, "train.gloss:4: .* feature size 5, expected 6"),
    ],
)
def test_a_missing_key_and_a_wrong_size_are_named_before_training(sltunet_files, tmp_path, damage, message):
    with h5py.File("train.h5", "r+") as file:
        damage(file)
    np.save("dev.npy", np.full((4, 6), 99))
    write_rows(tmp_path / "dev.jsonl", [{"features": "dev.npy", "text": "regen"}])
    write_sign_recipe(tmp_path / "r.yaml", FILES)
    with pytest.raises(kasr.KasrError, match=message):
        kasr.train("r.yaml", {"data.dev": "dev.jsonl"})
    assert not (tmp_path / "runs").exists()
    assert len(json.loads(cli("check", AS_TEXT, "--json", status=1).stdout)["problems"]) == 1


def test_files_of_unequal_length_are_named_before_training(sltunet_files, tmp_path):
    (tmp_path / "train.de").write_text("a\nb\nc\n")
    with pytest.raises(kasr.KasrError, match=r"train.de has 3 lines and .*train.gloss has 4"):
        kasr.train(write_sign_recipe(tmp_path / "r.yaml", FILES))


def test_a_size_in_the_recipe_that_no_row_has_is_named(sltunet_files, tmp_path):
    with pytest.raises(kasr.KasrError, match="feature size 6, expected 1024"):
        kasr.train(write_sign_recipe(tmp_path / "r.yaml", FILES, features={"size": 1024}))


def test_each_bad_row_of_a_manifest_is_named(tmp_path):
    np.save("good.npy", np.zeros((4, 2)))
    np.save("flat.npy", np.zeros(4))
    np.save("pickled.npy", np.array([{}]))
    (tmp_path / "junk.mp4").write_bytes(b"junk")
    good = {"features": "good.npy", "gloss": "A B"}
    rows = {
        "No such file": good | {"features": "gone.npy"},
        "shape (frames, size)": good | {"features": "flat.npy"},
        "not a complete .npy": good | {"features": "pickled.npy"},
        "not a video": {"video": "junk.mp4", "gloss": "A"},
        "a row needs": {"features": "good.npy"},
        "for each of 2 words": good | {"gloss_spans": [[0, 2]]},
        "go past": good | {"gloss_spans": [[0, 2], [2, 5]]},
        "expected text as gloss": good | {"gloss": ["A", "B"]},
    }
    dataset = read(write_rows(tmp_path / "m.jsonl", [*rows.values(), good]))
    assert len(dataset.records) == 1
    for expected, problem in zip(rows, dataset.problems, strict=True):
        assert expected in problem.message


texts = st.text("abß7 ,|\"'日", min_size=1).map(str.strip).filter(bool)


@given(rows=st.lists(st.tuples(texts, st.lists(texts, min_size=1, max_size=3)), min_size=1, max_size=4))
def test_a_manifest_gives_back_what_was_written(tmp_path, rows):
    records = read(write_rows(tmp_path / "m.jsonl", [{"gloss": gloss, "text": text} for gloss, text in rows])).records
    assert [(each.targets["gloss"], [each.text, *each.references]) for each in records] == rows


def test_phoenix_is_read_with_or_without_its_frames(tmp_path):
    (tmp_path / "p/annotations/manual").mkdir(parents=True)
    (tmp_path / "p/annotations/manual/PHOENIX-2014-T.train.corpus.csv").write_text(
        "name|video|start|end|speaker|orth|translation\nday-1|day-1/1/*.png|-1|-1|Signer08|NULL GRAD|null grad\n"
    )
    (record,) = read("p").records
    assert (record.inputs, record.targets, record.speaker) == (
        {},
        {"gloss": "NULL GRAD", "text": "null grad"},
        "Signer08",
    )
    frames = tmp_path / "p/features/fullFrame-210x260px/train/day-1"
    frames.mkdir(parents=True)
    Image.new("RGB", (4, 4)).save(frames / "images0001.png")
    assert read("p").records[0].shape == (1,)


@pytest.mark.parametrize(
    ("name", "corpus", "counts", "size"),
    [
        ("PHOENIX-2014-T", "phoenix", [7096, 519, 642], ()),
        ("boston104", "boston104", [141, 20, 40], (4,)),
        ("auslan.tar.xz", "auslan", [1995, 285, 285], (22,)),
    ],
)
def test_the_real_corpora(real_data, name, corpus, counts, size):
    real_data(name)
    sets = [read(f"{corpus}:{split}") for split in ("train", "dev", "test")]
    assert [(len(each.records), each.problems) for each in sets] == [(count, []) for count in counts]
    assert {record.shape[1:] for each in sets for record in each.records} == {size}
    if corpus == "auslan":
        assert len({record.targets["gloss"] for each in sets for record in each.records}) == 95


def test_a_video_is_read_at_the_models_frame_rate_and_frames_in_natural_order(tmp_path):
    video = write_video(tmp_path / "v.mp4", [(1, 0, 0)] * 20 + [(0, 0, 1)] * 30, rate=50)
    assert read_video(video, 8, 25).mean((1, 2)).argmax(1).tolist() == [0] * 10 + [2] * 15
    (tmp_path / "frames").mkdir()
    for place in range(12):
        Image.new("L", (5, 3), place).save(tmp_path / f"frames/f{place}.png")
    for path in (tmp_path / "frames", tmp_path / "frames/*.png"):
        assert read_video(path, 8, 25)[:, 0, 0, 0].tolist() == list(range(12))


def test_a_real_video_is_read(real_data):
    frames = read_video(real_data("formats/asl_house.mp4"), 32, 25)
    assert frames.shape[1:] == (32, 32, 3)
    assert len(frames) > 10
    assert frames.std(0).max() > 10


@given(st.integers(0, 999))
def test_views_and_augmentations_keep_the_signing_in_order(seed):
    rng, ramp = np.random.default_rng(seed), np.arange(20, dtype=np.uint8)
    view = VideoFrames(resize=12, crop=8).view(np.tile(ramp[:, None, None, None], (1, 12, 12, 3)), rng)
    assert view.shape[1:] == (8, 8, 3)
    assert 16 <= len(view) <= 24
    stretched = SignTempo(pieces=3).apply(np.float32(ramp)[:, None], rng, 0.0)[:, 0]
    assert (stretched[0], stretched[-1]) == (0, pytest.approx(19))
    assert (np.diff(stretched) > 0).all()
    points = rng.normal(size=(5, 4))
    turned = SignAffine(scale=1, degrees="0~90").apply(points, rng, 0.0)
    np.testing.assert_allclose(np.hypot(*turned[:, :2].T), np.hypot(*points[:, :2].T))


@pytest.mark.parametrize(
    ("keys", "tasks"),
    [
        ("features gloss text", ("sign2text", "sign2gloss", "gloss2text")),
        ("features gloss", ("sign2gloss",)),
        ("features text", ("sign2text",)),
        ("gloss text", ("gloss2text",)),
    ],
)
def test_data_trains_the_tasks_that_it_has(tmp_path, keys, tasks):
    rows = map(json.loads, write_gestures(tmp_path).read_text().splitlines())
    write_rows(tmp_path / "m.jsonl", [{key: row[key] for key in keys.split()} for row in rows])
    assert prepared(tmp_path, "m.jsonl").derived["model"].tasks == tasks
    assert cli("init", "m.jsonl").stdout.startswith("Wrote m.yaml")
    assert prepare_signs(load_recipe("m.yaml")).derived["model"].tasks == tasks


def test_batches_hold_a_row_for_each_task_and_draw_among_the_copies(sltunet_files, tmp_path):
    np.save("dev.npy", np.full((4, 6), 99))
    write_rows(tmp_path / "dev.jsonl", [{"features": "dev.npy", "text": "regen"}])
    text = {"merges": 0}
    recipe = load_recipe(write_sign_recipe(tmp_path / "r.yaml", FILES, text=text), {"data.dev": "dev.jsonl"})
    data = prepare_signs(recipe)

    def features(record, rng):
        return read_features(record.inputs["features"], int(rng.integers(99)))

    loader = SignLoader(recipe, data.examples, data.tokenizer, features, np.zeros(6, np.float32))
    batch, names = loader.load(0), list(TASKS)

    def rows(group, column):
        pairs = zip(batch[f"{group}/tasks"], batch[f"{group}/{column}"], strict=True)
        return {(names[task], data.tokenizer.decode(tokens)) for task, tokens in pairs}

    assert {("sign2text", "regen im norden"), ("sign2gloss", "regen nord")} < rows("sign", "targets")
    assert {("sign2text", "regen nord"), ("sign2gloss", "")} < rows("sign", "labels")
    assert {("text2text", "<aug> it rains"), ("gloss2text", "sonne")} < rows("text", "inputs")
    assert len({value for step in range(20) for value in loader.load(step)["sign/inputs"][:, 0, 0]}) == 9
    assert loader.load(0, replica=5, replicas=6)["sign/input_lengths"].tolist() == [0]


def test_token_batches_stay_within_their_budget(tmp_path):
    write_rows(tmp_path / "m.jsonl", [{"gloss": "a", "text": "b " * (1 + index % 23)} for index in range(200)])
    recipe = load_recipe(write_sign_recipe(tmp_path / "r.yaml", "m.jsonl"), {"train.batch_tokens": 100})
    data = prepare_signs(recipe)
    loader = SignLoader(recipe, data.examples, data.tokenizer, None, np.zeros(1))
    sizes = [loader.load(step)["text/target_lengths"] for step in range(loader.plan.steps_per_epoch)]
    assert sum(map(len, sizes)) == 200
    assert 90 < max(len(each) * each.max() for each in sizes) <= 100


def test_extra_translation_text_is_never_held_out(sltunet_files, tmp_path):
    recipe = load_recipe(write_sign_recipe(tmp_path / "r.yaml", FILES), {"data.dev": [], "data.dev_share": 0.9})
    data = prepare_signs(recipe)
    assert sorted(each.tasks[0] for each in data.examples) == ["sign2text", "text2text"]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"features": {"name": "log_mel"}}, "features: log_mel is for audio, and sltunet takes features"),
        ({"text": {"name": "bpe"}}, "Its default is joint_bpe"),
        ({"augment": ["speed"]}, "augment.0: speed is for audio"),
        ({"train": {"batch_seconds": 9}}, "batched by batch_tokens"),
        ({"decode": {"hotwords": "a"}}, "decode.hotwords is only for speech"),
        ({"decode": {"task": "text2gloss"}}, "and not text2gloss"),
        ({"export": ["onnx"]}, "onnx is for audio"),
        ({"model": TINY | {"tasks": "text2text"}}, "no training row serves text2text"),
    ],
)
def test_a_recipe_that_mixes_speech_and_signs_is_refused(tmp_path, sections, message):
    with pytest.raises(kasr.KasrError, match=message):
        prepared(tmp_path, str(write_gestures(tmp_path)), **sections)


def test_data_of_the_other_kind_is_refused(tmp_path, tones):
    with pytest.raises(kasr.KasrError, match="a speech model needs audio"):
        kasr.build(write_recipe(tmp_path / "speech.yaml", write_gestures(tmp_path)))
    with pytest.raises(kasr.KasrError, match="this is speech"):
        prepared(tmp_path, str(tones))
    shutil.copy(write_gestures(tmp_path / "v", "video"), "v/m.jsonl")
    with pytest.raises(kasr.KasrError, match="a video needs an embedder"):
        prepared(tmp_path, "v/m.jsonl", decode={"task": "sign2text"})

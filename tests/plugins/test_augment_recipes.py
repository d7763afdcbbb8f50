"""Augmentations in recipes, in training and in `kasr check --preview`."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, assert_same_weights, cli, fit, python, saved_weights, stop_at, write_recipe

import kasr
from kasr import registry
from kasr.contracts import Span
from kasr.data.loader import Loader, timeline
from kasr.data.preparation import output_frames, prepare
from kasr.errors import UsageError
from kasr.nn.front_end import FrontEnd
from kasr.recipe import dump_recipe, load_recipe, parse_overrides
from kasr.tasks.speech.loading import stage_reader
from kasr.tasks.speech.network import augmenter

TFIO = ["trim[p=0.5,margin_ms=20]", "fade[p=0.5]"] if sys.version_info < (3, 13) else []
EVERY = [
    "add[p=0.5,domain=signal,stddev=0~0.01]",
    "overlay[p=0.5,source=noise,layers=2:1,snr=30:10~5]",
    "reverb[p=0.5,delay=50.0~30.0,decay=10.0:2.0~1.0]",
    "resample[p=0.5,rate=12000:8000~4000]",
    "codec[p=0.5,bitrate=48000:16000]",
    "volume[p=0.5,dbfs=-10:-40]",
    "pitch[p=0.5,pitch=1~0.2]",
    "tempo[p=0.5,factor=1~0.5]",
    "warp[p=0.5,nt=4,nf=1,wt=0.5:1.0,wf=0.1:0.2]",
    "frequency_mask[p=0.5,n=1:3,size=1:5]",
    "time_mask[p=0.5,n=1:3~1,size=20:40~10]",
    "dropout[p=0.5,rate=0.05]",
    "multiply[p=0.5,stddev=0~0.1]",
    *TFIO,
]


@pytest.fixture
def every(tmp_path, tones):
    """A recipe with every augmentation, in a folder other than the working one."""
    (tmp_path / "project/noise").mkdir(parents=True)
    soundfile.write("project/noise/a.wav", np.random.default_rng(0).normal(0, 0.1, 9000), 16000)
    return write_recipe(tmp_path / "project/every.yaml", tones, augment=EVERY)


def augment(recipe, *overrides):
    return [each.model_dump() for each in load_recipe(recipe, parse_overrides(overrides)).augment]


def loader_of(path, overrides=None):
    recipe = load_recipe(path, overrides)
    return Loader(recipe, prepare(recipe).examples, stage_reader(recipe, None, "samples"), "samples")


def features_of(loader, batch, stop="normalized"):
    hook = augmenter(loader, tf.constant(batch["draws"]))
    x, lengths = FrontEnd(loader.recipe.features)(batch["inputs"], batch["lengths"], hook=hook, stop=stop)
    return x.numpy(), lengths.numpy()


def test_the_defaults_are_coquis():
    defaults = {
        "overlay[source=demo:dev]": {"source": "demo:dev", "snr": "3.0", "layers": "1.0"},
        "reverb": {"delay": "20.0", "decay": "10.0"},
        "resample": {"rate": "8000.0"},
        "codec": {"bitrate": "3200.0"},
        "volume": {"dbfs": "3.0103"},
        "pitch": {"pitch": "1.075~0.125"},
        "tempo": {"factor": "1.1", "max_time": -1},
        "warp": {"nt": "1.0", "nf": "1.0", "wt": "0.1", "wf": "0.0"},
        "frequency_mask": {"n": "3.0", "size": "2.0"},
        "time_mask": {"n": "3.0", "size": "10.0", "domain": "spectrogram"},
        "dropout": {"rate": "0.05", "domain": "spectrogram"},
        "add": {"stddev": "5.0", "domain": "features"},
        "multiply": {"stddev": "5.0", "domain": "features"},
    }
    expected = [{"name": text.partition("[")[0], "p": 1, **keys} for text, keys in defaults.items()]
    assert augment("demo", f"augment={' '.join(defaults)}") == expected


@pytest.mark.parametrize(
    "overrides",
    [
        ["augment=[reverb[p=0.5,delay=20:10~2],volume]"],
        ["augment=['reverb[p=0.5,delay=20:10~2]', 'volume[]']"],
        ["augment=reverb[ p = .5, delay = '20:10~2', ] volume"],
        ["augment=reverb[p=0.5,delay=20:10~2],volume"],
        ["augment=[speed,tempo]", "augment.0=reverb[p=0.5,delay=20:10~2]", "augment.1=volume"],
        ["augment.0.p=0.5", "augment=[reverb[delay=20:10~2]]", "augment.1=volume"],
    ],
)
def test_strings_in_overrides(overrides):
    assert augment("demo", *overrides) == augment("demo", "augment=[{name: reverb, p: 0.5, delay: 20:10~2}, volume]")


@pytest.mark.parametrize(
    "text",
    [
        "\n  - reverb[p=0.1,delay=20:10~2]\n  - volume",
        " [reverb[p=0.1,delay=20:10~2], {name: volume}]",
        " [\n  reverb[p=0.1,\n    delay=20:10~2],  # far\n  volume,\n]",
        " reverb[p=0.1,delay=20:10~2] volume",
    ],
)
def test_the_keys_of_string_items_in_a_recipe_can_be_overridden(tmp_path, text):
    (tmp_path / "r.yaml").write_text(f"augment:{text}\ndata: {{train: demo:train}}\nmodel: conformer\n")
    assert augment("r.yaml", "augment.0.p=0.5") == augment("demo", "augment=[reverb[p=0.5,delay=20:10~2],volume]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reverb[p=0.5", "augment.0: 'reverb[p=0.5' is not an item. Write one name[key=value,...]"),
        ("reverb[p=1] volume[p=1]", "is not an item"),
        ("reverb[0.5]", "augment.0: '0.5' is not key=value"),
        ("reverb[p=1,p=0]", "augment.0.p: given twice"),
        ("reverb[p=0,5]", "augment.0.p: expected a valid number"),
        ("reverb[dely=1]", "augment.0.dely: unknown key. Did you mean 'delay'?"),
        ("revreb[p=1]", "Did you mean 'reverb'?"),
        ("overlay[snr=3]", "augment.0.source: missing"),
        ("dropout[rate=5]", "augment.0.rate: expected values from 0 to 1, found '5'"),
        ("tempo[factor=1~1]", "augment.0.factor: expected factors between 0.1 and 10"),
        ("add[domain=mel]", "augment.0.domain: expected 'signal', 'spectrogram' or 'features'"),
        ("warp[nt=1,num_t=2]", "num_t is another name for nt"),
        ("fade[in_ms=-1]", "augment.0.in_ms: expected values of 0 or more"),
    ],
)
def test_a_mistake_in_a_string_is_explained(text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        augment("demo", f"augment.0={text}")


@given(st.floats(-50, 50), st.floats(-50, 50), st.floats(0, 9), st.floats(0, 1))
def test_a_range_round_trips_through_a_string_and_rounds_to_the_nearest_integer(start, end, radius, progress):
    span = Span(start, end, radius)
    assert load_recipe("demo", {"augment": f"volume[dbfs={span}]"}).augment[0].dbfs == span
    drawn = span.draw_integer(np.random.default_rng(0), progress)
    assert type(drawn) is int
    assert abs(drawn - span.draw(np.random.default_rng(0), progress)) <= 0.5


def test_a_source_is_relative_to_the_recipe_or_the_shell_and_is_stored_relative(tmp_path, every):
    assert augment(every)[1]["source"] == str(tmp_path / "project/noise")
    assert augment(every, "augment=[overlay[source=my noise,v2,p=1]]")[0]["source"] == str(tmp_path / "my noise,v2")
    (tmp_path / "stored.yaml").write_text(text := dump_recipe(load_recipe(every), tmp_path))
    assert "source: project/noise" in text
    assert augment("stored.yaml") == augment(every)


def test_augmentations_run_in_stage_order_and_then_in_recipe_order(recipe):
    def run(*items, stop):
        loader = loader_of(recipe, {"augment": items, "train.batch_size": 1, "features.normalize": "none"})
        return features_of(loader, loader.load(0), stop)[0]

    assert run("add[domain=signal,stddev=1]", "volume[dbfs=-100]", stop="samples").max() > 2
    assert run("volume[dbfs=-100]", "volume", stop="samples").max() > 0.9
    assert run("volume", "volume[dbfs=-100]", stop="samples").max() < 1e-4
    assert not run("dropout[rate=1,domain=features]", "add[domain=spectrogram]", stop="normalized").any()


def test_a_clip_is_the_same_in_any_shard_of_a_batch_and_its_padding_is_zeroed(every):
    loader = loader_of(every, {"train.batch_size": 8})
    batch = loader.load(3)
    for row, length in zip(batch["inputs"], batch["lengths"], strict=True):
        row[length:] = np.nan
    together, lengths = features_of(loader, batch)
    for replica, (row, length) in enumerate(zip(together, lengths, strict=True)):
        alone, (own_length,) = features_of(loader, loader.load(3, 0, replica, 8))
        assert own_length == length
        np.testing.assert_allclose(row[:length], alone[0, :length], atol=2e-3)
        assert np.isfinite(row).all()
        assert not row[length:].any()


@given(st.integers(1, 500))
def test_the_shortest_length_is_the_least_that_gives_enough_output_frames(needed):
    recipe = load_recipe("demo")
    frames, samples = (timeline(recipe, stage, needed) for stage in ("spectrogram", "samples"))
    assert (frames.rate, samples.rate) == (50, 16000)
    assert recipe.model.output_length(frames.shortest - 1) < needed <= recipe.model.output_length(frames.shortest)
    assert output_frames(recipe, samples.shortest - 1) < needed <= output_frames(recipe, samples.shortest)


@pytest.mark.parametrize("cache", ["none", "memory"])
def test_tempo_keeps_enough_output_frames_for_every_transcript(recipe, cache):
    items = ["tempo[factor=10]", "tempo[factor=3,max_time=1]"]
    job = kasr.build(recipe, {"augment": items, "train.batch_size": 8, "data.cache": cache})
    loader = job.model.loader
    batch = {name: tf.constant(array) for name, array in loader.load(0).items()}
    hook = augmenter(loader, batch["draws"])
    _, lengths = job.model.network(batch["inputs"], batch["lengths"], start=loader.stage, hook=hook)
    assert sorted(lengths.numpy()) == sorted(example.frames_needed for example in loader.examples)


@pytest.mark.slow
def test_a_moved_run_with_every_augmentation_resumes_bit_identically(tmp_path, every):
    whole = kasr.train(every, out="whole")
    assert sum(line.get("rejected_steps", 0) + line.get("skipped_utterances", 0) for line in whole.metrics) == 0
    kasr.build(every, out="parts").fit([stop_at(2)])
    shutil.move("project", "moved")
    assert "another recipe" in cli("train", "moved/every.yaml", "augment.1.snr=0", "--out", "parts", status=2).stderr
    cli("train", "moved/every.yaml", "--out", "parts")
    assert_same_weights(saved_weights("parts/last"), saved_weights("whole/last"))


def test_two_devices_see_the_same_augmented_clips_as_one(every):
    options = {"train.optimizer": "sgd", "train.max_steps": 3}
    one, two = ([logs["loss"] for logs in fit(every, options | {"train.devices": count})[1]] for count in (1, 2))
    np.testing.assert_allclose(one, two, rtol=1e-4)


def test_a_preview_holds_what_training_loads_at_its_start_and_end(recipe):
    item = "volume[dbfs=-10:-20~3]"
    result = cli("check", recipe, f"augment=[{item},tempo]", "--preview", "new/look", "--json")
    assert json.loads(result.stdout)["problems"] == []
    loader = loader_of(recipe, {"augment": [item, "tempo"], "train.batch_size": 8})
    batch = loader.load(0)
    names = [loader.examples[index].record.id for index in loader.shard(0, 0, 0, 1)]
    loaded = dict(zip(names, batch["inputs"], strict=True))
    pictures = sorted(Path("new/look").glob("*.png"))
    assert len(pictures) == 4
    for picture in pictures:
        assert picture.read_bytes().startswith(b"\x89PNG")
        original, start, end = (
            soundfile.read(picture.with_suffix(f".{n}.wav"))[0] for n in ("original", "start", "end")
        )
        name = f"{picture.stem[3:]}.wav"
        np.testing.assert_array_equal(original, soundfile.read(Path(loader.recipe.data.train[0]).with_name(name))[0])
        np.testing.assert_allclose(start, loaded[name][: len(start)], atol=1e-4)
        np.testing.assert_allclose(end, start * 10**-0.5, atol=1e-4)


def test_a_preview_finds_rare_augmentations_and_replaces_no_file(tmp_path, tones, recipe):
    (tmp_path / "look").mkdir()
    mine = [tmp_path / f"look/01-{clip.stem}.png" for clip in tones.parent.glob("*.wav")]
    for path in mine:
        path.write_text("mine")
    messages = cli("check", recipe, "augment=[reverb,volume[p=0.02],pitch[p=1e-9]]", "--preview", "look").stderr
    assert "Augmented: reverb, volume" in messages
    assert "augment.2 never came up" in messages
    assert {path.read_text() for path in mine} == {"mine"}
    assert len(list(tmp_path.glob("look/02-*.augmented.wav"))) == 1


def test_a_preview_needs_a_recipe_and_a_folder(recipe, tones):
    assert "Give a RECIPE" in cli("check", tones, "--preview", "look", status=2).stderr
    assert "is a file" in cli("check", recipe, "--preview", recipe, status=2).stderr


def test_check_alone_loads_no_tensorflow_and_a_preview_prints_no_noise(every):
    script = f"""
import sys
from kasr.cli import main
arguments = ["check", {str(every)!r}, "model.name=conformer"]
main(arguments, standalone_mode=False)
assert not {{"tensorflow", "keras"}} & set(sys.modules)
main([*arguments, "augment={" ".join(TFIO) or "volume"}", "--preview", "look"], standalone_mode=False)
"""
    assert {line.split()[0] for line in python("-c", script).stderr.splitlines()} == {"tones.csv", "Wrote"}


def test_the_page_has_every_augmentation_and_key_and_its_example_is_valid(tmp_path):
    page, signs = ((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("augmentation", "signs"))
    for entry in (entry for entry in registry.entries("augmentations") if entry.owner == "kasr"):
        row = re.search(rf"^\| `{entry.name}` \|.*", page + signs, re.MULTILINE)[0]
        assert {key for key in entry.load().model_fields if f"`{key}`" not in row} <= {"name", "p"}
    example = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "r.yaml").write_text(f"data: {{train: demo:train}}\nmodel: conformer\n{example}")
    assert len(augment("r.yaml")) == 4

    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], plugin := {"__name__": "page"})
    hush = plugin["Hush"](ms=20)
    draws = [hush.draw(np.random.default_rng(0), 0, timeline(load_recipe("demo"), hush.stage, 1)), [0]]
    found, _ = hush.transform(tf.ones((2, 3, 1)), tf.constant([3, 3]), tf.constant(np.array(draws), tf.float32))
    np.testing.assert_array_equal(found[..., 0], [[0, 1, 1], [1, 1, 1]])

"""`init.from`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import FROZEN, ROOT, TINY_CONFORMER, assert_same_weights, cli, fit, saved_weights, write_recipe

import kasr
from kasr.errors import UsageError
from kasr.nn.network import get_weights
from kasr.runs import Bundle, model_folder
from kasr.testing import write_tones

SOURCE = FROZEN / "format-1/conformer/model"


@pytest.fixture
def recipe(tmp_path, tones):
    return write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER, init={"from": str(SOURCE)})


@pytest.mark.parametrize("alphabet", ["cb a", "abxc", "xcab"])
def test_outputs_follow_their_symbols_into_a_new_alphabet(recipe, tones, alphabet, capsys):
    model, old = kasr.build(recipe, {"text.alphabet": alphabet}).model.inference_model, kasr.load(SOURCE)
    assert kasr.evaluate(model, tones).wer == 0
    for index, token in enumerate(old.tokenizer.tokens):
        found = model.network.model.head.kernel[:, model.tokenizer.tokens.index(token)]
        np.testing.assert_array_equal(found, old.network.model.head.kernel[:, index])
    said = capsys.readouterr().err
    assert "loaded: block_0, front_end, head, projection, subsampling" in said
    assert ("5 of 6; new: x" if "x" in alphabet else "5 of 5") in said


def test_fine_tuning_learns_one_more_symbol(recipe, tmp_path):
    manifest = write_tones(tmp_path / "new", ["ab", "ca", "bc", "cab", "ba", "a"])
    header, *rows = manifest.read_text().splitlines()
    manifest.write_text("\n".join([header, *(row.replace("c", "ç") for row in rows)]), "utf-8")
    model, _ = fit(recipe, {"data.train": manifest, "data.dev": manifest, "train.max_steps": 40})
    assert kasr.evaluate(model.inference_model, manifest).wer == 0
    assert kasr.evaluate(SOURCE, manifest).wer == 0.5


def test_dropped_layers_start_afresh_and_frozen_ones_stay(recipe, capsys):
    overrides = {"init.drop": "head", "init.freeze": ["subsampling", "block_*/convolution"], "model.blocks": 2}
    fresh = get_weights(kasr.build(recipe, {"init": None, "model.blocks": 2}).model.network)
    first, old = get_weights(kasr.build(recipe, overrides).model.network), saved_weights(SOURCE)
    for name, array in first.items():
        np.testing.assert_array_equal(array, (fresh if "head" in name or "block_1" in name else old)[name], name)
    said = capsys.readouterr().err
    assert "reset, as init.drop asks: head" in said
    assert "reset, as the source lacks them: block_1" in said
    assert "frozen at random values: block_1" in said

    last = get_weights(fit(recipe, overrides)[0].network)
    still = {name for name in last if np.array_equal(last[name], first[name])}
    assert still == {name for name in last if any(each in name for each in ("front_end", "subsampling", "convolution"))}


def test_a_norm_in_the_head_is_loaded_whole_whatever_the_alphabet(tmp_path, tones):
    source = ROOT / "tests/wav2vec2_reference/large"
    bundle = Bundle.read(model_folder(source))
    sections = {"model": bundle.model, "features": bundle.features, "init": {"from": str(source)}}
    found = get_weights(kasr.build(write_recipe(tmp_path / "large.yaml", tones, **sections)).model.network)
    for name in ("model/head/norm/gamma", "model/head/norm/beta"):
        np.testing.assert_array_equal(found[name], saved_weights(model_folder(source))[name])


@pytest.mark.parametrize(("optimizer", "devices"), [("adamw", 1), ("sgd", 2)])
def test_a_layers_factor_acts_as_its_learning_rate(tmp_path, tones, optimizer, devices):
    recipe = write_recipe(tmp_path / "toy.yaml", tones)
    one_step = {"train.max_steps": 1, "train.optimizer": optimizer, "train.devices": devices, "train.weight_decay": 0.5}
    plain, faster = (get_weights(fit(recipe, one_step | {"train.learning_rate": lr})[0].network) for lr in (0.01, 0.03))
    found = get_weights(fit(recipe, one_step | {"train.layer_factors": {"h*": 3, "hidden": 1}})[0].network)
    assert_same_weights(found, plain | {name: faster[name] for name in faster if "head" in name}, atol=1e-6)
    assert np.abs(found["model/head/kernel"] - plain["model/head/kernel"]).max() > 1e-3


def test_a_run_resumes_after_its_source_is_gone(tmp_path, tones):
    kasr.train(write_recipe(tmp_path / "first.yaml", tones))
    recipe = write_recipe(tmp_path / "second.yaml", tones, init={"from": "runs/first", "freeze": "hidden"})
    kernel = saved_weights("runs/first/best")["model/hidden/kernel"]
    assert "Starting from" in cli("train", recipe).stderr
    assert "from: ../first" in Path("runs/second/recipe.yaml").read_text()
    shutil.rmtree("runs/first")
    assert "Resuming from step 6" in cli("train", recipe, "train.max_steps=8").stderr
    np.testing.assert_array_equal(saved_weights("runs/second/last")["model/hidden/kernel"], kernel)


def test_other_features_are_measured_anew_with_a_warning(recipe, capsys):
    found = get_weights(kasr.build(recipe, {"features.min_hz": 300}).model.network)
    assert "features.min_hz differ" in capsys.readouterr().err
    assert not np.allclose(found["front_end/normalizer/mean"], saved_weights(SOURCE)["front_end/normalizer/mean"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"init.from": "nowhere"}, "init.from: .*no such folder"),
        ({"init.from": SOURCE.with_name("export")}, "is an export"),
        ({"init.drop": "blocks"}, "no layer 'blocks'. It has: block_0"),
        ({"train.layer_factors": {"top": 2}}, "train.layer_factors: the model has no layer 'top'"),
        ({"init.freeze": "*"}, "every layer is frozen"),
        ({"model.name": "toy"}, "fits this model. Copy its section, model: {name: conformer"),
    ],
)
def test_mistakes_are_named(recipe, overrides, message):
    with pytest.raises(UsageError, match=message):
        kasr.build(recipe, overrides)

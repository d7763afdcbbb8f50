import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kasr.contracts import Span
from kasr.errors import UsageError
from kasr.recipe import dump_recipe, find_recipe, load_recipe, packaged_recipes, parse_overrides, yaml12
from kasr_plugins.spoken_lake.recipe import load_agent_recipe


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("20:10", "20:10"),
        ("no", "no"),
        ("1e-3", 0.001),
        ("010", 10),
        ("true", True),
        ("~", None),
        ("1~0.1", "1~0.1"),
        ("2026-01-02", "2026-01-02"),
    ],
)
def test_scalars_are_those_of_yaml_1_2(text, value):
    parsed = yaml12.parse(f"key: {text}", "test")["key"]
    assert (parsed, type(parsed)) == (value, type(value))


@given(
    st.one_of(
        st.text(),
        st.sampled_from(["1e-3", "no", "20:10", "null", "007"]),
        st.integers(),
        st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_any_scalar_round_trips_through_yaml(value):
    assert yaml12.parse(yaml12.dump({"key": value}), "test") == {"key": value}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "train.epoch: unknown key. Did you mean 'epochs'?"),
        ("trian.epochs=3", "trian: unknown key. Did you mean 'train'?"),
        ("model.widht=3", "model.widht: unknown key. Did you mean 'width'?"),
        ("train.plateau.patince=3", "train.plateau.patince: unknown key. Did you mean 'patience'?"),
        ("augment.0.facter=1", "augment.0.facter: unknown key. Did you mean 'factor'?"),
        ("model.name=conformr", "model.name: 'conformr' is not among the installed models. Did you mean 'conformer'?"),
        ("train.epochs=0", "train.epochs: expected greater than 0, found 0"),
        ("train.devices=two", "train.devices: expected 'auto' or a number"),
        ("model.heads=7", "multiple of heads (7)"),
        ("augment.0.factor=fast", "augment.0.factor: expected a number, or a range"),
        ("augment.7.p=1", "'7' is not a place in this list of 5"),
        ("train.epochs.x=1", "cannot be set inside the single value"),
        ("data.train=null", "data.train"),
        ("train", "Write KEY=VALUE"),
    ],
)
def test_a_mistake_names_its_key(override, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_recipe("demo", parse_overrides([override]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: conformer\nmodel: conformer", r"bad.yaml:2: .*'model' is given twice"),
        ("data:\n\ttrain: a.csv", "bad.yaml:2: .*not tabs"),
        ("data: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- a", "mapping of sections"),
        ("data: {train: a.csv}", "model.name: missing"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_recipe("bad.yaml")


def test_overrides():
    overrides = ["text.size=40", "text.name=bpe", "augment.0.p=0.5", "augment.5.name=speed", "train.batch_size=4"]
    recipe = load_recipe("demo", parse_overrides(overrides))
    assert (recipe.text.name, recipe.text.size) == ("bpe", 40)
    assert [each.p for each in recipe.augment] == [0.5, 0.3, 0.1, 1, 1, 1]
    assert (recipe.train.batch_size, recipe.train.batch_seconds) == (4, None)


def test_a_new_name_resets_its_section_and_the_same_name_does_not():
    assert load_recipe("librispeech_conformer", {"text.name": "char"}).text.name == "char"
    assert load_recipe("demo", {"model.name": "conformer"}).model.blocks == 2


def test_paths_are_relative_to_the_recipe_or_to_the_shell(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/r.yaml").write_text("data: {train: a.csv, test: 'an4:test'}\nmodel: conformer")
    recipe = load_recipe("sub/r.yaml", {"data.dev": "b.csv"})
    assert recipe.data.train + recipe.data.dev == (str(tmp_path / "sub/a.csv"), str(tmp_path / "b.csv"))

    (tmp_path / "stored.yaml").write_text(text := dump_recipe(recipe, tmp_path))
    assert str(tmp_path) not in text
    assert load_recipe("stored.yaml").model_dump() == recipe.model_dump()


@pytest.mark.parametrize("name", packaged_recipes())
def test_every_packaged_recipe_is_found_and_valid(name):
    assert find_recipe(name) == find_recipe(f"recipes/{name}.yaml")
    load = load_agent_recipe if name.startswith("lake_") else load_recipe
    assert load(name).data.test


def test_a_range_draws_around_a_centre_that_follows_progress():
    rng, span = np.random.default_rng(0), Span.parse("20:10~2")
    draws = [span.draw(rng, 0.25) for _ in range(500)]
    assert 15.5 <= min(draws) < 15.6
    assert 19.4 < max(draws) <= 19.5
    assert Span.parse(str(span)) == span

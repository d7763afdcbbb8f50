"""The docs against the code."""

import importlib
import inspect
import re
import tomllib

import pytest
from support import ROOT, keys_of, page

from kasr import callbacks, registry
from kasr.recipe import Data, Init, Train, load_recipe
from kasr.recipe.schema import SignDecode, SpeechDecode

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_every_recipe_key_is_documented():
    kinds = ("models", "features", "tokenizers", "exporters")
    plugins = [entry.load() for kind in kinds for entry in registry.entries(kind) if entry.owner == "kasr"]
    keys = {key for options in (Data, SpeechDecode, SignDecode, Init, Train, *plugins) for key in keys_of(options)}
    manual = "".join(page(f"{name}.md") for name in ("recipes", "models", "pretrained", "decoding", "signs"))
    assert {key for key in keys if f"`{key}`" not in manual} == set()


def test_the_example_recipe_is_valid(tmp_path):
    (tmp_path / "r.yaml").write_text(re.search(r"```yaml\n(.*?)```", page("recipes.md"), re.DOTALL)[1])
    assert load_recipe("r.yaml").model.blocks == 16


def test_the_migration_guides_recipes_are_valid_and_its_keys_exist(tmp_path):
    def paths(value, prefix=""):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield f"{prefix}{key}"
            yield from paths(item, f"{prefix}{key}.") if isinstance(item, dict | list) else ()

    known = set()
    optional = {"train.plateau": {}, "train.early_stopping": {}, "init.from": "x"}
    for text in re.findall(r"```yaml\n(.*?)```", page("migrating.md"), re.DOTALL):
        (tmp_path / "r.yaml").write_text(text, "utf-8")
        recipe = load_recipe("r.yaml", optional | {"export": ["coqui"] * ("deepspeech" in text)})
        known |= set(paths(recipe.model_dump(mode="json", by_alias=True)))
    known |= set(paths(load_recipe("phoenix_sltunet", optional).model_dump(mode="json", by_alias=True)))
    named = re.findall(r"`((?:data|text|features|model|init|decode|train|export)\.[\w.]+)", page("migrating.md"))
    assert set(named) - known == {"model.tflite"}


def commands():
    for name in registry.names("commands"):
        command = registry.load("commands", name)
        subcommands = {f"{name} {each}": own for each, own in getattr(command, "commands", {}).items()}
        yield from (subcommands or {name: command}).items()


@pytest.mark.parametrize(("name", "command"), [pytest.param(*pair, id=pair[0]) for pair in commands()])
def test_every_command_and_flag_is_documented(name, command):
    row = re.search(rf"^\| `kasr {name}\b.*", page("commands.md"), re.MULTILINE)[0]
    flags = {flag for each in command.params for flag in each.opts + each.secondary_opts if flag.startswith("--")}
    assert set(re.findall(r"--[\w-]+", row.split("` |")[0])) == flags - {"--verbose"}


def test_callbacks_are_documented_with_their_arguments():
    for name in set(callbacks.__all__) - {"Callback", "Evaluation"}:
        assert f"`{name}({', '.join(inspect.signature(getattr(callbacks, name)).parameters)})`" in page("library.md")


def test_the_tutorial_shows_the_example_as_it_is():
    example = ROOT / "examples/kasr-tdnn"
    for path in (example / "pyproject.toml", *example.glob("kasr_tdnn/*.py")):
        assert path.read_text() in page("plugins.md")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", path.read_text("utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], target


def test_the_plugins_surface_is_documented():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][-1]
    listed = re.findall(r"`(kasr[\w.]*)`", page("plugins.md").partition("## What a plugin may import")[2])
    assert {each.rpartition(" ")[2] for each in contract["ignored_imports"]} < set(listed)
    for module in listed:
        importlib.import_module(module)

"""Loads a YAML file and overrides into a validated `Recipe`, and writes one back to YAML."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from kasr import registry
from kasr.contracts import Features, Model, Options
from kasr.errors import KasrError, UsageError, suggest
from kasr.io import storage
from kasr.recipe import yaml12
from kasr.recipe.objectives import Objective, Transducer
from kasr.recipe.overrides import apply_overrides, parse_item, split_items
from kasr.recipe.schema import BATCH_KEYS, DECODE_KEYS, Decode, Recipe, SignDecode, SpeechDecode

D = TypeVar("D", bound=Decode)
#: The kind of plugin that each section of a recipe names.
_SINGLE = {"text": "tokenizers", "features": "features", "model": "models"}
_LISTED = {"augment": "augmentations", "export": "exporters"}


def packaged_recipes() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # An editable install has no packaged copy: there the recipes lie beside the source.
    folder = next(path for path in (package / "packaged_recipes", package.parent / "recipes") if path.is_dir())
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_recipe(recipe: str | os.PathLike[str]) -> Path:
    """Returns the file itself, or else the packaged recipe that `NAME` or `recipes/NAME.yaml` refers to."""
    path, packaged = Path(recipe), packaged_recipes()
    if path.is_file():
        return path
    if path.parent in (Path(), Path("recipes")) and path.suffix in ("", ".yaml") and path.stem in packaged:
        return packaged[path.stem]
    raise UsageError(f"{recipe}: no such file or packaged recipe. {suggest(path.stem, packaged)}")


def load_recipe(
    recipe: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None, stored: bool = False
) -> Recipe:
    """Loads and validates a recipe. `stored` means that kasr wrote it, perhaps before some of today's keys existed."""
    path = find_recipe(recipe)
    values = read_sections(path)
    with _located_at(recipe):
        return check_recipe(values, overrides, path.parent, stored)


def check_recipe(
    sections: Mapping[str, Any], overrides: Mapping[str, Any] | None = None, base: Path = Path(), stored: bool = False
) -> Recipe:
    """Validates the sections of a recipe, whose paths are relative to `base`."""
    values = {key: _expand_shorthand(key, value) for key, value in {**dict.fromkeys(_LISTED), **sections}.items()}
    changes = {key: _expand_shorthand(key, value) for key, value in (overrides or {}).items()}
    return _check(apply_overrides(values, changes), base.resolve(), stored)


def check_speech_model(model: Any, features: Any, stored: bool = False) -> tuple[Model, Features]:
    """Validates the `model` and `features` sections on their own, as they would be in a recipe."""
    sections = {"data": {"train": "unused"}, "model": model, "features": features}
    if (takes := choose("models", model, "model", stored=stored).takes) != "audio":
        raise UsageError(f"{model['name']} takes {takes}, and only a speech model can be made without a recipe.")
    recipe = check_recipe(sections, stored=stored)
    return recipe.model, recipe.features


def load_other_recipe(
    recipe: str | os.PathLike[str], overrides: Mapping[str, Any] | None, schema: Callable[[dict], type[Options]]
) -> Any:
    """Loads a recipe for a plugin's own command. `schema` takes its sections, and returns the class to check them."""
    path = find_recipe(recipe)
    values = read_sections(path)
    with _located_at(recipe):
        values = {key: each for key, each in apply_overrides(values, overrides or {}).items() if each is not None}
        return validate_section(schema(values), values, [], path.parent.resolve())


def check_decode(kind: type[D], values: Any, base: Path = Path()) -> D:
    """Validates a `decode` section, whose paths are relative to `base`."""
    if not isinstance(values, Mapping):
        raise UsageError(f"decode: expected a section of keys, found {values!r}.")
    # Format 1 stored the keys of both kinds of model, each at its default. That of `bleu_tokenize` was 13a.
    foreign = [key for key in values if key in DECODE_KEYS and key not in kind.model_fields]
    for key in foreign:
        if values[key] not in (DECODE_KEYS[key].model_fields[key].default, [], "13a"):
            raise UsageError(f"decode.{key} is only for {DECODE_KEYS[key].kind} models.")
    return validate_section(kind, {key: value for key, value in values.items() if key not in foreign}, ["decode"], base)


def stored_decode(kind: type[D], values: Mapping[str, Any], base: Path = Path()) -> D:
    """Validates the `decode` section of a `kasr.json`, ignoring its notes, such as what it was tuned for."""
    return check_decode(kind, {key: value for key, value in values.items() if key in kind.model_fields}, base)


def check_task(section: Any, own: str) -> Objective:
    """Validates a `task` section, for a model whose own task is `own`. A CTC model can also be a transducer."""
    if not isinstance(section, Mapping):
        raise UsageError(f"task: expected a name or a section of keys, found {section!r}.")
    name, choices = section.get("name") or own, ["ctc", "transducer"] if own == "ctc" else [own]
    if name not in choices:
        raise UsageError(f"task: this model's task is {' or '.join(choices)}, found {name!r}.")
    if name == "ctc" and (others := [key for key in section if key != "name" and key in Transducer.model_fields]):
        raise UsageError(f"task.{others[0]}: this is for a transducer. Add task.name: transducer.")
    return validate_section(
        Transducer if name == "transducer" else Objective, {**section, "name": name}, ["task"], Path()
    )


def dump_recipe(recipe: Options, folder: Path) -> str:
    """Returns every option as YAML, with paths relative to `folder`."""
    return yaml12.dump(recipe.model_dump(mode="json", by_alias=True, context={"base": folder.resolve()}))


def choose(kind: str, section: Any, key: str, base: Path = Path(), stored: bool = False) -> Any:
    """Returns the plugin that `section` names, with that section's options. `key` names the section in messages."""
    if isinstance(section, str):
        section = {"name": section}
    if not isinstance(section, Mapping) or not isinstance(section.get("name"), str):
        raise UsageError(f"{key}.name: missing. Choose from: {', '.join(registry.names(kind))}.")
    with _located_at(f"{key}.name"):
        plugin = registry.load(kind, section["name"])
    return validate_section(plugin, section, [key], base, stored)


@contextlib.contextmanager
def _located_at(location: object) -> Iterator[None]:
    """Starts the message of any `UsageError` with the file or key that it concerns."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{location}: {error}") from error


def read_sections(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > 4 * yaml12.MAX_CHARACTERS:
        raise UsageError(f"{path}: this is too large to be a recipe. Give a YAML file, as `kasr init` writes one.")
    try:
        values = yaml12.parse(storage.read_text(path), str(path))
    except KasrError as error:
        raise UsageError(str(error)) from error
    if not isinstance(values, dict):
        raise UsageError(f"{path}: a recipe is a mapping of sections. `kasr recipes demo` prints one.")
    return values


def _expand_shorthand(key: str, value: Any) -> Any:
    """Turns `conformer` and `reverb[p=0.5]` into sections with a `name`, so that overrides can set their keys."""
    if key in (*_SINGLE, "task") and isinstance(value, str):
        return {"name": value}
    if key in _LISTED:
        value = split_items(value) if isinstance(value, str) else value or []
        items = value if isinstance(value, list | tuple) else [value]
        return [_expand_shorthand(f"{key}.{index}", item) for index, item in enumerate(items)]
    if str(key).rpartition(".")[0] in _LISTED and isinstance(value, str):
        return parse_item(value, key)
    return value


def _check(values: dict[str, Any], base: Path, stored: bool) -> Recipe:
    unknown = [key for key in values if key not in Recipe.model_fields]
    for key in unknown:
        if key in registry.names("commands"):
            raise UsageError(f"{key}: this section makes it a recipe for `kasr {key}`. See `kasr {key} --help`.")
    if unknown:
        raise UsageError(f"{unknown[0]}: unknown key. {suggest(str(unknown[0]), Recipe.model_fields)}")
    values = {key: section for key, section in values.items() if section is not None}
    model = values["model"] = choose("models", values.get("model", {}), "model", base, stored)
    for key, deciding in {"text": ("name",), "features": ("name",), "train": BATCH_KEYS}.items():
        section = values.setdefault(key, {})
        if isinstance(section, dict) and all(section.get(each) is None for each in deciding):
            values[key] = model.defaults[key] | {name: each for name, each in section.items() if name not in deciding}
    for key in ("text", "features"):
        values[key] = choose(_SINGLE[key], values[key], key, base, stored)
    for key, kind in _LISTED.items():
        items = values.get(key, [])
        values[key] = [choose(kind, item, f"{key}.{index}", base) for index, item in enumerate(items)]
    decode = check_decode(SpeechDecode if model.takes == "audio" else SignDecode, values.get("decode", {}), base)
    task = check_task(values.get("task", {}), model.task)
    recipe: Recipe = validate_section(Recipe, values | {"decode": decode, "task": task}, [], base)
    if "decode" not in values:
        recipe.model_fields_set.remove("decode")  # A run records which keys were given.
    others = {"features": ((recipe.features.takes,), recipe.features), "text": (recipe.text.takes, recipe.text)}
    others |= {f"augment.{index}": (each.takes, each) for index, each in enumerate(recipe.augment)}
    for key, (takes, plugin) in others.items():
        if model.takes not in takes:
            default = f" Its default is {model.defaults[key]['name']}." if key in model.defaults else ""
            raise UsageError(
                f"{key}: {plugin.name} is for {' or '.join(takes)}, and {model.name} takes {model.takes}.{default}"
            )
    if recipe.train.build_lm and (model.takes != "audio" or recipe.decode.lm or recipe.decode.grammar):
        raise UsageError("train.build_lm: this is for speech with no decode.lm or grammar. Leave one of them out.")
    if recipe.text.inherits and not recipe.init:
        raise UsageError(f"text: {recipe.text.name} are the tokens of the model that init.from names. Add that key.")
    model.check(recipe)
    for index, exporter in enumerate(recipe.export):
        with _located_at(f"export.{index}"):
            exporter.check(recipe.model, recipe.features, recipe.text)
            exporter.check_task(recipe.task.name)
    return recipe


def validate_section(
    options: type[BaseModel], values: Mapping[str, Any], parents: list[str], base: Path, stored: bool = False
) -> Any:
    try:
        return options.model_validate(dict(values), context={"base": base, "stored": stored})
    except ValidationError as error:
        first = error.errors()[0]
        location = [*parents, *map(str, first["loc"])]
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] == "unknown_key":
            location.append(first["ctx"]["key"])
        elif first["type"] == "missing":
            message = "missing. Add this key."
        elif first["type"] == "model_type":
            message = f"expected a section of keys, found {first['input']!r}."
        else:
            found = "" if isinstance(first["input"], dict) else f", found {first['input']!r}"
            message = f"{message.replace('Input should be', 'expected')}{found}."
            if re.fullmatch(r"-?\d+,\d+", str(first["input"])):
                message += " Write a number with a decimal point, and no comma."
        raise UsageError(f"{'.'.join(location)}: {message}") from error

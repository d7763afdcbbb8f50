"""The short forms of a recipe's values: `KEY=VALUE` overrides, and Coqui STT's `name[key=value,...]` list items."""

import copy
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kasr.errors import UsageError
from kasr.recipe import yaml12
from kasr.recipe.paths import FromShell
from kasr.recipe.schema import BATCH_KEYS

_ITEM = re.compile(r"([\w.-]+)\s*(?:\[(.*)\])?", re.DOTALL)
#: A comma ends a value only before the next key, so that a path may contain a comma.
_BEFORE_KEY = re.compile(r",(?=\s*\w+\s*=)")


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not key or not equals:
            raise UsageError(f"'{argument}' is not an override. Write KEY=VALUE, as in train.epochs=3.")
        overrides[key] = yaml12.parse(value, f"The value of {key}")
    return overrides


def apply_overrides(recipe: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    recipe = copy.deepcopy(recipe)
    # A new name empties its section, so names go first, whatever order they were typed in.
    for key in sorted(overrides, key=lambda key: (key.count("."), not key.endswith(".name"))):
        *parents, last = key.split(".")
        section: Any = recipe
        for part in parents:
            slot = _slot(section, part, key)
            if section[slot] is None:
                section[slot] = {}
            section = section[slot]
        slot, value = _slot(section, last, key), _from_shell(overrides[key])
        if last == "name" and section[slot] not in (None, value):
            section.clear()
        if parents == ["train"] and last in BATCH_KEYS and value is not None:
            for other in BATCH_KEYS:
                if f"train.{other}" not in overrides:
                    section.pop(other, None)
        section[slot] = value
    return recipe


def split_items(text: str) -> list[str]:
    """Splits a list that is written as one string, with its items separated by spaces or commas."""
    return re.findall(r"[^\s,\[]*\s*\[.*?(?:\](?=[\s,]|$)|$)|[^\s,]+", text, re.DOTALL)


def parse_item(text: str, location: str) -> dict[str, str]:
    """Parses `name[key=value,...]` into a section. Its values stay strings, which the plugin's options convert."""
    example = "Write one name[key=value,...], as in reverb[p=0.5,delay=20~5]."
    match = _ITEM.fullmatch(text.strip())
    if not match or len(split_items(text)) > 1:
        raise UsageError(f"{location}: '{text}' is not an item. {example}")
    section = {"name": match[1]}
    for pair in filter(None, _BEFORE_KEY.split((match[2] or "").strip().removesuffix(","))):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and value):
            raise UsageError(f"{location}: '{pair.strip()}' is not key=value. {example}")
        if key in section:
            raise UsageError(f"{location}.{key}: given twice. Remove one.")
        section[key] = value[1:-1] if value[0] == value[-1] in "'\"" else value
    return section


def _slot(section: Any, part: str, key: str) -> Any:
    """Returns the dict key or list index that `part` names, creating it if it is new."""
    if isinstance(section, dict):
        section.setdefault(part, None)
        return part
    if not isinstance(section, list):
        raise UsageError(f"{key}: '{part}' cannot be set inside the single value '{section}'.")
    if not part.isdecimal() or int(part) > len(section):
        raise UsageError(
            f"{key}: '{part}' is not a place in this list of {len(section)}. Count from 0; {len(section)} adds an item."
        )
    if int(part) == len(section):
        section.append(None)
    return int(part)


def _from_shell(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return FromShell(value)
    if isinstance(value, Mapping):
        return {key: _from_shell(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_from_shell(item) for item in value]
    return value

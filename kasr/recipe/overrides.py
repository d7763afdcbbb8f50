"""`KEY=VALUE` overrides, applied to a recipe before it is checked."""

import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any

from kasr.errors import UsageError
from kasr.recipe import yaml12
from kasr.recipe.paths import FromShell
from kasr.recipe.schema import BATCH_KEYS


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
            for rival in BATCH_KEYS:
                if f"train.{rival}" not in overrides:
                    section.pop(rival, None)
        section[slot] = value
    return recipe


def _slot(section: Any, part: str, key: str) -> Any:
    """The dict key or list index that `part` names, created if it is new."""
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

"""Recipes: plain YAML, checked in full before anything heavy is imported."""

from kasr.recipe.loading import (
    check_decode,
    choose,
    dump_recipe,
    find_recipe,
    load_data_section,
    load_other_recipe,
    load_recipe,
    packaged_recipes,
)
from kasr.recipe.overrides import parse_overrides
from kasr.recipe.schema import Data, Decode, Init, Recipe, Train

__all__ = [
    "Data",
    "Decode",
    "Init",
    "Recipe",
    "Train",
    "check_decode",
    "choose",
    "dump_recipe",
    "find_recipe",
    "load_data_section",
    "load_other_recipe",
    "load_recipe",
    "packaged_recipes",
    "parse_overrides",
]

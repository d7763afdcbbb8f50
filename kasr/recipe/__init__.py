"""Recipes: plain YAML, checked in full before anything heavy is imported."""

from kasr.recipe.backends import chosen_backend, gpu_name
from kasr.recipe.loading import choose, dump_recipe, find_recipe, load_other_recipe, load_recipe, packaged_recipes
from kasr.recipe.overrides import parse_overrides
from kasr.recipe.paths import FromShell, Source, Sources, absolute, listed
from kasr.recipe.schema import BelowOne, Data, Init, Recipe, Train

__all__ = [
    "BelowOne",
    "Data",
    "FromShell",
    "Init",
    "Recipe",
    "Source",
    "Sources",
    "Train",
    "absolute",
    "choose",
    "chosen_backend",
    "dump_recipe",
    "find_recipe",
    "gpu_name",
    "listed",
    "load_other_recipe",
    "load_recipe",
    "packaged_recipes",
    "parse_overrides",
]

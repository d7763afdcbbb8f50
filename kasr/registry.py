"""Finds plugins by kind and name. Built-in plugins are entry points, exactly like third-party ones."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any, TypeVar

from kasr.errors import KasrError, UsageError, suggest

KINDS = (
    *("models", "tasks", "inference_models", "features", "tokenizers", "augmentations", "corpora"),
    *("importers", "converters", "exporters", "runners", "estimators", "commands"),
)

T = TypeVar("T")


@dataclass(frozen=True)
class Entry:
    """A plugin that has not been imported yet."""

    kind: str
    name: str
    owner: str
    version: str
    load: Callable[[], Any]
    #: False if `register` added it, in which case other processes cannot find it.
    installed: bool = True


_decorated: dict[tuple[str, str, str], Entry] = {}


@functools.cache
def _installed() -> list[Entry]:
    points = metadata.entry_points()

    @functools.cache
    def owner(package: metadata.Distribution) -> tuple[str, str]:
        return package.name, package.version  # Each reading parses the package's whole README.

    return [
        Entry(kind, point.name, *owner(point.dist), point.load)
        for kind in KINDS
        for point in points.select(group=f"kasr.{kind}")
        if point.dist
    ]


def register(kind: str, name: str) -> Callable[[T], T]:
    """A decorator that adds a plugin to this process. Running the same module or cell again replaces it."""
    if kind not in KINDS:
        raise UsageError(f"There is no kind of plugin called '{kind}'. {suggest(kind, KINDS)}")

    def add(plugin: T) -> T:
        owner = getattr(plugin, "__module__", "__main__")
        _decorated[kind, name, owner] = Entry(kind, name, owner, "0", lambda: plugin, installed=False)
        return plugin

    return add


def entries(kind: str) -> list[Entry]:
    """Lists every plugin of one kind, without importing any."""
    found = [entry for entry in [*_installed(), *_decorated.values()] if entry.kind == kind]
    return sorted(found, key=lambda entry: entry.name)


def names(kind: str) -> list[str]:
    return sorted({entry.name for entry in entries(kind)})


def find(kind: str, name: str) -> Entry:
    matches = [entry for entry in entries(kind) if entry.name == name]
    if not matches:
        raise UsageError(f"'{name}' is not among the installed {kind}. {suggest(name, names(kind))}")
    if len(matches) > 1:
        owners = " and ".join(entry.owner for entry in matches)
        raise KasrError(f"{owners} both add '{name}' to the {kind}. Remove or rename one.")
    return matches[0]


def load(kind: str, name: str) -> Any:
    entry = find(kind, name)
    try:
        return entry.load()
    except KasrError:
        raise
    except Exception as error:
        raise KasrError(
            f"The plugin '{name}' of {entry.owner} does not import ({type(error).__name__}: {error}). "
            f"Reinstall {entry.owner}."
        ) from error

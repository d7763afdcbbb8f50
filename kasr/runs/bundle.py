"""`kasr.json`: what a model or export folder holds. It is written last, and so marks the folder complete."""

import os
import re
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from kasr import registry
from kasr.contracts import Imported, Inputs, Model, Text
from kasr.contracts.models import WHOLE_SECONDS
from kasr.errors import KasrError, UsageError
from kasr.io import storage
from kasr.recipe import Recipe, choose
from kasr.recipe.loading import check_task
from kasr.recipe.objectives import Objective
from kasr.recipe.paths import names_corpus
from kasr.version import __version__

FORMAT_VERSION = 2
MARKER = "kasr.json"
WEIGHTS = "model.weights.h5"
#: Sections of `kasr.json`, and those of their keys that can name a file.
_FILE_FIELDS = {"decode": ("lm", "lexicon", "grammar"), "export": ("file",), "text": ("alphabet",)}


@dataclass(frozen=True)
class Bundle:
    """The content of `kasr.json`. docs/formats.md describes each field."""

    task: str
    plugin: dict[str, str]
    model: dict[str, Any]
    features: dict[str, Any]
    text: dict[str, Any]
    sample_rate: int
    frame_seconds: float
    blank_id: int
    task_options: dict[str, Any] = field(default_factory=dict)
    whole_seconds: float = WHOLE_SECONDS
    decode: dict[str, Any] = field(default_factory=dict)
    data: dict[str, list[str]] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] | None = None
    export: dict[str, Any] | None = None
    signatures: dict[str, Any] | None = None
    chunk_size: int | None = None
    probe: dict[str, Any] | None = None
    checksums: dict[str, str] = field(default_factory=dict)

    @classmethod
    def describe(
        cls, model: Model, features: Inputs, text: Text, blank_id: int, task: Objective | None = None, **rest: Any
    ) -> Self:
        entry = registry.find("models", model.name)
        sample_rate, frame_seconds = features.timing(model)
        return cls(
            task=task.name if task else model.task,
            task_options=task.model_dump(mode="json", exclude={"name"}) if task else {},
            plugin={"name": entry.name, "package": entry.owner, "version": entry.version},
            model=model.model_dump(mode="json"),
            features=features.model_dump(mode="json"),
            text=text.model_dump(mode="json"),
            sample_rate=sample_rate,
            frame_seconds=frame_seconds,
            blank_id=blank_id,
            whole_seconds=model.whole_seconds,
            **rest,
        )

    @classmethod
    def of_import(cls, found: Imported, source: str, **rest: Any) -> Self:
        """A local source is recorded by its last name only, since exports carry the origin to other people."""
        origin = {"source": Path(source).resolve().name if os.path.exists(source) else source, "license": found.license}
        sections, task = (found.model, found.features, found.text), check_task(found.task, found.model.task)
        return cls.describe(*sections, found.tokenizer.blank_id, task, origin=origin, **rest)

    @classmethod
    def of_recipe(cls, recipe: Recipe, blank_id: int) -> Self:
        # Corpora have the same name on every machine; paths do not, and stay in the run's recipe.
        splits = {"dev": recipe.data.dev, "test": recipe.data.test}
        data = {role: list(names) for role, names in splits.items() if all(map(names_corpus, names))}
        decode = recipe.decode.model_dump(mode="json")
        return cls.describe(recipe.model, recipe.features, recipe.text, blank_id, recipe.task, decode=decode, data=data)

    @classmethod
    def read(cls, folder: Path) -> Self:
        values = read_versioned(folder / MARKER)
        _require_own_files(values, folder / MARKER)
        try:
            return cls(**{item.name: values[item.name] for item in fields(cls) if item.name in values})
        except TypeError as error:
            raise KasrError(f"{folder / MARKER}: fields are missing. Restore it from a copy.") from error

    def write(self, folder: Path) -> None:
        write_versioned(folder / MARKER, asdict(self))

    @property
    def objective(self) -> Objective:
        """The `task` section of its recipe."""
        try:
            return check_task({**self.task_options, "name": self.task}, self.task)
        except (UsageError, TypeError) as error:
            raise KasrError(f"{MARKER}: {error} Restore the file from a copy.") from error

    def options(self, kind: str, key: str) -> Any:
        """Returns the plugin that the section `key` names, with its stored options."""
        try:
            return choose(kind, getattr(self, key), key, stored=True)
        except UsageError as error:
            needs = f" The model was made with {self.plugin['package']} {self.plugin['version']}."
            raise KasrError(f"{MARKER}: {error}{needs}") from error


def _require_own_files(values: dict[str, Any], path: Path) -> None:
    """Stops an untrusted model from having one of the user's files read, or copied into an export."""
    for name, keys in _FILE_FIELDS.items():
        section = values.get(name) or {}
        if not isinstance(section, dict):
            raise KasrError(f"{path}: {name} is damaged. Restore the file from a copy.")
        for key in keys:
            file = section.get(key)
            names_file = file is not None and (key != "alphabet" or str(file).lower().endswith(".txt"))
            if names_file and (key == "alphabet" or not re.fullmatch(r"\w[\w .-]*", str(file))):
                raise KasrError(
                    f"{path}: {name}.{key} names {file!r}, which is not a file of this folder. "
                    "kasr does not write that: get the model again, or remove the field."
                )


def is_complete(folder: Path) -> bool:
    return (folder / MARKER).is_file()


def write_versioned(path: Path, values: dict[str, Any]) -> None:
    storage.write_json(path, {"format_version": FORMAT_VERSION, "kasr_version": __version__, **values})


def read_versioned(path: Path) -> dict[str, Any]:
    values = storage.read_json(path)
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int):
        raise KasrError(f"{path}: there is no format_version, so kasr did not write this file.")
    if version > FORMAT_VERSION:
        raise KasrError(f"{path}: format {version} is newer than kasr {__version__} reads. Upgrade kasr.")
    return {key: value for key, value in values.items() if key not in ("format_version", "kasr_version")}

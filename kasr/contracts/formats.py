"""The contracts of exporters, importers and converters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from pydantic import ConfigDict, Field

from kasr import registry
from kasr.contracts.models import Features, Model, Text
from kasr.contracts.options import Names, Options, Plugin
from kasr.errors import UsageError, suggest


class Card(Options):
    """The descriptive fields of a model card. kasr adds the measured figures itself."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str | None = None
    version: str | None = None
    author: str | None = None
    contact: str | None = None
    license: str | None = None
    language: str | None = None
    description: str | None = None


class Exporter(Plugin):
    """Converts a trained model to a format for devices. Its fields are the keys of a recipe's `export` item."""

    #: The kinds of model that it can export, as values of `Model.takes`.
    takes: ClassVar[tuple[str, ...]] = ("audio",)
    #: The tasks that it can export, or none for any.
    tasks: ClassVar[tuple[str, ...]] = ()
    #: Whether it supports the option `int8`.
    quantises: ClassVar[bool] = False
    #: The lowest log-probability that the format can represent.
    floor: ClassVar[float] = -math.inf
    #: Instructions for running the export, which go into the model card.
    usage: ClassVar[str] = ""

    int8: bool = False
    max_wer_increase: float = Field(1.0, ge=0)
    zip: bool = False
    batch_size: int = Field(1, ge=1, le=1024)
    chunk_frames: int | None = Field(None, ge=1, le=1024)
    activations: Names = ()
    card: Card = Field(default_factory=Card)

    @property
    def folder_name(self) -> str:
        return self.name.replace("_", "-") + ("-int8" if self.int8 else "")

    def check(self, model: Model, features: Features, text: Text) -> None:
        """Raises `UsageError` if it cannot export such a model. This is called before training starts."""
        if model.takes not in self.takes:
            raise UsageError(f"{self.name} is for {' or '.join(self.takes)}, and {model.name} takes {model.takes}.")
        if model.takes != "audio" and self.batch_size > 1:
            raise UsageError(f"batch_size: an export of {model.name} takes batches of any size.")
        if self.int8 and not self.quantises:
            raise UsageError(f"int8: {self.name} has only float weights. Export as tflite or onnx for int8.")
        for name in self.activations:
            if name not in model.activations:
                hint = suggest(name, model.activations) if model.activations else "It has none."
                raise UsageError(f"activations: {model.name} has no '{name}'. {hint}")
        if self.chunk_frames and not model.chunk_inputs(self.chunk_frames):
            raise UsageError(f"chunk_frames: this {model.name} model cannot stream, and so has no chunks.")

    def check_task(self, task: str) -> None:
        if self.tasks and task not in self.tasks:
            raise UsageError(f"{self.name} is for {' or '.join(self.tasks)} models, and this is a {task} model.")

    def adapted(self, model: Any) -> Any:
        """Returns the model with only those of its `decode` options that the format's own runtime applies."""
        return model

    def usage_of(self, command: str) -> str:
        """Returns `usage` for a model that is run with the given kasr command."""
        return self.usage

    def signatures(self, model: Any) -> dict[str, Any]:
        """Returns the functions to convert, each with its inputs, by signature name."""
        return model.network.signatures(self.batch_size, self.chunk_frames, self.activations)

    @abstractmethod
    def write(self, model: Any, folder: Path) -> dict[str, Any]:
        """Converts a loaded model into `folder`. Returns the `file` and `signatures` that `kasr.json` records."""

    def open(self, folder: Path) -> Any:
        """Opens what `write` wrote as a `kasr.inference.Runner`: by default, the `kasr.runners` plugin of its name."""
        return registry.load("runners", self.name)(folder)


@dataclass(frozen=True)
class Imported:
    """Another toolkit's model in kasr's terms: recipe sections, a `kasr.text.Tokenizer`, and named weights."""

    model: Model
    features: Features
    text: Text
    tokenizer: Any
    weights: Mapping[str, np.ndarray]
    #: The licence of the weights, if their source states one.
    license: str | None = None
    #: The recipe's `task` section, if it is not the model's own.
    task: Mapping[str, Any] = field(default_factory=dict)


class Importer(ABC):
    """Reads another toolkit's models, for `kasr import`."""

    #: A phrase for messages that describes its sources, such as "a Coqui STT checkpoint folder".
    reads: ClassVar[str]

    @abstractmethod
    def recognises(self, source: str) -> bool:
        """Whether `source` is one that this importer reads. It must return quickly, without importing Keras."""

    @abstractmethod
    def read(self, source: str, settings: Mapping[str, Any]) -> Imported:
        """Reads `source`. `settings` has partial `model`, `features` and `text` sections for what that omits."""

    def version(self, source: str) -> str | None:
        """Returns a string that changes when the source does. Unless it is None, the source is valid as a MODEL."""
        return None


class Checkpoint(Protocol):
    """A model as the transformers library saves it: JSON files of settings, and named tensors."""

    folder: Path

    def settings(self, file: str = "config.json") -> dict[str, Any]:
        """The content of that file, or an empty mapping if there is none."""

    def names(self) -> Collection[str]:
        """The names of the tensors. This fetches the weights."""

    def tensor(self, name: str) -> np.ndarray:
        """Reads one tensor, in float32. Raises `KasrError` if there is no such."""


@dataclass(frozen=True)
class Converted:
    """A checkpoint's weights by kasr's names. With a head, it has `tokens` (all but the blank) and their `text`."""

    #: A `kasr.io.storage.LazyArrays` keeps a large model from being in memory twice.
    weights: Mapping[str, np.ndarray]
    tokens: Sequence[str] | None = None
    text: Mapping[str, Any] | None = None
    task: Mapping[str, Any] = field(default_factory=dict)


class Converter(ABC):
    """Converts the `hf:` models whose `model_type` is the name that it is registered under."""

    @abstractmethod
    def sections(self, checkpoint: Checkpoint) -> tuple[dict[str, Any], dict[str, Any]]:
        """The recipe's `model` and `features` sections, from the settings alone."""

    @abstractmethod
    def convert(self, checkpoint: Checkpoint, model: Any) -> Converted:
        """The weights for `model`. Without a CTC head, the weights of the head are zeros for two classes."""

"""The starter recipe for a grammar: it fine-tunes on synthetic speech, and ships the grammar with the model."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kasr.data.manifests import is_manifest
from kasr.data.starter import Starter
from kasr.data.starter.pretrained import Start, merged
from kasr.data.synthesis import LEVEL, SURROUNDINGS
from kasr.data.tables import Table
from kasr.text.grammar.reading import YAML_SUFFIXES

AUGMENTATIONS = [
    *SURROUNDINGS,
    {"name": "non_speech", "p": 0.04},
    LEVEL,
    {"name": "spec_augment", "frequency_share": 0.15, "time_masks": 2, "time_share": 0.03},
]


def is_grammar(path: Path) -> bool:
    """A text file is a list of phrases, unless it lists recordings."""
    suffix = path.suffix.lower()
    return path.is_file() and (suffix in YAML_SUFFIXES or (suffix == ".txt" and not is_manifest(Table(path))))


@dataclass(frozen=True)
class CommandStarter(Starter):
    """`source` is the synthetic speech of `grammar`."""

    grammar: str = ""

    @functools.cached_property
    def rules(self) -> dict[str, str]:
        return super().rules | {"tags": "keep"}

    @property
    def language(self) -> str | None:
        """A model that already spells the language is far larger, and commands do not need that."""
        return None

    def _fine_tuning(self, start: Start) -> dict[str, Any] | None:
        sections = super()._fine_tuning(start)
        own = {"decode": {"grammar": self._relative(self.grammar)}, "train": {"monitor": "loss", "build_lm": False}}
        return sections and merged(sections, own, {"augment": AUGMENTATIONS})

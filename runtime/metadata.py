"""Fills the light install's metadata from the root's, so that the two cannot drift apart."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class RootMetadata(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = tomllib.loads(Path(self.root, "../pyproject.toml").read_text("utf-8"))["project"]
        metadata |= {key: root[key] for key in ("requires-python", "scripts", "entry-points")}
        metadata["dependencies"] = self._without(root["dependencies"], self.config["without"])
        extras = root["optional-dependencies"]
        metadata["optional-dependencies"] = {
            name: self._without(extras[name], ["tf2onnx"]) for name in self.config["extras"]
        }

    @staticmethod
    def _without(requirements: list[str], names: list[str]) -> list[str]:
        return [each for each in requirements if Requirement(each).name not in names]

"""An agent's run on disk. docs/agents.md describes the folder."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from kasr import __version__
from kasr.errors import KasrError, UsageError
from kasr.io import storage
from kasr.runs import WEIGHTS, BaseRun, Bundle, Run, checkpoints, is_complete
from kasr_plugins.spoken_lake.agent import Agent
from kasr_plugins.spoken_lake.recipe import AgentRecipe, AqnRecipe, load_agent_recipe

TRAINING = "training.h5"
CHECKPOINTS_KEPT = 2


class AgentRun(BaseRun[AgentRecipe]):
    marker = "agent.json"
    path_keys = ("data.", "init.", "agent.recognizer")

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        if not (run := cls(Path(folder))).state:  # Reading it refuses a newer format.
            cause = "this is not an agent's run" if run.folder.exists() else "no such folder"
            other = " `kasr evaluate` scores a recogniser." if Run(run.folder).exists else ""
            raise UsageError(f"{run.folder}: {cause}. Give the folder that `kasr agent train` wrote.{other}")
        return run

    @property
    def length_keys(self) -> tuple[str, ...]:
        return ("train.max_steps",) if isinstance(self.recipe, AqnRecipe) else ("train.episodes",)

    def read_recipe(self, overrides: Mapping[str, Any] | None = None) -> AgentRecipe:
        return load_agent_recipe(self.recipe_file, overrides)

    def length(self, recipe: AgentRecipe) -> int:
        return recipe.train.length

    @property
    def recognizer(self) -> Path:
        """The run's copy of the recogniser, so that it keeps working when the original is gone."""
        return self.folder / "recognizer"

    @property
    def best(self) -> Path:
        """The agent with the highest dev reward, or before any evaluation the newest one."""
        for folder in (self.folder / "best", *checkpoints(self.folder)[-1:]):
            if is_complete(folder):
                return folder
        raise KasrError(f"{self.folder} has not saved an agent yet. Run its `kasr agent train` command again.")

    def copy_recognizer(self, source: Path) -> None:
        files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
        with storage.replacing_folder(self.recognizer) as draft:
            for file in files:
                if file.parts[0] != "exports":
                    storage.copy_file(source / file, draft / file)

    def log(self, line: dict[str, Any]) -> None:
        storage.append_line(self.folder / "metrics.jsonl", json.dumps(line))

    def forget_after(self, step: int) -> None:
        """Drops the metrics after `step`, which a resumed run will log again."""
        kept = [line for line in self.metrics if line["step"] <= step]
        storage.write_text(self.folder / "metrics.jsonl", "".join(f"{json.dumps(line)}\n" for line in kept))

    def save_best(self, recipe: AgentRecipe, agent: Agent, dev: dict[str, Any]) -> None:
        with storage.replacing_folder(self.folder / "best") as draft:
            _write(draft, recipe, agent, dev={"mean_reward": dev["mean_reward"]})

    def save_checkpoint(self, recipe: AgentRecipe, agent: Agent) -> None:
        with storage.replacing_folder(self.folder / "checkpoints" / f"step-{agent.step:09}") as draft:
            storage.write_arrays(draft / TRAINING, agent.get_state())
            _write(draft, recipe, agent)
        for old in checkpoints(self.folder)[:-CHECKPOINTS_KEPT]:
            storage.remove_folder(old)


def load_weights(agent: Agent, folder: Path) -> None:
    Bundle.read(folder)  # Reading it refuses a newer format.
    agent.set_weights(storage.read_arrays(folder / WEIGHTS), folder / WEIGHTS)


def _write(folder: Path, recipe: AgentRecipe, agent: Agent, **training: Any) -> None:
    """Writes a model folder that `init.from` can read. An agent outputs no text, so it has no frame rate or blank."""
    features = recipe.features.model_dump(mode="json") if isinstance(recipe, AqnRecipe) else {}
    storage.write_arrays(folder / WEIGHTS, agent.get_weights())
    Bundle(
        task="agent",
        plugin={"name": recipe.agent.name, "package": "kasr", "version": __version__},
        model=recipe.agent.model_dump(mode="json", exclude={"recognizer"}),
        features=features,
        text={},
        sample_rate=features.get("sample_rate") or agent.observed["sample_rate"],
        frame_seconds=0.0,
        blank_id=-1,
        training={"step": agent.step, "episode": agent.episode, **training},
    ).write(folder)

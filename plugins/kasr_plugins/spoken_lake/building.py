"""Builds a new agent from a recipe, or loads a trained one from a run."""

import os
from pathlib import Path
from typing import Any

from kasr.errors import KasrError, UsageError
from kasr.recipe import packaged_recipes
from kasr.runs import Bundle, is_complete, model_folder
from kasr_plugins.spoken_lake.agent import Agent
from kasr_plugins.spoken_lake.envs import make_env
from kasr_plugins.spoken_lake.hearing import StateRecognizer
from kasr_plugins.spoken_lake.recipe import GUESS, AgentRecipe, AqnRecipe
from kasr_plugins.spoken_lake.recordings import Data
from kasr_plugins.spoken_lake.runs import AgentRun, load_weights
from kasr_plugins.spoken_lake.tabular import TabularAgent

Model = str | os.PathLike[str]


def check_sources(recipe: AgentRecipe) -> None:
    """Checks, before TensorFlow loads, that the model which a new run builds on exists and is suitable."""
    if not isinstance(recipe, AqnRecipe):
        _require_trained("agent.recognizer", recipe.agent.recognizer)
    elif recipe.init:
        _require_trained("init.from", recipe.init.source)
        try:
            source = Bundle.read(model_folder(recipe.init.source)).model
        except KasrError as error:
            raise type(error)(f"init.from: {error}") from error
        if source["name"] not in ("gru_ctc", "aqn"):
            raise UsageError(f"init.from: a {source['name']} model has no GRU. Name a gru_ctc model or an aqn run.")
        if source["width"] != recipe.agent.width:
            raise UsageError(f"init.from: that GRU has another width. Set agent.width={source['width']}.")


def _require_trained(key: str, model: str) -> None:
    path = Path(model)
    if path.is_absolute() and not path.exists() and path.name in packaged_recipes():
        command = "agent train" if path.name.startswith("lake_") else "train"
        raise UsageError(
            f"{key}: there is no {os.path.relpath(path)}. Make it with `kasr {command} {path.name}`, or name another."
        )


def new_agent(recipe: AgentRecipe, run: AgentRun | None = None, recognizer: Model | None = None) -> Agent:
    """An untrained agent. Its recogniser is `recognizer`, or else the run's copy, or else the recipe's."""
    if isinstance(recipe, AqnRecipe):
        if recognizer is not None:
            raise UsageError(
                "A Q-network works directly on the audio, and takes no recogniser. Leave --recognizer out."
            )
        from kasr_plugins.spoken_lake.aqn import AqnAgent

        return AqnAgent(recipe)
    if recognizer is None:
        has_copy = run is not None and recipe.agent.recognizer != GUESS and is_complete(run.recognizer)
        recognizer = run.recognizer if run and has_copy else recipe.agent.recognizer
    return TabularAgent(recipe.agent, StateRecognizer(recognizer, recipe.lake.states))


def load_agent(run: AgentRun, recognizer: Model | None = None) -> Agent:
    """The run's best agent."""
    folder = run.best
    agent = new_agent(run.recipe, run, recognizer)
    load_weights(agent, folder)
    return agent


def env_for(recipe: AgentRecipe, agent: Agent, split: str, data: Data = ()) -> Any:
    """The recipe's environment, with recordings from `data`, or by default from the recipe's `split`."""
    if not (data := data or getattr(recipe.data, split)):
        raise UsageError(f"The recipe has no data.{split}. Give DATA, or --split dev.")
    return make_env(recipe.lake, data, split, **agent.observed)

"""The commands `kasr agent train`, `evaluate` and `demo`."""

import json
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


@click.group()
def agent() -> None:
    """Train agents on FrozenLake with spoken states."""


@agent.command()
@click.argument("recipe")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--out", metavar="RUN", help="The run's folder.  [default: runs/<recipe name>]")
@click.option("--restart", is_flag=True, help="Move the run that is there aside, and start again.")
def train(recipe: str, overrides: tuple[str, ...], out: str | None, restart: bool) -> None:
    """Train an agent, or resume its run, then score it.

    RECIPE is a YAML file, lake_qlearning or lake_aqn. Ctrl-C saves a checkpoint, and the same command resumes.
    """
    from kasr.recipe import parse_overrides
    from kasr_plugins.spoken_lake import evaluation, training

    run = training.train(recipe, parse_overrides(overrides), out=out, restart=restart)
    click.echo(f"Agent: {run.best}\nPlots: {', '.join(map(str, sorted(run.folder.glob('*.png'))))}")
    if run.scores:
        click.echo(f"Test on {evaluation.describe(run.scores)}")
    click.echo(f"Next: kasr agent demo {shlex.quote(str(run.folder))}{'' if run.scores else ' --split dev'}")


def _playing(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the arguments that choose the agent and the recordings that it plays with."""
    splits, other = click.Choice(["train", "dev", "test"]), "Recognise states with this model or export, or `guess`."
    for decorate in (
        click.option("--seed", type=click.IntRange(min=0), metavar="N", help="[default: the recipe's train.seed]"),
        click.option("--recognizer", metavar="MODEL", help=other),
        click.option("--split", type=splits, default="test", show_default=True, help="The data split to use."),
        click.argument("data", nargs=-1),
        click.argument("run"),
    ):
        command = decorate(command)
    return command


def _open(run: str, data: tuple[str, ...], split: str, recognizer: str | None, seed: int | None) -> tuple[Any, ...]:
    """Returns the run's recipe, its best agent, the environment and the seed."""
    from kasr_plugins.spoken_lake.building import env_for, load_agent
    from kasr_plugins.spoken_lake.runs import AgentRun

    opened = AgentRun.open(run)
    recipe, player = opened.recipe, load_agent(opened, recognizer)
    return recipe, player, env_for(recipe, player, split, data), recipe.train.seed if seed is None else seed


@agent.command()
@_playing
@click.option("--episodes", type=click.IntRange(min=1), metavar="N", help="[default: the recipe's train.test_episodes]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw the confusion matrix as a PNG.")
def evaluate(episodes: int | None, as_json: bool, plot: Path | None, **playing: Any) -> None:
    """Score a run's best agent in greedy episodes.

    DATA has the spoken states: a manifest, a corpus folder or CORPUS:SPLIT. The default is the recipe's test data.
    """
    from kasr_plugins.spoken_lake import evaluation, plots

    if plot and plot.suffix.lower() != ".png":
        raise click.UsageError(f"--plot writes a PNG, so its name must end in .png, found {plot}.")
    if plot and plot.is_file() and not plots.is_own(plot):
        raise click.UsageError(f"--plot would overwrite {plot}, which kasr did not draw. Choose another name.")
    recipe, player, env, seed = _open(**playing)
    if plot and not player.recognizer:
        raise click.UsageError("--plot shows which states a recogniser confuses, and a Q-network has none.")
    scores = evaluation.score(player, env, episodes or recipe.train.test_episodes, seed)
    click.echo(json.dumps(scores, ensure_ascii=False) if as_json else evaluation.describe(scores))
    if plot:
        plots.draw_confusion(evaluation.confusion(player.recognizer, env, seed), scores["data"], plot)


@agent.command()
@_playing
@click.option("--episodes", type=click.IntRange(min=1), metavar="N", default=1, show_default=True)
@click.option("--pause", type=click.FloatRange(0, 60), metavar="SECONDS", default=0.0, help="Wait after each move.")
def demo(episodes: int, pause: float, **playing: Any) -> None:
    """Show each move's grid, true state and transcript."""
    from kasr_plugins.spoken_lake.evaluation import narrate, play

    _, player, env, seed = _open(**playing)
    for episode in range(episodes):
        for paragraph in narrate(list(play(player, env, seed, episode)), env.unwrapped):
            click.echo(paragraph)
            time.sleep(pause)

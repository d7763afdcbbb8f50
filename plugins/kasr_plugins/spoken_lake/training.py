"""Trains an agent an episode at a time, with evaluations and checkpoints between episodes."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kasr.errors import Interrupted, UsageError
from kasr.io import console, storage
from kasr.recipe import find_recipe
from kasr.runs import RUNS, Bundle, checkpoints, is_complete
from kasr_plugins.spoken_lake import plots
from kasr_plugins.spoken_lake.agent import Agent
from kasr_plugins.spoken_lake.building import check_sources, env_for, new_agent
from kasr_plugins.spoken_lake.evaluation import confusion, describe, episode_randomness, score
from kasr_plugins.spoken_lake.recipe import AgentRecipe, load_agent_recipe
from kasr_plugins.spoken_lake.runs import TRAINING, AgentRun, load_weights


def train(
    recipe: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    restart: bool = False,
) -> AgentRun:
    """Trains into `out` (by default `runs/<recipe name>`), or resumes what is there, then scores `data.test`."""
    options, path = load_agent_recipe(recipe, overrides), find_recipe(recipe)
    own = AgentRun(path.parent)
    run = AgentRun(Path(out)) if out else own if own.exists and path == own.recipe_file else AgentRun(RUNS / path.stem)
    run.require_idle()
    if not (restart and run.exists):
        options = run.continued(options)
    saved = [] if restart else checkpoints(run.folder)
    if not saved:
        check_sources(options)
    agent = new_agent(options, run if saved else None)
    envs = {split: env_for(options, agent, split) for split, data in options.data if data}
    recordings = {split: env.unwrapped.recordings for split, env in envs.items()}
    digests = {split: each.digest for split, each in recordings.items()}
    stored = run.state.get("recordings", {}) if saved else {}
    changed = {split for split in stored if stored[split] != digests.get(split)}
    if "train" in changed:
        raise UsageError(
            f"The training recordings have changed since {run.folder} began. Put them back, start again with "
            "--restart, or train into a new folder with --out."
        )
    if not restart and not changed and run.is_finished_for(options):
        return run
    for note in filter(None, (recordings["train"].leave_out(recordings[split]) for split in envs if split != "train")):
        console.say(note)
    agent.begin(envs["train"], resuming=bool(saved))

    # Only now is anything written, so a mistake in the recipe or the data costs an old run nothing.
    if restart:
        run.move_aside()
    with run.locked():
        if "dev" in changed and is_complete(run.best):
            load_weights(agent, run.best)
            again = score(agent, envs["dev"], options.train.dev_episodes, options.train.seed)
            run.update(best_again={"step": Bundle.read(saved[-1]).training["step"], "reward": again["mean_reward"]})
        _run(run, options, agent, envs, saved, digests)
    return run


def _run(
    run: AgentRun,
    options: AgentRecipe,
    agent: Agent,
    envs: Mapping[str, Any],
    saved: list[Path],
    digests: dict[str, str],
) -> None:
    run.start(options, total_steps=options.train.length, recordings=digests)
    if saved:
        load_weights(agent, saved[-1])
        agent.set_state(storage.read_arrays(saved[-1] / TRAINING))
        console.say(f"Resuming from step {agent.step:,}, after {agent.episode:,} episodes.")
    elif agent.recognizer and agent.recognizer.model and agent.recognizer.model.folder:
        run.copy_recognizer(agent.recognizer.model.folder)
    recordings = envs["train"].unwrapped.recordings
    console.say(f"Training {options.agent.name} with {len(recordings.records):,} recordings of {recordings.name}.")
    _learn(run, options, agent, envs)

    step, final, seed = agent.step, envs.get("test", envs["dev"]), options.train.seed
    load_weights(agent, run.best)
    scores = score(agent, final, options.train.test_episodes, seed) if "test" in envs else None
    if agent.recognizer:
        counts = confusion(agent.recognizer, final, seed)
        plots.draw_confusion(counts, final.unwrapped.recordings.name, run.folder / plots.CONFUSION)
    run.update(finished=True, step=step, scores=scores)


def _learn(run: AgentRun, recipe: AgentRecipe, agent: Agent, envs: Mapping[str, Any]) -> None:
    options = recipe.train
    run.forget_after(agent.step)
    # If the dev recordings changed, the best agent was scored again, and earlier scores no longer count.
    again = run.state.get("best_again", {"step": -1, "reward": 0.0})
    best = max(
        [again["reward"], *(line.get("val_mean_reward", 0.0) for line in run.metrics if line["step"] > again["step"])]
    )
    with _stop_requests() as stop, console.progress("Training", options.length, log=False) as update:
        while agent.progress < options.length:
            before = agent.step
            logs = agent.train_episode(envs["train"], *episode_randomness(options.seed, agent.episode, training=True))
            agent.episode += 1
            place, last = {"step": agent.step, "episode": agent.episode}, agent.progress >= options.length
            run.log(place | logs)
            update(agent.progress, f"episode {agent.episode:,}")
            if last or (agent.has_learnt and agent.step // options.eval_steps > before // options.eval_steps):
                dev = score(agent, envs["dev"], options.dev_episodes, options.seed)
                run.log(place | {f"val_{key}": dev[key] for key in ("mean_reward", "state_accuracy") if key in dev})
                console.say(f"Step {agent.step:,}, episode {agent.episode:,}. {describe(dev)}.")
                if dev["mean_reward"] >= best:
                    best = dev["mean_reward"]
                    run.save_best(recipe, agent, dev)
            stopping = stop.is_set()
            if last or stopping or agent.step // options.checkpoint_steps > before // options.checkpoint_steps:
                run.save_checkpoint(recipe, agent)
                plots.draw_rewards(run.metrics, run.folder / plots.REWARDS)
            if stopping:
                raise Interrupted(f"Stopped and saved at step {agent.step:,}. Run the same command to resume.")


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Yields an event that the first Ctrl-C or SIGTERM sets. A second signal has its usual effect."""
    stop = threading.Event()
    with contextlib.ExitStack() as handlers:

        def note(number: int, frame: Any) -> None:
            stop.set()
            handlers.close()

        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
        yield stop

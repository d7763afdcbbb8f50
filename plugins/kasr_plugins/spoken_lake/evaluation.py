"""Plays greedy episodes, scores them, and describes them as text."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kasr.io import console
from kasr_plugins.spoken_lake.agent import ACTIONS, Agent, Choice
from kasr_plugins.spoken_lake.hearing import StateRecognizer
from kasr_plugins.spoken_lake.recordings import Utterance

HEARINGS_PER_STATE = 100


@dataclass(frozen=True)
class Move:
    state: int
    utterance: Utterance
    choice: Choice
    reward: float
    next_state: int
    terminated: bool


def episode_randomness(seed: int, episode: int, training: bool) -> tuple[int, np.random.Generator]:
    """The environment's seed and the agent's generator. Each episode has its own, so a checkpoint stores neither."""
    rng = np.random.default_rng([seed, episode, training])
    return int(rng.integers(2**63)), rng


def play(agent: Agent, env: Any, seed: int, episode: int) -> Iterator[Move]:
    lake_seed, rng = episode_randomness(seed, episode, training=False)
    (observation, info), done = env.reset(seed=lake_seed), False
    while not done:
        before, choice = info, agent.choose(observation, rng)
        observation, reward, terminated, truncated, info = env.step(choice.action)
        yield Move(before["state"], before["utterance"], choice, reward, info["state"], terminated)
        done = terminated or truncated


def score(agent: Agent, env: Any, episodes: int, seed: int) -> dict[str, Any]:
    """The scores that `kasr agent evaluate --json` prints.

    An invalid transcript counts as an error, even if the random state that replaced it was right.
    """
    moves: list[Move] = []
    with console.progress(f"Playing on {env.unwrapped.recordings.name}", episodes) as update:
        for episode in range(episodes):
            moves += play(agent, env, seed, episode)
            update(episode + 1)
    scores = {
        "data": env.unwrapped.recordings.name,
        "episodes": episodes,
        "mean_reward": sum(move.reward for move in moves) / episodes,
        "mean_steps": len(moves) / episodes,
    }
    if heard := [(move.state, move.choice.hearing) for move in moves if move.choice.hearing]:
        scores["state_accuracy"] = sum(each.valid and each.state == state for state, each in heard) / len(heard)
        scores |= {"hearings": len(heard), "invalid_hearings": sum(not each.valid for _, each in heard)}
    return scores


def confusion(recognizer: StateRecognizer, env: Any, seed: int) -> np.ndarray:
    """The confusion matrix [spoken, recognised], whose last column counts invalid transcripts.

    It samples every state, since a good agent visits only a few.
    """
    lake, rng = env.unwrapped, np.random.default_rng(seed)
    counts = np.zeros((lake.states, lake.states + 1), int)
    with console.progress("Recognising every state", lake.states) as update:
        for state, row in enumerate(counts):
            for _ in range(HEARINGS_PER_STATE):
                hearing = recognizer.hear(lake.observe(lake.recordings.draw(state, rng)), lake.sample_rate, rng)
                row[hearing.state if hearing.valid else -1] += 1
            update(state + 1)
    return counts


def describe(scores: dict[str, Any]) -> str:
    text = (
        f"{scores['data']}: mean reward {scores['mean_reward']:.3f} over {scores['episodes']:,} "
        f"episode{'' if scores['episodes'] == 1 else 's'}, with {scores['mean_steps']:.1f} steps each"
    )
    if "state_accuracy" in scores:
        text += (
            f"; {scores['state_accuracy']:.1%} of {scores['hearings']:,} states heard right, "
            f"{scores['invalid_hearings']:,} invalid"
        )
    return text


def narrate(moves: Sequence[Move], lake: Any) -> Iterator[str]:
    """Describes an episode, in a paragraph for each move and one for the end.

    Each shows the grid, the true state, and what the agent recognised and did.
    """
    for move in moves:
        choice = move.choice
        notes = [
            f"state:  {move.state:02}",
            f"played: {' + '.join(lake.recordings.records[index].id for index in move.utterance)}",
        ]
        if hearing := choice.hearing:
            reading = "state" if hearing.valid else "no state, so it guesses"
            verdict = "" if hearing.state == move.state else " (wrong)"
            notes.append(f'heard:  "{hearing.text}", {reading} {hearing.state:02}{verdict}')
        values = ", ".join(f"{name} {value:.2f}" for name, value in zip(ACTIONS, choice.values, strict=True))
        yield _beside(lake, move.state, [*notes, f"goes:   {ACTIONS[choice.action]} ({values})"])
    move, count = moves[-1], len(moves)
    outcome = "Reached the goal" if move.reward else "Fell into a hole" if move.terminated else "Ran out of time"
    ending = f"{outcome} after {count} step{'' if count == 1 else 's'}: reward {move.reward:g}."
    yield _beside(lake, move.next_state, [f"state:  {move.next_state:02}", ending])


def _beside(lake: Any, state: int, notes: list[str]) -> str:
    cells = [f"[{cell}]" if index == state else f" {cell} " for index, cell in enumerate(lake.desc.astype(str).flat)]
    rows = ["".join(cells[start : start + lake.ncol]) for start in range(0, len(cells), lake.ncol)]
    return "".join(f"{row}   {note}".rstrip() + "\n" for row, note in itertools.zip_longest(rows, notes, fillvalue=""))

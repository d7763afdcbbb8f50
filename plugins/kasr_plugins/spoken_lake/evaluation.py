"""Greedy episodes, and what they add up to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kasr.io import console
from kasr_plugins.spoken_lake.agent import Agent, Choice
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


def episode_chance(seed: int, episode: int, training: bool) -> tuple[int, np.random.Generator]:
    """The lake's seed and the agent's generator. Each episode has its own, so a checkpoint stores neither."""
    rng = np.random.default_rng([seed, episode, training])
    return int(rng.integers(2**63)), rng


def play(agent: Agent, env: Any, seed: int, episode: int) -> Iterator[Move]:
    lake_seed, rng = episode_chance(seed, episode, training=False)
    (observation, info), over = env.reset(seed=lake_seed), False
    while not over:
        before, choice = info, agent.choose(observation, rng)
        observation, reward, terminated, truncated, info = env.step(choice.action)
        yield Move(before["state"], before["utterance"], choice, reward, info["state"], terminated)
        over = terminated or truncated


def score(agent: Agent, env: Any, episodes: int, seed: int) -> dict[str, Any]:
    """What `kasr agent evaluate --json` prints. An invalid hearing is wrong, even if the random state was right."""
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
    """Counts [spoken, heard] over every state, as a good agent visits few. The last column is for invalid hearings."""
    lake, rng = env.unwrapped, np.random.default_rng(seed)
    counts = np.zeros((lake.states, lake.states + 1), int)
    with console.progress("Hearing every state", lake.states) as update:
        for state, row in enumerate(counts):
            for _ in range(HEARINGS_PER_STATE):
                hearing = recognizer.hear(lake.observe(lake.recordings.draw(state, rng)), lake.sample_rate, rng)
                row[hearing.state if hearing.valid else -1] += 1
            update(state + 1)
    return counts


def describe(scores: dict[str, Any]) -> str:
    text = (
        f"{scores['data']}: mean reward {scores['mean_reward']:.3f} over {scores['episodes']:,} "
        f"episode{'s' * (scores['episodes'] != 1)}, with {scores['mean_steps']:.1f} steps each"
    )
    if "state_accuracy" in scores:
        text += (
            f"; {scores['state_accuracy']:.1%} of {scores['hearings']:,} states heard right, "
            f"{scores['invalid_hearings']:,} invalid"
        )
    return text

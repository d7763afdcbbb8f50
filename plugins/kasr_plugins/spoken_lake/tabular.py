"""Tabular Q-learning, in which a recogniser finds the state from the audio."""

from typing import Any

import numpy as np

from kasr.errors import KasrError
from kasr.io.storage import Arrays
from kasr_plugins.spoken_lake.agent import ACTIONS, Agent, Choice, best_action
from kasr_plugins.spoken_lake.hearing import StateRecognizer
from kasr_plugins.spoken_lake.recipe import Tabular


class TabularAgent(Agent):
    recognizer: StateRecognizer

    def __init__(self, options: Tabular, recognizer: StateRecognizer) -> None:
        self.options, self.recognizer = options, recognizer
        self.table = np.zeros((recognizer.states, len(ACTIONS)))

    @property
    def observed(self) -> dict[str, Any]:
        return {"sample_rate": self.recognizer.sample_rate}

    @property
    def progress(self) -> int:
        return self.episode

    def choose(self, observation: np.ndarray, rng: np.random.Generator) -> Choice:
        hearing = self.recognizer.hear(observation, self.recognizer.sample_rate, rng)
        values = self.table[hearing.state].copy()
        return Choice(best_action(values, rng), values, hearing)

    def train_episode(self, env: Any, seed: int, rng: np.random.Generator) -> dict[str, Any]:
        options, recognizer, invalid = self.options, self.recognizer, self.recognizer.invalid
        epsilon, uses_recognizer = (
            options.epsilon * options.epsilon_decay**self.episode,
            options.train_on == "heard_states",
        )

        def locate(observation: np.ndarray, info: dict[str, Any]) -> int:
            return recognizer.hear(observation, recognizer.sample_rate, rng).state if uses_recognizer else info["state"]

        state: int | None = locate(*env.reset(seed=seed))
        moves, truncated = [], False
        while state is not None and not truncated:
            explores = rng.random() < epsilon
            action = int(rng.integers(len(ACTIONS))) if explores else best_action(self.table[state], rng)
            observation, reward, terminated, truncated, info = env.step(action)
            # A hole or the goal has no future value. If it were misrecognised, it would take another state's value.
            after = None if terminated else locate(observation, info)
            moves.append((state, action, reward, after))
            state = after
        for before, action, reward, after in moves:
            target = reward + (0.0 if after is None else options.discount * self.table[after].max())
            self.table[before, action] += options.rate * (target - self.table[before, action])
        self.step += len(moves)
        logs = {"reward": sum(move[2] for move in moves), "epsilon": epsilon}
        return logs | ({"invalid_hearings": recognizer.invalid - invalid} if uses_recognizer else {})

    def get_weights(self) -> dict[str, np.ndarray]:
        return {"model/table": self.table.copy()}

    def set_weights(self, weights: Arrays, origin: object) -> None:
        if np.shape(weights.get("model/table", ())) != self.table.shape:
            raise KasrError(
                f"{origin}: this is not a Q-table for {len(self.table)} states. Restore the run from a copy."
            )
        self.table = np.array(weights["model/table"])

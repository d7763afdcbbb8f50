"""The latest moves, for a Q-network to learn from again."""

from typing import Any

import numpy as np

from kasr.io.storage import Arrays
from kasr_plugins.spoken_lake.recordings import Utterance


class Replay:
    """A ring of `size` moves. It holds which recordings were played and not their features, so it is small to save."""

    def __init__(self, size: int, parts: int) -> None:
        fields: list[Any] = [("before", np.int32, (parts,)), ("action", np.int32), ("reward", np.float32)]
        fields += [("after", np.int32, (parts,)), ("terminated", np.bool_), ("succeeded", np.bool_)]
        self._moves = np.zeros(size, fields)
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self._moves))

    def add(self, before: Utterance, action: int, reward: float, after: Utterance, terminated: bool) -> None:
        self._moves[self._added % len(self._moves)] = before, action, reward, after, terminated, False
        self._added += 1

    def mark_success(self, count: int) -> None:
        """Notes that the last `count` moves were an episode that reached the goal."""
        self._moves["succeeded"][np.arange(self._added - count, self._added) % len(self._moves)] = True

    def sample(self, count: int, rng: np.random.Generator, success_share: float = 0.0) -> np.ndarray:
        """Moves [count], with the arguments of `add` as their fields. A share is from successes, if there are any."""
        chosen = rng.integers(len(self), size=count)
        if success_share and len(successes := np.flatnonzero(self._moves["succeeded"])):
            favoured = round(count * success_share)
            chosen[:favoured] = rng.choice(successes, favoured)
        return self._moves[chosen]

    def get_state(self) -> dict[str, np.ndarray]:
        columns = {f"replay/{name}": self._moves[name][: len(self)].copy() for name in self._moves.dtype.names or ()}
        return columns | {"replay/added": np.array(self._added)}

    def set_state(self, state: Arrays) -> None:
        self._added = int(state["replay/added"])
        for name in self._moves.dtype.names or ():
            self._moves[name][: len(self)] = state[f"replay/{name}"]

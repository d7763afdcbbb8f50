"""An episode as text: the grid, the true state, and what the agent heard and did."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from kasr_plugins.spoken_lake.agent import ACTIONS
from kasr_plugins.spoken_lake.evaluation import Move


def narrate(moves: Sequence[Move], lake: Any) -> Iterator[str]:
    """A paragraph for each move, and one for the end."""
    for move in moves:
        choice = move.choice
        notes = [
            f"state:  {move.state:02}",
            f"played: {' + '.join(lake.recordings.records[index].id for index in move.utterance)}",
        ]
        if hearing := choice.hearing:
            reading = "state" if hearing.valid else "no state, so it guesses"
            verdict = " (wrong)" * (hearing.state != move.state)
            notes.append(f'heard:  "{hearing.text}", {reading} {hearing.state:02}{verdict}')
        values = ", ".join(f"{name} {value:.2f}" for name, value in zip(ACTIONS, choice.values, strict=True))
        yield _beside(lake, move.state, [*notes, f"goes:   {ACTIONS[choice.action]} ({values})"])
    move, count = moves[-1], len(moves)
    outcome = "Reached the goal" if move.reward else "Fell into a hole" if move.terminated else "Ran out of time"
    ending = f"{outcome} after {count} step{'s' * (count != 1)}: reward {move.reward:g}."
    yield _beside(lake, move.next_state, [f"state:  {move.next_state:02}", ending])


def _beside(lake: Any, state: int, notes: list[str]) -> str:
    cells = [f"[{cell}]" if index == state else f" {cell} " for index, cell in enumerate(lake.desc.astype(str).flat)]
    rows = ["".join(cells[start : start + lake.ncol]) for start in range(0, len(cells), lake.ncol)]
    return "".join(f"{row}   {note}".rstrip() + "\n" for row, note in itertools.zip_longest(rows, notes, fillvalue=""))

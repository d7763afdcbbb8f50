"""Plots of a run's reward curves, and of a recogniser's confusion matrix over the states."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from kasr.io import storage

REWARDS, CONFUSION = "rewards.png", "confusion.png"
WINDOW = 100
MAX_LABELLED_STATES = 16  # The larger lake's cells are too small to show their counts.


def draw_rewards(lines: list[dict[str, Any]], path: Path) -> None:
    """Plots the rewards in `lines`, which are the rows of `metrics.jsonl`."""
    figure, axes = _figure(8, 4.5)
    episodes, dev = ([line for line in lines if key in line] for key in ("reward", "val_mean_reward"))
    steps, rewards, epsilons = ([line[key] for line in episodes] for key in ("step", "reward", "epsilon"))
    recent = np.convolve(rewards, np.ones(WINDOW))[: len(rewards)] / np.minimum(np.arange(len(rewards)) + 1, WINDOW)
    axes.plot(steps, recent, color="0.45", label=f"train, exploring: mean of the last {WINDOW} episodes")
    axes.plot([line["step"] for line in dev], [line["val_mean_reward"] for line in dev], "o-", label="dev, greedy")
    axes.plot(steps, epsilons, ":", color="C1", label="epsilon")
    axes.set(title="Reward", xlabel="step", xlim=(0, None), ylim=(-0.03, 1.03))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    _save(figure, path)


def draw_confusion(counts: np.ndarray, data: str, path: Path) -> None:
    """Plots `counts` [spoken, recognised], whose last column counts invalid transcripts."""
    figure, axes = _figure(8, 6.5)
    states, fractions = len(counts), counts / counts.sum(1, keepdims=True)
    figure.colorbar(axes.imshow(fractions, "Blues", vmin=0, vmax=1), label="fraction of the spoken state's utterances")
    ticks = range(0, states, max(1, states // MAX_LABELLED_STATES))
    labels = [f"{state:02}" for state in ticks]
    axes.set_xticks([*ticks, states], [*labels, "invalid"], rotation=90)
    axes.set_yticks(ticks, labels)
    if states <= MAX_LABELLED_STATES:
        for row, column in zip(*counts.nonzero(), strict=True):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], color=color, ha="center", va="center", fontsize=8)
    axes.set(xlabel="heard", ylabel="spoken")
    axes.set_title(f"{data}: {counts.trace() / counts.sum():.1%} of all states heard right", parse_math=False)
    _save(figure, path)


def is_own(path: Path) -> bool:
    """Whether kasr wrote this PNG file."""
    with path.open("rb") as file:
        return b"Software\0kasr" in file.read(256)


def _figure(width: float, height: float) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()


def _save(figure: Any, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": "kasr"})
    storage.write_bytes(path, buffer.getvalue(), durable=False)

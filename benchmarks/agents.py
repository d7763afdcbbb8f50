"""Prints the figures of "Spoken FrozenLake" in docs/results.md. Run the parts in this order.

    python benchmarks/agents.py recognizer|tabular|aqn|to_agent|to_recognizer

It writes to runs/benchmark-*. The first three parts move earlier runs aside, and the two transfer comparisons resume.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import kasr
from kasr_plugins.spoken_lake import training
from recipes import kasr as command

RECOGNIZER = "runs/benchmark-gru"
SEEDS = (0, 1, 2)
SHORT_AGENT = {"train.max_steps": 46_000, "agent.learning_rate_steps": 6000}
SHORT_RECOGNIZER = {"train.max_steps": 400, "train.eval_steps": 400}


def timed(*arguments: str) -> None:
    began = time.monotonic()
    print(command(*arguments, "--restart"), end="")
    print(f"From the command to its exit: {time.monotonic() - began:.0f} s", flush=True)


def recognizer() -> None:
    timed("train", "fsdd_gru_ctc", "--out", RECOGNIZER)
    print(f"Single digits: {json.loads(command('evaluate', RECOGNIZER, 'fsdd:test', '--json'))['wer']:.2%}")


def tabular() -> None:
    for states in ("true_states", "heard_states"):
        changes = f"agent.recognizer={RECOGNIZER}", f"agent.train_on={states}"
        timed("agent", "train", "lake_qlearning", *changes, "--out", f"runs/benchmark-{states}")
    print("Guessing:", command("agent", "evaluate", "runs/benchmark-true_states", "--recognizer", "guess"), end="")


def aqn() -> None:
    timed("agent", "train", "lake_aqn", f"init.from={RECOGNIZER}", "--out", "runs/benchmark-aqn")


def compare(starts: dict[str, Callable[[int], dict | None]], measure: Callable[[str, dict], dict[str, float]]) -> None:
    for name, init in starts.items():
        results = [measure(f"{name}-{seed}", {"init": init(seed), "train.seed": seed}) for seed in SEEDS]
        for key in results[0]:
            values = [result[key] for result in results]
            print(f"{name}, {key}: {', '.join(f'{each:.4f}' for each in values)}; mean {statistics.mean(values):.4f}")
        sys.stdout.flush()


def to_agent() -> None:
    def measure(name: str, changes: dict) -> dict[str, float]:
        run = training.train("lake_aqn", changes | SHORT_AGENT, out=f"runs/benchmark-aqn-{name}")
        curve = [line["val_mean_reward"] for line in run.metrics if "val_mean_reward" in line]
        return {"test reward": run.scores["mean_reward"], "dev reward over the run": statistics.mean(curve)}

    frozen = {"from": RECOGNIZER, "freeze": "gru"}
    compare({"scratch": lambda _: None, "ctc": lambda _: {"from": RECOGNIZER}, "frozen": lambda _: frozen}, measure)


def to_recognizer() -> None:
    """Each seed starts from the Q-network that was trained from scratch with that seed, and so saw no transcript."""

    def measure(name: str, changes: dict) -> dict[str, float]:
        run = kasr.train("fsdd_gru_ctc", changes | SHORT_RECOGNIZER, out=f"runs/benchmark-gru-{name}")
        return {"test digit error rate": run.scores["wer"]}

    compare({"scratch": lambda _: None, "aqn": lambda seed: {"from": f"runs/benchmark-aqn-scratch-{seed}"}}, measure)


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (recognizer, tabular, aqn, to_agent, to_recognizer)}
    benchmarks.get("".join(sys.argv[1:2]), lambda: sys.exit(__doc__))()

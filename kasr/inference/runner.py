"""The boundary between decoding and whatever executes the network."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kasr.data.loader import pad_rows

#: A signature's inputs or outputs by name, each with its `dtype` and `shape`, as in `kasr.json`.
Specs = Mapping[str, Mapping[str, Any]]
MAX_THREADS = 4


def thread_count() -> int:
    """How many threads an export's runtime gets: one for each core that this process may use, up to a few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(MAX_THREADS, cores or 1)


class Runner(ABC):
    """Calls a network's named signatures: arrays in, arrays out."""

    @abstractmethod
    def inputs(self, signature: str) -> Specs | None:
        """What the signature takes, or None if there is no such signature."""

    @abstractmethod
    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Runs a signature. docs/export.md and docs/signs.md describe them."""

    def log_probs(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[T, V] for each clip [N], through `transcribe` if there is one."""
        inputs = self.inputs("transcribe")
        if inputs is None:
            return self.streamed_log_probs(clips)
        if (rows := inputs["samples"]["shape"][0]) == 1:
            return [self.call("transcribe", samples=clip[None])["log_probs"][0] for clip in clips]
        results: list[np.ndarray] = []
        for start in range(0, len(clips), rows):
            batch = clips[start : start + rows]
            samples, length = pad_rows([*batch, *[batch[0][:0]] * (rows - len(batch))])
            outputs = self.call("transcribe", samples=samples, length=length)
            results += [outputs["log_probs"][row, : outputs["length"][row]] for row in range(len(batch))]
        return results

    def streamed_log_probs(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The same through `stream`, with as many clips side by side as it has rows."""
        channel = Channel(self)
        size, results = channel.size, []
        for start in range(0, len(clips), channel.rows):
            batch = clips[start : start + channel.rows]
            calls = [
                channel.send(
                    [clip[place : place + size] for clip in batch], [len(clip) <= place + size for clip in batch]
                )
                for place in range(0, max(1, *map(len, batch)), size)
            ]
            results += [np.concatenate(pieces) for pieces in zip(*calls, strict=True)]
        return results


class Channel:
    """The `stream` signature of a runner, with the state that goes from one call to the next."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        specs = runner.inputs("stream") or {}
        self._inputs = {name: np.zeros(spec["shape"], spec["dtype"]) for name, spec in specs.items()}
        self.rows: int = len(self._inputs["samples"])
        self.size: int = self._inputs["samples"].size // self.rows

    def send(self, pieces: Sequence[np.ndarray], final: Sequence[bool]) -> list[np.ndarray]:
        """Gives each of the first rows up to `size` samples, and returns its new frames [T, V]."""
        inputs = self._inputs
        inputs["length"][:], inputs["final"][:] = 0, False
        for row, piece in enumerate(pieces):
            inputs["samples"][row, : len(piece)] = piece
            inputs["length"][row], inputs["final"][row] = len(piece), final[row]
        outputs = self._runner.call("stream", **inputs)
        inputs |= {name: array for name, array in outputs.items() if name.startswith("state_")}
        return [outputs["log_probs"][row, : outputs["length"][row]].copy() for row in range(len(pieces))]

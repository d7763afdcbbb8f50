"""From samples to a network's frames [T, V]: for whole clips, for streams, and for long recordings in segments.

The frames are CTC's log-probabilities, or the output of a transducer's encoder.
However a recording is cut, its frames lie on one grid. So a single search runs through them all, and its times count
from the start of the file.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from kasr.data import pad_rows
from kasr.inference.runners import Runner
from kasr.runs import Bundle

#: Takes the next frames [T, V].
Emit = Callable[[np.ndarray], object]
SHORTEST_SECONDS, LONGEST_SECONDS = 4.0, 15.0
#: A pause lasts this long, and stays this far below the speech around it.
PAUSE_SECONDS, PAUSE_DECIBELS = 0.3, 25.0
#: How far two segments overlap on either side of a cut that is not in a pause.
OVERLAP_SECONDS = 1.5


def whole_signature(runner: Runner) -> str | None:
    """The name of the signature that takes whole clips, if there is one."""
    return next((name for name in ("transcribe", "encoder") if runner.inputs(name)), None)


def _frames(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    return outputs["encoded" if "encoded" in outputs else "log_probs"]


def clip_frames(runner: Runner, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """[T, V] for each clip [N], taken whole if the runner can."""
    if not (signature := whole_signature(runner)):
        return streamed_frames(runner, clips)
    inputs = runner.inputs(signature) or {}
    if "length" not in inputs:
        return [_frames(runner.call(signature, samples=clip[None]))[0] for clip in clips]
    rows, results = inputs["samples"]["shape"][0] or len(clips), list[np.ndarray]()
    for start in range(0, len(clips), rows):
        batch = clips[start : start + rows]
        samples, length = pad_rows([*batch, *[batch[0][:0]] * (rows - len(batch))])
        outputs = runner.call(signature, samples=samples, length=length)
        results += [_frames(outputs)[row, : outputs["length"][row]] for row in range(len(batch))]
    return results


def streamed_frames(runner: Runner, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """[T, V] for each clip [N], through the `stream` signature, with as many clips at once as it has rows."""
    session = StreamingSession(runner)
    size, results = session.size, []
    for start in range(0, len(clips), session.rows):
        batch = clips[start : start + session.rows]
        calls = [
            session.send([clip[at : at + size] for clip in batch], [len(clip) <= at + size for clip in batch])
            for at in range(0, max(1, *map(len, batch)), size)
        ]
        results += [np.concatenate(chunks) for chunks in zip(*calls, strict=True)]
    return results


class StreamingSession:
    """The `stream` signature of a runner, with the state that goes from one call to the next."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        specs = runner.inputs("stream") or {}
        self._inputs = {name: np.zeros(spec["shape"], spec["dtype"]) for name, spec in specs.items()}
        self.rows: int = len(self._inputs["samples"])
        self.size: int = self._inputs["samples"].size // self.rows

    def send(self, chunks: Sequence[np.ndarray], final: Sequence[bool]) -> list[np.ndarray]:
        """Gives each of the first rows up to `size` samples, and returns its new frames [T, V]."""
        inputs = self._inputs
        inputs["length"][:], inputs["final"][:] = 0, False
        for row, chunk in enumerate(chunks):
            inputs["samples"][row, : len(chunk)] = chunk
            inputs["length"][row], inputs["final"][row] = len(chunk), final[row]
        outputs = self._runner.call("stream", **inputs)
        inputs |= {name: array for name, array in outputs.items() if name.startswith("state_")}
        return [_frames(outputs)[row, : outputs["length"][row]].copy() for row in range(len(chunks))]


class FrameSource(Protocol):
    """Takes one recording's samples in blocks of any size, and emits its frames as they become known."""

    def push(self, samples: np.ndarray) -> None: ...

    def flush(self) -> None:
        """Ends the recording."""


class StreamedFrames:
    """Emits each chunk's frames as soon as the chunk is complete."""

    def __init__(self, runner: Runner, emit: Emit) -> None:
        self._session, self._emit, self._waiting = StreamingSession(runner), emit, np.zeros(0, np.float32)

    def push(self, samples: np.ndarray) -> None:
        samples, size = np.concatenate([self._waiting, samples]), self._session.size
        ready = len(samples) // size * size
        for start in range(0, ready, size):
            self._emit(self._session.send([samples[start : start + size]], [False])[0])
        self._waiting = samples[ready:].copy()

    def flush(self) -> None:
        self._emit(self._session.send([self._waiting], [True])[0])


class RecordingFrames:
    """Runs a short recording whole. A long one is streamed if the network can stream, and is segmented otherwise."""

    def __init__(self, runner: Runner, emit: Emit, bundle: Bundle, joiner: "Joiner") -> None:
        self._runner, self._emit, self._bundle, self._joiner = runner, emit, bundle, joiner
        # A stream gives the same frames in less memory, so it is preferred sooner than segments are.
        self._limit = bundle.whole_seconds * bundle.sample_rate / (2 if runner.inputs("stream") else 1)
        self._blocks, self._size = list[np.ndarray](), 0
        self._long: FrameSource | None = None

    def push(self, samples: np.ndarray) -> None:
        self._blocks.append(samples.copy())
        self._size += len(samples)
        if self._size <= self._limit:
            return
        if not self._long and self._runner.inputs("stream"):
            self._long = StreamedFrames(self._runner, self._emit)
        self._long = self._long or _SegmentedFrames(self._runner, self._emit, self._bundle, self._joiner)
        while self._blocks:
            self._long.push(self._blocks.pop(0))

    def flush(self) -> None:
        if self._long:
            self._long.flush()
        elif self._size:
            self._emit(clip_frames(self._runner, [np.concatenate(self._blocks)])[0])


class Joiner(ABC):
    """Joins the frames of a long recording's segments, in the way that a task's search needs."""

    @abstractmethod
    def ended(self, frames: np.ndarray, count: int) -> np.ndarray:
        """The frames of a segment that ends in a pause, made to last exactly `count` frames."""

    @abstractmethod
    def switch(self, before: np.ndarray, after: np.ndarray) -> int:
        """Where to switch between two segments' frames for the same audio."""


class _SegmentedFrames:
    """Cuts a recording into segments, in its pauses where it has any. Lengths and positions are in frames."""

    def __init__(self, runner: Runner, emit: Emit, bundle: Bundle, joiner: Joiner) -> None:
        self._runner, self._emit, self._joiner = runner, emit, joiner
        self._hop = round(bundle.frame_seconds * bundle.sample_rate)
        self._shortest, self._longest, self._pause, self._overlap = (
            max(1, round(seconds / bundle.frame_seconds))
            for seconds in (SHORTEST_SECONDS, LONGEST_SECONDS, PAUSE_SECONDS, OVERLAP_SECONDS)
        )
        self._samples = np.zeros(0, np.float32)
        #: The last segment's frames for the samples that the next one starts with.
        self._overlapping = np.zeros((0, 0), np.float32)

    def push(self, samples: np.ndarray) -> None:
        self._samples, hop = np.concatenate([self._samples, samples]), self._hop
        while len(self._samples) >= (window := (self._longest + self._shortest) * hop):
            cut, in_pause = self._find_cut(self._samples[:window])
            reach = 0 if in_pause else self._overlap
            frames = self._frames_of(self._samples[: (cut + reach) * hop])
            self._emit(self._joiner.ended(frames, cut) if in_pause else frames[: cut - reach])
            self._overlapping = frames[:0] if in_pause else frames[cut - reach :]
            self._samples = self._samples[(cut - reach) * hop :]

    def flush(self) -> None:
        self._emit(self._frames_of(self._samples))

    def _frames_of(self, segment: np.ndarray) -> np.ndarray:
        before, frames = self._overlapping, clip_frames(self._runner, [segment])[0]
        if not (size := min(len(before), len(frames))):
            return frames
        place = self._joiner.switch(before[:size], frames[:size])
        return np.concatenate([before[:place], frames[place:]])

    def _find_cut(self, samples: np.ndarray) -> tuple[int, bool]:
        """The middle of the longest pause, or else the quietest place; and which of the two it is."""
        count, half = len(samples) // self._hop, self._pause // 2
        power = samples[: count * self._hop].reshape(count, -1).var(axis=1)
        around = np.lib.stride_tricks.sliding_window_view(power, 2 * half + 1).max(axis=1)
        around = around[self._shortest - half : self._longest - half]
        quiet = around <= np.quantile(power, 0.95) * 10 ** (-PAUSE_DECIBELS / 10)
        if not quiet.any():
            return self._shortest + len(around) - 1 - int(around[::-1].argmin()), False
        edges = np.flatnonzero(np.diff(quiet, prepend=False, append=False)).reshape(-1, 2)[::-1]
        return self._shortest + int(edges[np.diff(edges).argmax()].sum()) // 2, True

"""From samples to CTC log-probabilities [T, V]: for whole clips, for streams, and for long recordings in segments.

However a recording is cut, its frames lie on one grid. So a single search runs through them all, and its times count
from the start of the file.
"""

from collections.abc import Callable, Sequence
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
_LOG_FLOOR = -30.0


def clip_log_probs(runner: Runner, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """[T, V] for each clip [N], through the `transcribe` signature if there is one."""
    inputs = runner.inputs("transcribe")
    if inputs is None:
        return streamed_log_probs(runner, clips)
    if "length" not in inputs:
        return [runner.call("transcribe", samples=clip[None])["log_probs"][0] for clip in clips]
    rows, results = inputs["samples"]["shape"][0] or len(clips), list[np.ndarray]()
    for start in range(0, len(clips), rows):
        batch = clips[start : start + rows]
        samples, length = pad_rows([*batch, *[batch[0][:0]] * (rows - len(batch))])
        outputs = runner.call("transcribe", samples=samples, length=length)
        results += [outputs["log_probs"][row, : outputs["length"][row]] for row in range(len(batch))]
    return results


def streamed_log_probs(runner: Runner, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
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
        return [outputs["log_probs"][row, : outputs["length"][row]].copy() for row in range(len(chunks))]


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

    def __init__(self, runner: Runner, emit: Emit, bundle: Bundle, tokens: Sequence[bytes]) -> None:
        """`tokens` are the bytes of each class before the blank."""
        self._runner, self._emit, self._limit = runner, emit, bundle.whole_seconds * bundle.sample_rate
        self._segmenting = bundle.sample_rate, bundle.frame_seconds, tokens
        self._blocks, self._size = list[np.ndarray](), 0
        self._long: FrameSource | None = None

    def push(self, samples: np.ndarray) -> None:
        self._blocks.append(samples.copy())
        self._size += len(samples)
        if self._size <= self._limit:
            return
        if not self._long and self._runner.inputs("stream"):
            self._long = StreamedFrames(self._runner, self._emit)
        self._long = self._long or _SegmentedFrames(self._runner, self._emit, *self._segmenting)
        while self._blocks:
            self._long.push(self._blocks.pop(0))

    def flush(self) -> None:
        if self._long:
            self._long.flush()
        elif self._size:
            self._emit(clip_log_probs(self._runner, [np.concatenate(self._blocks)])[0])


class _SegmentedFrames:
    """Cuts a recording into segments, in its pauses where it has any. Lengths and positions are in frames."""

    def __init__(
        self, runner: Runner, emit: Emit, sample_rate: int, frame_seconds: float, tokens: Sequence[bytes]
    ) -> None:
        self._runner, self._emit = runner, emit
        self._hop, self._blank_id = round(frame_seconds * sample_rate), len(tokens)
        self._shortest, self._longest, self._pause, self._overlap = (
            max(1, round(seconds / frame_seconds))
            for seconds in (SHORTEST_SECONDS, LONGEST_SECONDS, PAUSE_SECONDS, OVERLAP_SECONDS)
        )
        # A model does not output a space at the end of its input, so this extra frame supplies one.
        self._gap = np.full((1, len(tokens) + 1), _LOG_FLOOR, np.float32)
        self._gap[0, -1] = 0.0
        if b" " in tokens:
            self._gap[0, [tokens.index(b" "), -1]] = np.log([0.999, 0.001])
        self._samples = np.zeros(0, np.float32)
        #: The last segment's frames for the samples that the next one starts with.
        self._overlapping = self._gap[:0]

    def push(self, samples: np.ndarray) -> None:
        self._samples, hop = np.concatenate([self._samples, samples]), self._hop
        while len(self._samples) >= (window := (self._longest + self._shortest) * hop):
            cut, in_pause = self._find_cut(self._samples[:window])
            reach = 0 if in_pause else self._overlap
            frames = self._frames_of(self._samples[: (cut + reach) * hop])
            if in_pause:
                frames = np.concatenate([self._fitted(frames, cut - 1), self._gap])
            self._emit(frames[: cut - reach])
            self._overlapping, self._samples = frames[cut - reach :], self._samples[(cut - reach) * hop :]

    def flush(self) -> None:
        self._emit(self._frames_of(self._samples))

    def _frames_of(self, segment: np.ndarray) -> np.ndarray:
        return self._spliced(self._overlapping, clip_log_probs(self._runner, [segment])[0])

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

    def _fitted(self, frames: np.ndarray, count: int) -> np.ndarray:
        """Pads or shortens `frames` to `count`. It drops the last frames that only repeat the previous class."""
        if len(frames) < count:
            return np.concatenate([frames, np.repeat(self._gap, count - len(frames), axis=0)])
        repeats = np.flatnonzero(np.diff(frames.argmax(-1)) == 0) + 1
        return np.delete(frames, repeats[::-1][: len(frames) - count], axis=0)[:count]

    def _spliced(self, before: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """`frames`, with `before` in place of its first ones, up to a point where both agree.

        Switching inside a token that both have can neither lose nor double it. If there is none, it
        is done where both are blank, as far from any token as can be.
        """
        if not (size := min(len(before), len(frames))):
            return frames
        old, new = before[:size].argmax(-1), frames[:size].argmax(-1)
        places = np.arange(size)
        off_centre = np.abs(places - size / 2) / size
        busy = np.flatnonzero((old != self._blank_id) | (new != self._blank_id))
        anchors = (old == new) & (old != self._blank_id) & (off_centre < 1 / 3)
        clearance = np.abs(places[:, None] - np.r_[-1, busy, size]).min(axis=1)
        place = int(np.where(anchors, size - off_centre, clearance - off_centre).argmax())
        return np.concatenate([before[:place], frames[place:]])

"""A network's output for a recording of any length, a piece at a time and in flat memory.

Whatever the pieces, their frames lie on one grid, so a single search runs through them all and its
times count from the start of the file.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from kasr.inference.runner import Channel, Runner

#: Up to this long, a clip goes through the network whole. Attention's memory grows with the square of it.
WHOLE_SECONDS = 40.0
SHORTEST_SECONDS, LONGEST_SECONDS = 4.0, 15.0
#: A pause lasts this long, and stays this far below the speech around it.
PAUSE_SECONDS, PAUSE_DECIBELS = 0.3, 25.0
#: What two pieces share on either side of a cut that is not in a pause.
OVERLAP_SECONDS = 1.5
_NEVER = -30.0


def log_prob_pieces(
    runner: Runner, blocks: Iterator[np.ndarray], rate: int, frame_seconds: float, tokens: Sequence[bytes]
) -> Iterator[np.ndarray]:
    """Frames [T, V] for the samples in `blocks`. `tokens` are the bytes of each class before the blank."""
    head, size = [], 0
    for block in blocks:
        head.append(block)
        if (size := size + len(block)) > WHOLE_SECONDS * rate:
            break
    else:
        yield from runner.log_probs([np.concatenate(head)]) if size else ()
        return
    blocks = itertools.chain(head, blocks)
    if runner.inputs("stream") is not None:
        yield from _streamed(Channel(runner), blocks)
    else:
        yield from _Cutter(runner, rate, frame_seconds, tokens).run(blocks)


def _streamed(channel: Channel, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    samples = np.zeros(0, np.float32)
    for block in blocks:
        samples = np.concatenate([samples, block])
        while len(samples) >= channel.size:
            yield channel.send([samples[: channel.size]], [False])[0]
            samples = samples[channel.size :]
    yield channel.send([samples], [True])[0]


class _Cutter:
    """Lengths and places are in frames."""

    def __init__(self, runner: Runner, rate: int, frame_seconds: float, tokens: Sequence[bytes]) -> None:
        self._runner, self._hop, self._blank_id = runner, round(frame_seconds * rate), len(tokens)
        self._shortest, self._longest, self._pause, self._overlap = (
            max(1, round(seconds / frame_seconds))
            for seconds in (SHORTEST_SECONDS, LONGEST_SECONDS, PAUSE_SECONDS, OVERLAP_SECONDS)
        )
        # A model does not say a space at the end of its input, so one more frame does.
        self._gap = np.full((1, len(tokens) + 1), _NEVER, np.float32)
        self._gap[0, -1] = 0.0
        if b" " in tokens:
            self._gap[0, [tokens.index(b" "), -1]] = np.log([0.999, 0.001])

    def run(self, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        samples, hop = np.zeros(0, np.float32), self._hop
        shared = self._gap[:0]  # the last piece's frames for the samples that the next one starts with
        for block in blocks:
            samples = np.concatenate([samples, block])
            while len(samples) >= (self._longest + self._shortest) * hop:
                cut, in_pause = self._find_cut(samples)
                reach = 0 if in_pause else self._overlap
                frames = self._spliced(shared, self._runner.log_probs([samples[: (cut + reach) * hop]])[0])
                if in_pause:
                    frames = np.concatenate([self._fitted(frames, cut - 1), self._gap])
                yield frames[: cut - reach]
                shared, samples = frames[cut - reach :], samples[(cut - reach) * hop :]
        yield self._spliced(shared, self._runner.log_probs([samples])[0])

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
        """Exactly `count` frames. What goes is the last of those that only repeat the class before."""
        if len(frames) < count:
            return np.concatenate([frames, np.repeat(self._gap, count - len(frames), axis=0)])
        repeats = np.flatnonzero(np.diff(frames.argmax(-1)) == 0) + 1
        return np.delete(frames, repeats[::-1][: len(frames) - count], axis=0)[:count]

    def _spliced(self, before: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """`frames`, with `before` in place of its first ones, up to where both say the same.

        Changing over inside a token that both have can neither lose nor double it. Failing one, it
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

"""How well words' frame spans match reference spans. These measures are kasr's own; see docs/signs.md."""

from collections.abc import Sequence
from dataclasses import dataclass

#: A first frame, and the frame after the last.
FrameSpan = tuple[float, float]


@dataclass(frozen=True)
class Overlap:
    """One sentence. `iou` and `equal_spans_iou` are sums over its words."""

    words: int
    iou: float
    equal_spans_iou: float
    covered: bool


def overlap(found: Sequence[FrameSpan], expected: Sequence[FrameSpan], frames: int) -> Overlap:
    """The control cuts the `frames` into equal spans, one for each word in turn."""
    words = len(expected)
    equal = [(place * frames / words, (place + 1) * frames / words) for place in range(words)]
    pairs = list(zip(found, expected, strict=True))
    covered = all(ours[0] <= theirs[0] and theirs[1] <= ours[1] for ours, theirs in pairs)
    return Overlap(words, sum(_iou(*pair) for pair in pairs), sum(map(_iou, equal, expected)), covered)


def _iou(first: FrameSpan, second: FrameSpan) -> float:
    shared = max(0.0, min(first[1], second[1]) - max(first[0], second[0]))
    return shared / (first[1] - first[0] + second[1] - second[0] - shared)

"""Features of raw landmarks that do not depend on where the signer stands, or on the units of the points.

Points are [B, T, P, D], with zeros where they are missing, and `found` [B, T, P, 1] is 1 where they are not.
"""

import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.data.signs.contracts import Landmarks
from kasr.data.signs.poses import HAND_POINTS
from kasr.nn import valid_frames

#: With no shoulders to go by, their width is taken to be this many times the spread of a hand's points.
HANDS_PER_SHOULDERS = 4.0
#: Motion from one frame to the next is scaled up, so that it is of a size with the positions.
MOTION_SCALE = 3.0
_HUGE, _TINY = 1e15, 1e-12


def feature_size(options: Landmarks) -> int:
    points = len(options.hand_points) + len(options.other_points)
    return points * (2 + options.depth) * (1 + options.deltas) + 2 * bool(options.hands) + len(options.other_points)


def features(x: Tensor, lengths: Tensor, options: Landmarks) -> tuple[Tensor, Tensor]:
    """x [B, T, size] to [B, T', feature_size]: the hands' shapes, the places of wrists and other points, and motion."""
    assert options.shape and options.size
    (rows, frames, _), hands, others = ops.shape(x), len(options.hand_points), len(options.other_points)
    chosen = np.array([*options.hand_points, *options.other_points, *(options.shoulders or ())], np.int32)
    x = ops.reshape(x, (rows, frames, options.size // options.shape[-1], options.shape[-1]))
    x = ops.take(x, chosen, 2)[..., : 2 + options.depth]
    # NaN fails every comparison.
    known = ops.logical_and(ops.abs(x) < _HUGE, ops.expand_dims(valid_frames(lengths, frames), (2, 3)))
    found = ops.min(ops.cast(known, "float32"), 3, keepdims=True)
    x = ops.where(known, x, 0.0) * found
    if hands and options.steady_hands:
        x, found = _with_steady_hands(x, found)
    if options.frames:
        x, found = _resampled(x, found, hands or others, options.frames)
        frames, lengths = options.frames, ops.sign(lengths) * options.frames

    parts = []
    if hands:
        shapes = [_hand(x[:, :, at : at + HAND_POINTS], found[:, :, at : at + HAND_POINTS]) for at in (0, HAND_POINTS)]
        fingers, seen = (ops.concatenate(side, 2) for side in zip(*shapes, strict=True))
        size = _spread(fingers, seen)
        parts.append((fingers / size, seen))
    anchors = np.array([*range(0, hands, HAND_POINTS), *range(hands, hands + others)], np.int32)
    places, placed = ops.take(x, anchors, 2), ops.take(found, anchors, 2)
    centre = _mean(places, placed)
    unit = HANDS_PER_SHOULDERS * size if hands else _spread(places - centre, placed)
    if options.shoulders:
        both = found[:, :, -1:] * found[:, :, -2:-1]
        has_shoulders = ops.max(both, 1, keepdims=True) > 0
        centre = ops.where(has_shoulders, _mean(x[:, :, -1:] + x[:, :, -2:-1], both) / 2, centre)
        unit = ops.where(has_shoulders, _spread(x[:, :, -1:] - x[:, :, -2:-1], both), unit)
    parts.append(((places - centre) / unit * placed, placed))
    values, seen = (ops.concatenate(side, 2) for side in zip(*parts, strict=True))
    if options.deltas:
        before, seen_before = (ops.concatenate([each[:, :1], each], 1)[:, :-1] for each in (values, seen))
        values = ops.concatenate([values, MOTION_SCALE * (values - before) * seen * seen_before], 3)
    flat = ops.reshape(values, (rows, frames, feature_size(options) - len(anchors)))
    return ops.concatenate([flat, placed[..., 0]], 2), lengths


def _hand(x: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
    """The fingers' points relative to the wrist."""
    seen = found[:, :, 1:] * found[:, :, :1]
    return (x[:, :, 1:] - x[:, :, :1]) * seen, seen


def _mean(x: Tensor, found: Tensor, axes: tuple[int, ...] = (1, 2)) -> Tensor:
    return ops.sum(x * found, axes, keepdims=True) / ops.maximum(ops.sum(found, axes, keepdims=True), 1.0)


def _spread(x: Tensor, found: Tensor) -> Tensor:
    """The root mean square length in the picture, over the whole clip."""
    return ops.sqrt(_mean(ops.sum(ops.square(x[..., :2]), 3, keepdims=True), found) + _TINY)


def _with_steady_hands(x: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
    """Gives each hand one slot throughout a clip. The first is the only hand, or the one mostly left in the picture."""
    slots = [slice(at, at + HAND_POINTS) for at in (0, HAND_POINTS)]
    one, other = (_mean(x[:, :, slot, :2], found[:, :, slot], (2,)) for slot in slots)
    has_one, has_other = (ops.max(found[:, :, slot], 2, keepdims=True) for slot in slots)
    both, in_order = has_one * has_other, one[..., :1] <= other[..., :1]
    homes = [_mean(ops.where(in_order, *pair), both) for pair in ((one, other), (other, one))]

    def nearer_the_second(centre: Tensor) -> Tensor:
        """Positive if so. In a clip that never has two hands, it is negative."""
        first, second = (ops.sum(ops.square(centre - home), 3, keepdims=True) for home in homes)
        return first - second + ops.max(both, 1, keepdims=True) - 1

    swapped = has_one * nearer_the_second(one) > has_other * nearer_the_second(other)
    order = np.r_[slots[1], slots[0], 2 * HAND_POINTS : x.shape[2]].astype(np.int32)
    return ops.where(swapped, ops.take(x, order, 2), x), ops.where(swapped, ops.take(found, order, 2), found)


def _resampled(x: Tensor, found: Tensor, first_points: int, count: int) -> tuple[Tensor, Tensor]:
    """`count` evenly spaced frames, of those that have any of the first points."""
    rows, frames = ops.shape(x)[:2]
    filled = ops.max(found[:, :, :first_points, 0], 2)
    wanted = ops.floor(ops.sum(filled, 1, keepdims=True) * ((np.arange(count, dtype=np.float32) + 0.5) / count))
    places = ops.sum(ops.cast(ops.cumsum(filled, 1)[:, None] <= wanted[:, :, None], "int32"), 2)
    places = ops.minimum(places, frames - 1) + ops.arange(rows, dtype="int32")[:, None] * frames
    x, found = (ops.take(ops.reshape(each, (-1, *each.shape[2:])), places, 0) for each in (x, found))
    return x, found

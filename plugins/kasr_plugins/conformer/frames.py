"""Where each frame lies and what it may see: in a padded batch of whole clips, or in a chunk of a stream."""

from dataclasses import dataclass

import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.nn import Carry, valid_frames
from kasr_plugins.conformer import Conformer

MASKED = -1e4  # Its exponential is zero, and it fits in float16.
#: A stream's frames arrive this many late, to give the front end's window time to fill. Training shifts
#: its chunks alike, so the first is that much shorter.
LATE_FRAMES = 1


@dataclass(frozen=True)
class Frames:
    """T queries attend to S keys: the same T, after a stream's history if there is any."""

    #: [B, T, 1], of 0 and 1.
    valid: Tensor
    #: [B, 1 or T, S], `MASKED` where a query must not look.
    bias: Tensor
    #: [S + T, D] sinusoids of the distances S - 1, S - 2, ..., -T from key to query.
    positions: Tensor
    carry: Carry | None = None


def whole_clips(options: Conformer, lengths: Tensor, time: Tensor, dtype: str) -> Frames:
    valid = valid_frames(lengths, time, dtype)
    visible = valid[:, None, :]
    if options.chunk_frames:
        chunks = (ops.arange(time, dtype="int32") + LATE_FRAMES) // options.chunk_frames
        age = chunks[:, None] - chunks[None, :]
        visible *= ops.cast((age >= 0) & (age <= options.history_chunks), dtype)
    return Frames(valid[:, :, None], (1 - visible) * MASKED, _sinusoids(time, time, options.width, dtype))


def one_chunk(options: Conformer, valid: Tensor, carry: Carry) -> Frames:
    time = valid.shape[1]
    visible = carry.history("keys_valid", valid, options.history_chunks * time)[:, None, :]
    positions = _sinusoids(visible.shape[2], time, options.width, "float32")
    return Frames(valid[:, :, None], (1 - visible) * MASKED, positions, carry)


def _sinusoids(keys: Tensor, queries: Tensor, width: int, dtype: str) -> Tensor:
    rates = (1e4 ** (-np.arange(0, width, 2) / width)).astype(np.float32)
    distances = ops.cast(keys - 1 - ops.arange(keys + queries, dtype="int32"), "float32")
    angles = distances[:, None] * rates
    return ops.cast(ops.concatenate([ops.sin(angles), ops.cos(angles)], -1), dtype)

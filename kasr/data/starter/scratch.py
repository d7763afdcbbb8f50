"""The starter recipe of a speech model that learns from scratch: a Conformer, sized to the hours of data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kasr.data.starter.transcripts import SUBWORDS_FROM_HOURS

SMALL_UP_TO_HOURS = 3
#: With its look-ahead and window, a stream is then at most 640 ms late.
CHUNK_MS = 540
WAVEFORM_AUGMENTATIONS = (
    {"name": "speed", "factor": "1~0.1"},
    {"name": "background", "p": 0.2},
    {"name": "non_speech", "p": 0.05},
    {"name": "volume", "dbfs": "-18~21"},
)
_TINY_MODEL = {"width": 64, "heads": 2, "blocks": 2, "kernel": 15, "subsampling_channels": 16}
_COMPACT_MODEL = {"width": 96, "heads": 4, "blocks": 3, "kernel": 15, "subsampling_channels": 32}


@dataclass(frozen=True)
class _Tier:
    up_to_hours: float
    model: dict[str, Any]
    bands: int
    batch_seconds: int
    epochs: int
    learning_rate: float


_TIERS = (
    _Tier(0.3, _TINY_MODEL, 40, 24, 40, 3e-3),
    _Tier(SMALL_UP_TO_HOURS, _COMPACT_MODEL, 40, 22, 60, 3e-3),
    _Tier(30, {"width": 144, "heads": 4, "blocks": 8, "subsampling_channels": 64}, 80, 120, 80, 1.5e-3),
    _Tier(500, {"size": "small"}, 80, 400, 100, 1.5e-3),
    _Tier(float("inf"), {"size": "medium"}, 80, 400, 50, 1e-3),
)


def scratch_sections(hours: float, frame_rate: float, streaming: bool) -> dict[str, Any]:
    """`frame_rate` is the least number of output frames a second."""
    tier = next(tier for tier in _TIERS if hours <= tier.up_to_hours)
    steps = tier.epochs * max(1.0, 3600 * hours / tier.batch_seconds)
    masks = {"frequency_share": 0.15, "time_masks": 2} if hours < SUBWORDS_FROM_HOURS else {}
    train = {
        "epochs": tier.epochs,
        "batch_seconds": tier.batch_seconds,
        "learning_rate": tier.learning_rate,
        "warmup_steps": int(np.clip(steps // 10, 1, 5000)),
    }
    if hours <= SMALL_UP_TO_HOURS:
        train |= {"weight_decay": 0.1, "eval_epochs": 2, "op_threads": 1}
    subsampling = next((factor for factor in (6, 4, 3, 2) if 100 / factor >= frame_rate), 1)
    model = {"name": "conformer", **tier.model, "subsampling": subsampling}
    if streaming:
        model["chunk_frames"] = CHUNK_MS // (10 * subsampling)
    return {
        "features": {"name": "log_mel", "bands": tier.bands},
        "augment": [*WAVEFORM_AUGMENTATIONS, {"name": "spec_augment", **masks}],
        "model": model,
        "train": train,
        "export": [{"name": "tflite"}],
    }

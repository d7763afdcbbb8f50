"""The pretrained starting point that `kasr init` offers, and how it fine-tunes any wav2vec2."""

import math
from typing import Any

from kasr.contracts import FineTuning, Offer

SOURCE = "hf:facebook/wav2vec2-base-960h"
UP_TO_HOURS = 30
MEMORY_CACHE_UP_TO_HOURS = 4  # about 2 GB of the frozen layers' output
BATCH_SECONDS, STEPS, TRAINED_BLOCKS = 16, 400, 3


def english_offer(hours: float) -> Offer:
    return Offer(
        about=f"{SOURCE}, which learnt from 960 hours of English (a 380 MB download; licence: apache-2.0)",
        recommended=hours <= UP_TO_HOURS,
        sections={
            "text": {"name": "char"},
            "features": {"name": "waveform"},
            "model": {"name": "wav2vec2", "size": "base"},
            "init": {"from": SOURCE},
        },
        language="en",
    )


def top_blocks_only(blocks: int, job: FineTuning) -> dict[str, Any]:
    """With no augmentation, the frozen layers run once for each clip. A new head needs longer to learn."""
    frozen = [f"block_{index}" for index in range(blocks - TRAINED_BLOCKS)]
    if 1 < len(frozen) <= 10:
        frozen = [f"block_[0-{len(frozen) - 1}]"]
    longer = 1 if job.has_head else 10
    schedule = job.schedule(longer * STEPS * BATCH_SECONDS / 3600, longer * 20, BATCH_SECONDS)
    return {
        "data": {"cache": "memory" if job.hours <= MEMORY_CACHE_UP_TO_HOURS else "disk"},
        "augment": [],
        "init": {"freeze": ["feature_encoder", "embedding", *frozen]},
        "train": {
            **schedule,
            "learning_rate": 3e-4,
            "eval_epochs": math.ceil(schedule["epochs"] / 3),
            "keep_last": 1,
            "keep_best": 1,
            "average": "none",
        },
    }

"""The pretrained starting point that `kasr init` offers, and how it fine-tunes any Whisper encoder."""

import math
from typing import TYPE_CHECKING, Any

from kasr.contracts import FineTuning, Offer
from kasr.recipe import gpu_name

if TYPE_CHECKING:
    from kasr_plugins.whisper import Whisper

UP_TO_HOURS = 100
#: With a GPU, the larger encoders are affordable. The largest needs this much data to repay its size.
SMALL_FROM_HOURS = 10
#: Pooling costs a model that spells more accuracy than the extra epochs win back, so only whole words get it.
POOLED_FRAME_RATE = 25
#: With its look-ahead and window, a stream is then at most 640 ms late.
CHUNK_MS = 560
#: The learning rate of whisper-tiny's top block, and the fraction of it for the bottom one.
TINY_LEARNING_RATE, LOWEST_FACTOR = 4e-4, 0.1
#: How much audio a run hears in all its epochs.
CPU_AUDIO_HOURS, GPU_AUDIO_HOURS, MOST_EPOCHS, BATCH_SECONDS = 10, 200, 24, 16
AUGMENTATIONS = [
    {"name": "speed", "factor": "1~0.1"},
    {"name": "background", "p": 0.2},
    {"name": "non_speech", "p": 0.03},
    {"name": "volume", "dbfs": "-18~21"},
    {"name": "spec_augment", "frequency_share": 0.15, "time_masks": 2},
]
DOWNLOAD_MB = {"tiny": 150, "base": 290, "small": 970}


def multilingual_offer(hours: float) -> Offer:
    size = "tiny" if not gpu_name() else "base" if hours < SMALL_FROM_HOURS else "small"
    source = f"hf:openai/whisper-{size}"
    return Offer(
        about=f"{source}, which learnt from 99 languages (a {DOWNLOAD_MB[size]} MB download; licence: apache-2.0)",
        recommended=hours <= UP_TO_HOURS,
        sections={"model": {"name": "whisper", "size": size}, "init": {"from": source}},
    )


def recipe_sections(model: "Whisper", job: FineTuning) -> dict[str, Any]:
    layout: dict[str, Any] = {}
    lowest = model.blocks // (2 if job.synthetic else 4)
    if not job.has_head and job.whole_words and job.frame_rate <= POOLED_FRAME_RATE:
        layout["pool_after"] = max(1, lowest)  # A frozen block could not learn to take pooled frames.
    if becomes_streaming := job.streaming and not model.chunk_frames:
        frame_ms = 10 * model.model_copy(update=layout).subsampling
        layout |= {"chunk_frames": CHUNK_MS // frame_ms, "history_chunks": 3}
    # The lowest blocks have the least to learn, unless they must learn to work in chunks.
    frozen = 0 if becomes_streaming else lowest
    factors = {
        f"block_{index}": round(LOWEST_FACTOR ** (1 - index / (model.blocks - 1)), 2)
        for index in range(frozen, model.blocks - 1)
    }
    schedule = job.schedule(GPU_AUDIO_HOURS if job.gpu else CPU_AUDIO_HOURS, MOST_EPOCHS, BATCH_SECONDS)
    return {
        "features": {"name": "whisper_mel"} | ({"floor": "fixed"} if job.streaming else {}),
        "augment": AUGMENTATIONS,
        "model": layout,
        "init": {"freeze": ["subsampling", *(f"block_{index}" for index in range(frozen))]},
        "train": {
            **schedule,
            "learning_rate": round(TINY_LEARNING_RATE * min(1, 384 / model.width), 5),
            "layer_factors": factors | {"head": 5},
            "eval_epochs": math.ceil(schedule["epochs"] / 12),
            "prefer_average": True,
        },
    }

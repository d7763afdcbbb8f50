"""The pretrained starting point that `kasr init` offers, and how it fine-tunes any Whisper encoder."""

from typing import TYPE_CHECKING, Any

from kasr.contracts import FineTuning, Offer
from kasr.recipe import gpu_name

if TYPE_CHECKING:
    from kasr_plugins.whisper import Whisper

UP_TO_HOURS = 100
#: With a GPU, the larger encoders are affordable. The largest needs this much data to repay its size.
SMALL_FROM_HOURS = 10
POOLED_FRAME_RATE = 25
CHUNK_MS = 560
LOWEST_FACTOR = 0.1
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
    if not job.has_head and job.whole_words and job.frame_rate <= POOLED_FRAME_RATE:
        layout["pool_after"] = min(1, model.blocks)
    if job.streaming and not model.chunk_frames:
        frame_ms = 10 * model.model_copy(update=layout).subsampling
        layout |= {"chunk_frames": CHUNK_MS // frame_ms, "history_chunks": 3}
    schedule = job.schedule(30, 30, 16)
    factors = {
        f"block_{index}": round(LOWEST_FACTOR ** (1 - index / max(1, model.blocks - 1)), 2)
        for index in range(model.blocks - 1)
    }
    return {
        "features": {"name": "whisper_mel"} | ({"floor": "fixed"} if job.streaming else {}),
        "augment": AUGMENTATIONS,
        "model": layout,
        "init": {"freeze": ["subsampling"]},
        "train": {
            **schedule,
            "learning_rate": 4e-4,
            "layer_factors": factors | {"head": 5},
            "keep_best": 5,
            "prefer_average": True,
        },
    }

"""The pretrained starting point that `kasr init` offers."""

import math
from collections.abc import Sequence

from kasr.contracts import Offer

SOURCE = "hf:facebook/wav2vec2-base-960h"
UP_TO_HOURS = 30
MEMORY_CACHE_UP_TO_HOURS = 4  # about 2 GB of the frozen layers' output
BATCH_SECONDS, STEPS = 16, 400

#: Words that are frequent in English prose, numbers or commands, and rare in related languages.
_ENGLISH = """
    the and to that it you he she they his her their with for this have has had not but be been are were from at
    by or what which when where who how would could should there then them your our about up out if can just
    one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty sixty hundred thousand
    yes please go left right down off open close turn play next back
"""
MIN_ENGLISH_FRACTION = 0.15  # In English prose, about 0.3 of the words are in the list.


def is_english(texts: Sequence[str]) -> bool:
    common, words = set(_ENGLISH.split()), [word for text in texts for word in text.split() if len(word) > 1]
    return sum(word in common for word in words) > MIN_ENGLISH_FRACTION * len(words)


def fine_tuning(texts: Sequence[str], hours: float) -> Offer:
    steps_per_epoch = max(1.0, 3600 * hours / BATCH_SECONDS)
    epochs = min(max(math.ceil(STEPS / steps_per_epoch), 3), 20)
    return Offer(
        about=f"{SOURCE}, which learnt from 960 hours of English (a 380 MB download; models stay that size)",
        recommended=hours <= UP_TO_HOURS and is_english(texts),
        sections={
            "data": {"cache": "memory" if hours <= MEMORY_CACHE_UP_TO_HOURS else "disk"},
            "text": {"name": "char"},
            "features": {"name": "waveform"},
            "model": {"name": "wav2vec2", "size": "base"},
            "init": {"from": SOURCE, "freeze": ["feature_encoder", "embedding", "block_[0-8]"]},
            "train": {
                "epochs": epochs,
                "batch_seconds": BATCH_SECONDS,
                "learning_rate": 3e-4,
                "warmup_steps": min(math.ceil(epochs * steps_per_epoch / 10), 500),
                "eval_first": True,  # so the best model is never worse on the dev data than the pretrained one
                "eval_epochs": math.ceil(epochs / 3),
                "keep_last": 1,
                "keep_best": 1,
                "average": "none",
            },
        },
    )

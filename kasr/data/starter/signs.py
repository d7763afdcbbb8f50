"""The starter recipes of sign language translators and embedders."""

from typing import Any

import numpy as np

from kasr.data.records import Dataset
from kasr.data.signs.inputs import common_size
from kasr.errors import DataError

SMALL_UP_TO_ROWS, LARGE_FROM_ROWS = 2000, 50_000
#: An encoder does well with about this many frames for each gloss or word.
FRAMES_PER_WORD = 6
#: Up to this size, features are assumed to be landmarks or sensors, which need their neighbours and deltas.
RAW_SIZE = 256


def sign_sections(source: str, dataset: Dataset) -> dict[str, tuple[Any, str]]:
    """Every section of the recipe except `data`, each with its comment."""
    records = dataset.records
    if len(records) < 2:
        first = f" The first bad row is {dataset.problems[0]}" if dataset.problems else ""
        raise DataError(f"{source}: training needs at least two usable rows.{first}")
    size = common_size(records)
    if not size and any("video" in record.inputs for record in records):
        if not any("gloss" in record.targets for record in records):
            raise DataError(
                f"{source}: an embedder learns from glosses, and these videos have none. "
                "Add them, or embed the videos with a trained one."
            )
        about = "An embedder, for a GPU. Next, `kasr embed` writes features and a manifest for a translator."
        train = {"epochs": 40, "learning_rate": 1e-4, "warmup_steps": 20}
        return {"model": ({"name": "smkd", "depth": 18}, about), "train": (train, "")}

    small, large = len(records) <= SMALL_UP_TO_ROWS, len(records) >= LARGE_FROM_ROWS
    width, layers = (96, 2) if small else (256, 6 if large else 2)
    model = {"name": "sltunet", "width": width, "feed_forward": width * (8 if large else 2), "norm": "pre"}
    model |= {"encoder_layers": layers, "decoder_layers": layers, "dropout": 0.2, "residual_dropout": 0.2}
    model |= {"attention_dropout": 0.1, "relu_dropout": 0.0}
    whole_words = not any("text" in record.targets for record in records)
    merges = None if whole_words else 8000 if large else 1500
    sections: dict[str, tuple[Any, str]] = {"text": ({"name": "joint_bpe", "merges": merges}, "")}
    if size:
        words = [len(record.targets.get("gloss", record.targets.get("text", "")).split()) for record in records]
        frames_per_word = np.median(
            [record.shape[0] / count for record, count in zip(records, words, strict=True) if record.shape]
        )
        stride = int(np.clip(frames_per_word // FRAMES_PER_WORD, 1, 8))
        raw = {"deltas": True, "stack": 3 * stride} if size <= RAW_SIZE else {"stack": stride}
        features = {"name": "sign", "frame_rate": records[0].frame_rate or 25, **raw, "stride": stride}
        sections["features"] = features, "frame_rate only sets the times in subtitles."
        sections["augment"] = [{"name": "sign_tempo"}], ""
    epochs = int(np.clip(200_000 // len(records), 30, 200))
    train = {"epochs": epochs, "batch_size": 16 if small else 64, "learning_rate": 3e-3 if small else 1.5e-3}
    train |= {"warmup_steps": 100 if small else 400, "eval_epochs": epochs // 15, "prefer_average": True}
    return sections | {"model": (model, ""), "train": (train, ""), "export": ([{"name": "tflite"}], "")}

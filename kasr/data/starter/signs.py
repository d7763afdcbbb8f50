"""The starter recipes of sign language translators and embedders."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kasr.data.records import Dataset, Record
from kasr.data.signs.inputs import common_size, landmark_shape, read_features
from kasr.errors import DataError

SMALL_UP_TO_ROWS, LARGE_FROM_ROWS = 2000, 50_000
#: An encoder does well with about this many frames for each gloss or word.
FRAMES_PER_WORD = 6
#: Up to this size, features are assumed to be landmarks or sensors, which need their neighbours and deltas.
RAW_SIZE = 256
#: Isolated signs are trained on about this many clips in all.
ISOLATED_CLIPS = 200_000
ESTIMATOR, ESTIMATOR_SHAPE = "mediapipe_hands", (2, 21, 3)
_LANDMARK_AUGMENT = (
    {"name": "sign_mirror"},
    {"name": "sign_affine", "scale": "1~0.25", "degrees": "0~15"},
    {"name": "sign_drop"},
)


def sign_sections(source: str, dataset: Dataset) -> dict[str, tuple[Any, str]]:
    """Every section of the recipe except `data`, each with its comment."""
    records = dataset.records
    if len(records) < 2:
        first = f" The first bad row is {dataset.problems[0]}" if dataset.problems else ""
        raise DataError(f"{source}: training needs at least two usable rows.{first}")
    size, landmarks = common_size(records), _landmarks(records)
    if is_isolated(records):
        return _isolated_sections(records, landmarks)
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
    case = {"normalize": {"case": "keep"}} if any("gloss" in record.targets for record in records) else {}
    merges = None if whole_words else 8000 if large else 1500
    sections: dict[str, tuple[Any, str]] = {"text": ({"name": "joint_bpe", "merges": merges} | case, "")}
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
        if landmarks:
            sections["features"] = landmarks[0] | {"stack": 3 * stride, "stride": stride}, landmarks[1]
            sections["augment"] = [{"name": "sign_tempo"}, *_LANDMARK_AUGMENT], ""
    epochs = int(np.clip(200_000 // len(records), 30, 200))
    train = {"epochs": epochs, "batch_size": 16 if small else 64, "learning_rate": 3e-3 if small else 1.5e-3}
    train |= {"warmup_steps": 100 if small else 400, "eval_epochs": epochs // 15, "prefer_average": True}
    return sections | {"model": (model, ""), "train": (train, ""), "export": ([{"name": "tflite"}], "")}


def is_isolated(records: Sequence[Record]) -> bool:
    """Whether each row is one sign: the name of its folder, or nearly always a single gloss, with no text."""
    if not all(record.targets.keys() == {"gloss"} and record.inputs for record in records):
        return False
    glosses = [record.targets["gloss"] for record in records]
    in_folders = all(record.id.startswith(f"{gloss}/") for record, gloss in zip(records, glosses, strict=True))
    return in_folders or np.mean([len(gloss.split()) == 1 for gloss in glosses]).item() >= 0.9


def _landmarks(records: Sequence[Record]) -> tuple[dict[str, Any], str] | None:
    """The `features` section for landmarks, or for videos that they can be found in, and its comment."""
    first = next((record for record in records if "features" in record.inputs), None)
    section: dict[str, Any] = {"name": "landmarks"} | (
        {"frame_rate": first.frame_rate} if first and first.frame_rate else {}
    )
    if not first:
        return section | {"estimator": ESTIMATOR}, "MediaPipe finds the hands in each video, once."
    if not (shape := landmark_shape(file := first.inputs["features"])):
        return None
    if shape == ESTIMATOR_SHAPE and np.nanmax(np.abs(read_features(file))) < 2:
        about = "These look like MediaPipe's hands, so the model takes videos too. If they are not, remove estimator."
        return section | {"estimator": ESTIMATOR}, about
    known = file.poses or shape[:-1] == ESTIMATOR_SHAPE[:-1]
    return section, "" if known else "It uses every point alike. For a better model, set hands, shoulders and points."


def _isolated_sections(
    records: Sequence[Record], landmarks: tuple[dict[str, Any], str] | None
) -> dict[str, tuple[Any, str]]:
    counts = Counter(record.targets["gloss"] for record in records)
    if len(counts) < 2:
        raise DataError(f"Every clip shows {next(iter(counts))}. A recogniser needs at least two signs to tell apart.")
    features: tuple[dict[str, Any], str] = {"name": "sign", "deltas": True}, ""
    augment: list[dict[str, Any]] = [{"name": "sign_crop"}, {"name": "sign_tempo", "pieces": 3}]
    if landmarks:
        features, augment = (landmarks[0] | {"frames": 32}, landmarks[1]), [*augment, *_LANDMARK_AUGMENT]
    epochs = int(np.clip(ISOLATED_CLIPS // len(records), 20, 500))
    train: dict[str, Any] = {"epochs": epochs, "batch_size": 32, "learning_rate": 3e-3, "weight_decay": 0.1}
    train |= {"warmup_steps": 100, "eval_epochs": epochs // 20, "log_steps": 50}
    train |= {"monitor": "loss", "prefer_average": True}
    about = f"Each clip is one of {len(counts):,} isolated signs. The rarest has {min(counts.values()):,} of them."
    return {
        "features": features,
        "augment": (augment, ""),
        "model": ({"name": "sign_convnet"}, about),
        "train": (train, ""),
        "export": ([{"name": "tflite"}], ""),
    }

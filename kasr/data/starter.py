"""A first recipe, sized to the data that it is for."""

import contextlib
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kasr import registry
from kasr.contracts import Normalization, Offer
from kasr.data.records import Dataset
from kasr.data.signs.starter import Sections, sign_sections
from kasr.errors import DataError, KasrError
from kasr.recipe import choose, yaml12
from kasr.recipe.paths import names_corpus, parallel_files
from kasr.remote import is_url
from kasr.text import normalize

#: A vocabulary counts as closed when it is this small and this few of its tokens are words seen once.
CLOSED_WORDS, CLOSED_SINGLETON_SHARE = 500, 0.01
SUBWORDS_FROM_HOURS = 10
MEMORY_CACHE_UP_TO_HOURS = 8  # about 2 GB of samples
DEV_UTTERANCES = 2000
SMALL_UP_TO_HOURS = 3
_ABOUT_DATA = "With no `dev:`, dev_share of the data is held out. Add `test:` for a final score."
_ABOUT_AUGMENT = "non_speech teaches the model to say nothing to noise, and volume to hear quiet recordings."
_WAVEFORM_AUGMENTATIONS = (
    {"name": "speed", "factor": "1~0.1"},
    {"name": "background", "p": 0.2},
    {"name": "non_speech", "p": 0.05},
    {"name": "volume", "dbfs": "-18~21"},
)


@dataclass(frozen=True)
class _Tier:
    up_to_hours: float
    model: dict[str, Any]
    bands: int
    batch_seconds: int
    epochs: int
    learning_rate: float


_TIERS = (
    _Tier(
        0.3,
        {"width": 64, "heads": 2, "blocks": 2, "kernel": 15, "subsampling_channels": 16},
        40,
        24,
        40,
        3e-3,
    ),
    _Tier(
        SMALL_UP_TO_HOURS,
        {"width": 96, "heads": 4, "blocks": 3, "kernel": 15, "subsampling_channels": 32},
        40,
        22,
        60,
        3e-3,
    ),
    _Tier(30, {"width": 144, "heads": 4, "blocks": 8, "subsampling_channels": 64}, 80, 120, 80, 1.5e-3),
    _Tier(500, {"size": "small"}, 80, 400, 100, 1.5e-3),
    _Tier(float("inf"), {"size": "medium"}, 80, 400, 50, 1e-3),
)


def best_offer(dataset: Dataset) -> Offer | None:
    """A pretrained starting point from the installed models; one that suits the data if there is one."""
    if not is_speech(dataset):
        return None
    texts, offers = _texts(dataset), []
    for name in registry.names("models"):
        with contextlib.suppress(KasrError):  # A broken plugin fails only when chosen.
            offers.append(registry.load("models", name).offer(texts, dataset.hours))
    return max(filter(None, offers), key=lambda offer: offer.recommended, default=None)


def starter_recipe(source: str, dataset: Dataset, folder: Path, offer: Offer | None = None) -> str:
    """The text of a recipe, to be saved in `folder`, that trains on `source`, measured as `dataset`.

    It fine-tunes what `offer` names, or else learns from scratch.
    """
    if not is_speech(dataset):
        sections = sign_sections(source, dataset)
        return _text(
            f"{len(dataset.records):,} sentences",
            {"data": (_data_section(source, dataset, folder), _ABOUT_DATA), **sections},
        )
    texts = _texts(dataset)
    if len(texts) < 2 or not any(texts):
        first = f" The first bad row is {dataset.problems[0]}" if dataset.problems else ""
        raise DataError(f"{source}: training needs at least two readable utterances, with text.{first}")
    hours, seconds = dataset.hours, np.array([record.seconds for record in dataset.records])
    tier = next(tier for tier in _TIERS if hours <= tier.up_to_hours)
    text, why = _tokens(texts, hours)

    # Frames must outnumber tokens, with room for repeated tokens and for speeding the clip up.
    tokenizer = choose("tokenizers", text, "text").fit(texts)
    rate = np.quantile(np.array([len(tokenizer.encode(each) or ()) for each in texts]) / seconds, 0.98)
    subsampling = next((factor for factor in (6, 4, 3, 2) if 100 / factor >= 1.3 * rate), 1)
    steps = tier.epochs * max(1.0, 3600 * hours / tier.batch_seconds)

    data = _data_section(source, dataset, folder)
    data["max_seconds"] = int(max(35, np.ceil(np.quantile(seconds, 0.99))))
    data["cache"] = "memory" if hours <= MEMORY_CACHE_UP_TO_HOURS else "none"
    masks = {"frequency_share": 0.2, "time_masks": 4} if hours < SUBWORDS_FROM_HOURS else {}
    train = {
        "epochs": tier.epochs,
        "batch_seconds": tier.batch_seconds,
        "learning_rate": tier.learning_rate,
        "warmup_steps": int(np.clip(steps // 10, 1, 5000)),
    }
    if hours <= SMALL_UP_TO_HOURS:
        train |= {"eval_epochs": 2, "op_threads": 1}
    sections = {
        "data": (data, _ABOUT_DATA),
        "text": (text | {"normalize": {"case": "lower", "punctuation": "remove"}}, why),
        "features": ({"name": "log_mel", "bands": tier.bands}, ""),
        "augment": ([*_WAVEFORM_AUGMENTATIONS, {"name": "spec_augment", **masks}], _ABOUT_AUGMENT),
        "model": ({"name": "conformer", **tier.model, "subsampling": subsampling}, ""),
        "train": (train, ""),
        "export": ([{"name": "tflite"}], ""),
    }
    if offer:
        notes = {"init": f"{offer.about}.", "data": sections["data"][1]}
        offered = {**offer.sections, "data": data | offer.sections.get("data", {})}
        sections = {key: (value, notes.get(key, "")) for key, value in offered.items()} | {"export": sections["export"]}
    return _text(f"{len(texts):,} utterances ({hours:.3g} hours)", sections)


def is_speech(dataset: Dataset) -> bool:
    return all("audio" in record.inputs for record in dataset.records)


def _data_section(source: str, dataset: Dataset, folder: Path) -> dict[str, Any]:
    def relative(path: str) -> str:
        return path if is_url(path) else Path(os.path.relpath(path, folder)).as_posix()

    files = {key: relative(path) for key, path in parallel_files(source).items()}
    share = float(f"{min(0.1, DEV_UTTERANCES / len(dataset.records)):.2g}")
    return {"train": files or (source if names_corpus(source) else relative(source)), "dev_share": share}


def _text(amount: str, sections: Sections) -> str:
    parts = [f"# A starting point for {amount}. Any key may be changed.\n"]
    parts += [f"# {note}\n" * bool(note) + yaml12.dump({key: value}) for key, (value, note) in sections.items()]
    return "\n".join(parts)


def _texts(dataset: Dataset) -> list[str]:
    rules = Normalization()
    return [normalize(record.text, rules) for record in dataset.records]


def _tokens(texts: list[str], hours: float) -> tuple[dict[str, Any], str]:
    words = Counter(word for text in texts for word in text.split())
    singletons = sum(count == 1 for count in words.values())
    if len(words) <= CLOSED_WORDS and singletons <= CLOSED_SINGLETON_SHARE * words.total():
        return {"name": "word"}, f"The model can say only these {len(words)} words. `name: char` spells any word."
    size = 256 if hours < 500 else 1024
    if hours >= SUBWORDS_FROM_HOURS and len(set("".join(words))) <= size // 2:
        return {"name": "bpe", "size": size}, "There is enough text to learn subwords from."
    return {"name": "char"}, "Characters spell any word. Numbers should be written out as they are spoken."

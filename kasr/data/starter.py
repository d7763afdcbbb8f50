"""Writes a starter recipe for `kasr init`, sized to the data."""

import contextlib
import functools
import json
import os
import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import regex

from kasr import registry
from kasr.contracts import LANGUAGE_CODE, Normalization, Offer
from kasr.data.checking import MAX_CHARACTERS_PER_SECOND
from kasr.data.preparation import frames_needed
from kasr.data.records import Dataset
from kasr.data.signs.inputs import common_size
from kasr.data.sources import own_splits
from kasr.errors import DataError, KasrError
from kasr.io.remote import is_url
from kasr.recipe import choose, yaml12
from kasr.recipe.paths import names_corpus, parallel_files
from kasr.text import normalize, scripts

#: A vocabulary is closed if it has at most this many words, and at most this fraction of its tokens occur only once.
CLOSED_WORDS, CLOSED_SINGLETON_FRACTION = 500, 0.01
SUBWORDS_FROM_HOURS = 10
MEMORY_CACHE_UP_TO_HOURS = 8  # about 2 GB of samples
DEV_UTTERANCES = 2000
SMALL_UP_TO_HOURS = 3
LONGEST_SECONDS = 90
#: A punctuation mark is pointed out if it is used like a letter at least this often per row.
LETTER_USES_PER_ROW = 0.05
_OPENING, _CLOSING = regex.compile(r"(?<!\w)['\u2018](?=\w)"), regex.compile(r"(?<=\S)'(?!\w)")
#: An apostrophe at either end of a word; a mark for length, a glottal stop or a click that is attached to a letter.
_LIKELY_LETTER = regex.compile(
    r"(?<!\w)(?<mark>['\u2018:?!@])[\p{L}\p{M}]+|\p{L}[\p{L}\p{M}]*+(?:(?<mark>['\u2018:\xb7])(?!\w)|(?<mark>[?!@])\p{Ll}+)"
)
_ABOUT_DATA = "With no `dev:`, dev_share of the data is held out. Add `test:` for a final score."
_ABOUT_AUGMENT = "non_speech teaches the model to output nothing for noise, and volume to recognise quiet speech."
_WAVEFORM_AUGMENTATIONS = (
    {"name": "speed", "factor": "1~0.1"},
    {"name": "background", "p": 0.2},
    {"name": "non_speech", "p": 0.05},
    {"name": "volume", "dbfs": "-18~21"},
)
_TINY_MODEL = {"width": 64, "heads": 2, "blocks": 2, "kernel": 15, "subsampling_channels": 16}
_COMPACT_MODEL = {"width": 96, "heads": 4, "blocks": 3, "kernel": 15, "subsampling_channels": 32}
SMALL_UP_TO_ROWS, LARGE_FROM_ROWS = 2000, 50_000
#: An encoder does well with about this many frames for each gloss or word.
FRAMES_PER_WORD = 6
#: Up to this size, features are assumed to be landmarks or sensors, which need their neighbours and deltas.
RAW_SIZE = 256
Sections = dict[str, tuple[Any, str]]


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


@dataclass(frozen=True)
class Starter:
    """`dataset` is the measured data of `source`, and `folder` is where the recipe will be saved."""

    source: str
    dataset: Dataset
    folder: Path

    @functools.cached_property
    def rules(self) -> dict[str, str]:
        """The text normalisation rules, with the language that most rows give, if any."""
        languages = Counter(record.language for record in self.dataset.records)
        language = max(languages, key=languages.__getitem__, default=None)
        known = language and re.fullmatch(LANGUAGE_CODE, language)
        return {"case": "lower", "punctuation": "remove"} | ({"language": language} if language and known else {})

    @functools.cached_property
    def texts(self) -> list[str]:
        rules = Normalization.model_validate(self.rules)
        return [normalize(record.text, rules) for record in self.dataset.records]

    @property
    def is_speech(self) -> bool:
        return all("audio" in record.inputs for record in self.dataset.records)

    def best_offer(self) -> Offer | None:
        """A pretrained starting point from the installed models; one that suits the data if there is one."""
        offers = []
        for name in registry.names("models") if self.is_speech else ():
            with contextlib.suppress(KasrError):  # A broken plugin fails only when chosen.
                offers.append(registry.load("models", name).offer(self.texts, self.dataset.hours))
        return max(filter(None, offers), key=lambda offer: offer.recommended, default=None)

    def about_marks(self) -> str:
        """Points out punctuation that is removed, although it seems to be used as a letter."""
        examples: dict[str, list[str]] = {}
        for record in self.dataset.records if self.is_speech else ():
            text = record.text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
            quotes = len(_OPENING.findall(text)) == len(_CLOSING.findall(text))
            for match in _LIKELY_LETTER.finditer(text):
                if not (quotes and match["mark"] == "'"):
                    examples.setdefault(match["mark"], []).append(match[0])
        likely = {
            mark: words[0] for mark, words in examples.items() if len(words) >= LETTER_USES_PER_ROW * len(self.texts)
        }
        if not likely:
            return ""
        return (
            f"Punctuation is removed, but {' and '.join(likely)} may be part of the spelling, "
            f"as in {' and '.join(likely.values())}. "
            f"If so, add this under text.normalize: keep: {json.dumps(''.join(likely), ensure_ascii=False)}"
        )

    def recipe(self, offer: Offer | None = None) -> str:
        """The recipe's YAML. It fine-tunes the model that `offer` names, or else trains from scratch."""
        source, dataset = self.source, self.dataset
        if not self.is_speech:
            sections = sign_sections(source, dataset)
            return _as_yaml(f"{len(dataset.records):,} sentences", {"data": self._data_section(), **sections})
        texts = self.texts
        if len(texts) < 2 or not any(texts):
            first = f" The first bad row is {dataset.problems[0]}" if dataset.problems else ""
            raise DataError(f"{source}: training needs at least two readable utterances, with text.{first}")
        seconds = np.array([record.seconds for record in dataset.records])
        longest = int(np.clip(np.ceil(np.quantile(seconds, 0.99)), 35, LONGEST_SECONDS))
        if (fitting := seconds <= longest).sum() < 2 or 2 * seconds[fitting].sum() < seconds.sum():
            raise DataError(
                f"{source}: most of the audio is in recordings of over {LONGEST_SECONDS} s, and a model learns from "
                "utterances. List each with its offset and duration; `kasr align` finds them in a long transcript."
            )
        hours = dataset.hours
        tier = next(tier for tier in _TIERS if hours <= tier.up_to_hours)
        text, why = _tokens(texts, hours)
        steps = tier.epochs * max(1.0, 3600 * hours / tier.batch_seconds)

        data, about_data = self._data_section()
        data |= {"max_seconds": longest, "cache": "memory" if hours <= MEMORY_CACHE_UP_TO_HOURS else "none"}
        masks = {"frequency_share": 0.15, "time_masks": 2} if hours < SUBWORDS_FROM_HOURS else {}
        train = {
            "epochs": tier.epochs,
            "batch_seconds": tier.batch_seconds,
            "learning_rate": tier.learning_rate,
            "warmup_steps": int(np.clip(steps // 10, 1, 5000)),
        }
        if hours <= SMALL_UP_TO_HOURS:
            train |= {"weight_decay": 0.1, "eval_epochs": 2, "op_threads": 1}
        sections = {
            "data": (data, about_data),
            "text": (text, why),
            "features": ({"name": "log_mel", "bands": tier.bands}, ""),
            "augment": ([*_WAVEFORM_AUGMENTATIONS, {"name": "spec_augment", **masks}], _ABOUT_AUGMENT),
            "model": ({"name": "conformer", **tier.model, "subsampling": _subsampling(text, texts, seconds)}, ""),
            "train": (train, ""),
        }
        if offer:
            notes = {"init": f"{offer.about}.", "data": about_data}
            offered = {**offer.sections, "data": data | offer.sections.get("data", {})}
            sections = {key: (value, notes.get(key, "")) for key, value in offered.items()}
        text, why = sections["text"]
        sections["text"] = text | {"normalize": self.rules}, f"{why}\n{self.about_marks()}".strip()
        return _as_yaml(
            f"{len(texts):,} utterances ({hours:.3g} hours)", sections | {"export": ([{"name": "tflite"}], "")}
        )

    def _data_section(self) -> tuple[dict[str, Any], str]:
        def relative(path: str) -> str:
            name = path if is_url(path) else Path(os.path.relpath(path, self.folder)).as_posix()
            return f"./{name}" if names_corpus(name) else name

        def written(source: str) -> Any:
            files = {key: relative(path) for key, path in parallel_files(source).items()}
            corpus = names_corpus(source) and source.partition(":")[0] in registry.names("corpora")
            return files or (source if corpus else relative(source))

        own = own_splits(self.source)
        data = {"train": written(self.source)}
        data |= {role: written(each[0]) if len(each) == 1 else [*map(written, each)] for role, each in own.items()}
        if "dev" in own:
            return data, "The data has its own splits."
        return data | {"dev_share": float(f"{min(0.1, DEV_UTTERANCES / len(self.dataset.records)):.2g}")}, _ABOUT_DATA


def _subsampling(text: dict[str, Any], texts: list[str], seconds: np.ndarray) -> int:
    """The largest factor that leaves every clip enough frames for its tokens, and most a margin for speeding up."""
    tokenizer = choose("tokenizers", text, "text").fit(texts)
    labels = [tokenizer.encode(each) or () for each in texts]
    usual = 1.3 * np.quantile(np.array([len(each) for each in labels]) / seconds, 0.98)
    needed = np.array([frames_needed(each) for each in labels]) / seconds
    highest = needed[needed <= MAX_CHARACTERS_PER_SECOND].max(initial=0)  # Faster rows are errors in the data.
    return next((factor for factor in (6, 4, 3, 2) if 100 / factor >= max(usual, highest)), 1)


def _as_yaml(amount: str, sections: Sections) -> str:
    parts = [f"# A starting point for {amount}. Any key may be changed.\n"]
    parts += [
        textwrap.indent(f"{note}\n" if note else "", "# ") + yaml12.dump({key: value})
        for key, (value, note) in sections.items()
    ]
    return "\n".join(parts)


def _tokens(texts: list[str], hours: float) -> tuple[dict[str, Any], str]:
    words = Counter(word for text in texts for word in text.split())
    singletons = sum(count == 1 for count in words.values())
    closed = len(words) <= CLOSED_WORDS and singletons <= CLOSED_SINGLETON_FRACTION * words.total()
    if closed and not scripts.is_unspaced(texts):
        return {"name": "word"}, f"The model can output only these {len(words)} words. `name: char` spells any word."
    size = 256 if hours < 500 else 1024
    if hours >= SUBWORDS_FROM_HOURS and len(set("".join(words))) <= size // 2:
        return {"name": "bpe", "size": size}, "There is enough text to learn subwords from."
    return {"name": "char"}, "Characters spell any word. Numbers should be written out as they are spoken."


def sign_sections(source: str, dataset: Dataset) -> Sections:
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
    sections: Sections = {"text": ({"name": "joint_bpe", "merges": merges}, "")}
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

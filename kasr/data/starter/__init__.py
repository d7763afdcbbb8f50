"""Writes a starter recipe for `kasr init`, sized to the data."""

import functools
import os
import re
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kasr import registry
from kasr.contracts import LANGUAGE_CODE, FineTuning, Normalization
from kasr.data.records import Dataset
from kasr.data.sources import own_splits
from kasr.data.starter import transcripts
from kasr.data.starter.estimates import about_costs
from kasr.data.starter.pretrained import Start, fine_tuning_sections, merged, named_start, offered_starts
from kasr.data.starter.scratch import scratch_sections
from kasr.data.starter.signs import is_isolated, sign_sections
from kasr.errors import DataError, UsageError
from kasr.io.remote import is_url
from kasr.recipe import gpu_name, yaml12
from kasr.recipe.loading import check_recipe
from kasr.recipe.paths import names_corpus, parallel_files
from kasr.text import normalize

MEMORY_CACHE_UP_TO_HOURS = 8  # about 2 GB of samples
DEV_UTTERANCES = 2000
LONGEST_SECONDS = 90
#: For drafts: the least confidence, the most that a corrected row weighs, and how many are enough to hold dev data out.
MIN_CONFIDENCE, MOST_WEIGHT, MIN_CORRECTED = 0.5, 4, 50
_ORDER = ("data", "text", "features", "augment", "model", "task", "init", "decode", "train", "export")
_ABOUT_DATA = "With no `dev:`, dev_share of the data is held out. Add `test:` for a final score."
_ABOUT_AUGMENT = "non_speech teaches the model to output nothing for noise, and volume to recognise quiet speech."
_ABOUT_DECODE = "The run calibrates min_confidence on the dev data, unless it is set here."
_ABOUT_TRAIN = "build_lm adds a language model of the training text to the best model, if that helps on dev."


@dataclass(frozen=True)
class Draft:
    """A recipe's YAML, and a `summary` of what it will make."""

    text: str
    summary: str = ""


@dataclass(frozen=True)
class Starter:
    """`dataset` is the measured data of `source`, and `folder` is where the recipe will be saved."""

    source: str
    dataset: Dataset
    folder: Path
    streaming: bool = False
    tiers: tuple[str, ...] = ()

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

    @functools.cached_property
    def tokens(self) -> tuple[dict[str, Any], str]:
        return transcripts.choose_tokens(self.texts, self.dataset.hours)

    @property
    def whole_words(self) -> bool:
        return bool(self.tokens[0]["name"] == "word")

    @property
    def language(self) -> str | None:
        stated = re.split("[-_]", self.rules.get("language", "").lower())[0]
        return "en" if stated in ("en", "eng") or (not stated and transcripts.is_english(self.texts)) else stated

    def about_marks(self) -> str:
        return transcripts.about_marks([record.text for record in self.dataset.records]) if self.is_speech else ""

    def best_start(self) -> Start | None:
        """The published weights that suit the language, the hours, this machine and `streaming` best, if any."""
        if not self.is_speech:
            return None
        self._require_utterances()
        starts = offered_starts(self.texts, self.dataset.hours, self.language, self.whole_words)
        return next((start for start in starts if self._fine_tuning(start)), None)

    def start_from(self, model: str) -> Start:
        return named_start(model, self._relative(model) if os.path.exists(model) else model)

    def recipe(self, start: Start | None = None) -> Draft:
        """The recipe that fine-tunes `start`, or else trains from scratch."""
        dataset = self.dataset
        if not self.is_speech:
            signs = {"data": self._data_section(), **sign_sections(self.source, dataset)}
            return Draft(
                _as_yaml(f"{len(dataset.records):,} {'clips' if is_isolated(dataset.records) else 'sentences'}", signs)
            )
        hours, longest, (text, why) = dataset.hours, self._require_utterances(), self.tokens
        data, about_data = self._data_section()
        data |= {"max_seconds": longest, "cache": "memory" if hours <= MEMORY_CACHE_UP_TO_HOURS else "none"}
        own = self._fine_tuning(start) if start else scratch_sections(hours, self._frame_rate, self.streaming)
        if own is None:
            raise UsageError("--streaming: this model cannot stream. Start from one that can, or leave out --from.")
        text = own.get("text", text)
        shared = {"build_lm": True} if text["name"] == "word" else {"monitor": "cer", "build_lm": True}
        # A model that writes case and punctuation goes on doing so, if the transcripts have them too.
        cased = any(record.text not in (record.text.lower(), record.text.upper()) for record in dataset.records)
        rules = self.rules | (text.get("normalize", {}) if cased else {})
        sections = merged({"data": data}, own, {"train": shared | own["train"], "text": text | {"normalize": rules}})
        notes = {"data": about_data, "init": f"{start.offer.about}." if start else "", "decode": _ABOUT_DECODE}
        notes["train"] = _ABOUT_TRAIN if sections["train"]["build_lm"] else ""
        notes["text"] = f"{why if text['name'] == self.tokens[0]['name'] else ''}\n{self.about_marks()}".strip()
        notes["augment"] = _ABOUT_AUGMENT
        noted = {key: (sections[key], notes.get(key, "")) for key in _ORDER if sections.get(key)}
        summary = [
            transcripts.about_alphabet(self.texts),
            f"Start: {start.offer.about if start else 'from scratch'}",
            about_costs(check_recipe(sections, base=self.folder), hours),
        ]
        amount = f"{len(self.texts):,} utterances ({hours:.3g} hours)"
        return Draft(_as_yaml(amount, noted), "\n".join(filter(None, summary)))

    @functools.cached_property
    def _seconds(self) -> np.ndarray:
        return np.array([record.seconds for record in self.dataset.records])

    @functools.cached_property
    def _frame_rate(self) -> float:
        return transcripts.frame_rate_needed(self.tokens[0], self.texts, self._seconds)

    def _fine_tuning(self, start: Start) -> dict[str, Any] | None:
        facts = self.dataset.hours, self._frame_rate, self.whole_words, start.has_head
        synthetic = all(record.synthetic for record in self.dataset.records)
        return fine_tuning_sections(start, FineTuning(*facts, self.streaming, bool(gpu_name()), synthetic))

    def _require_utterances(self) -> int:
        """Returns the length of the longest clip to train on, in seconds."""
        source, dataset, texts, seconds = self.source, self.dataset, self.texts, self._seconds
        if len(texts) < 2 or not any(texts):
            first = f" The first bad row is {dataset.problems[0]}" if dataset.problems else ""
            raise DataError(f"{source}: training needs at least two readable utterances, with text.{first}")
        longest = int(np.clip(np.ceil(np.quantile(seconds, 0.99)), 35, LONGEST_SECONDS))
        if (fitting := seconds <= longest).sum() < 2 or 2 * seconds[fitting].sum() < seconds.sum():
            raise DataError(
                f"{source}: most of the audio is in recordings of over {LONGEST_SECONDS} s, and a model learns from "
                "utterances. `kasr label` cuts them into clips, and aligns a text file that lies beside each."
            )
        return longest

    def _relative(self, path: str) -> str:
        name = path if is_url(path) else Path(os.path.relpath(path, self.folder)).as_posix()
        return f"./{name}" if names_corpus(name) else name

    def _data_section(self) -> tuple[dict[str, Any], str]:
        def written(source: str) -> Any:
            files = {key: self._relative(path) for key, path in parallel_files(source).items()}
            corpus = names_corpus(source) and source.partition(":")[0] in registry.names("corpora")
            return files or (source if corpus else self._relative(source))

        own = own_splits(self.source)
        data: dict[str, Any] = {"train": written(self.source)}
        data |= {role: written(each[0]) if len(each) == 1 else [*map(written, each)] for role, each in own.items()}
        data |= {"tier": list(self.tiers)} if self.tiers else {}
        corrected, notes = sum(not record.draft for record in self.dataset.records), []
        if drafts := len(self.dataset.records) - corrected:
            data |= {"min_confidence": MIN_CONFIDENCE}
            data |= {"corrected_weight": min(MOST_WEIGHT, -(-drafts // corrected))} if corrected else {}
            notes.append(f"A model wrote {drafts:,} of the texts. Those that it was least sure of are left out.")
        if "dev" in own:
            return data, "\n".join(["The data has its own splits.", *notes])
        if drafts and corrected < MIN_CORRECTED:
            data["score_drafts"] = True
            notes.append(
                f"With under {MIN_CORRECTED} corrected rows, dev scores only measure agreement with that model."
            )
        candidates = len(self.dataset.records) if "score_drafts" in data else corrected
        share = float(f"{min(0.1, DEV_UTTERANCES / candidates):.2g}")
        return data | {"dev_share": share}, "\n".join([_ABOUT_DATA, *notes])


def _as_yaml(amount: str, sections: Mapping[str, tuple[Any, str]]) -> str:
    parts = [f"# A starting point for {amount}. Any key may be changed.\n"]
    parts += [
        textwrap.indent(f"{note}\n" if note else "", "# ") + yaml12.dump({key: value})
        for key, (value, note) in sections.items()
    ]
    return "\n".join(parts)

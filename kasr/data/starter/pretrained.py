"""The starter recipe that fine-tunes a model: the one that the user names, or the best that the plugins offer."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kasr import registry
from kasr.contracts import FineTuning, Offer
from kasr.data.starter.scratch import WAVEFORM_AUGMENTATIONS
from kasr.errors import KasrError, UsageError
from kasr.recipe import choose
from kasr.recipe.loading import check_speech_model
from kasr.runs import Bundle, model_folder
from kasr.text import read_tokens
from kasr.text.tokenizer import lacks_head


@dataclasses.dataclass(frozen=True)
class Start:
    """Weights to start from, and whether they have a trained CTC head."""

    offer: Offer
    has_head: bool


def offered_starts(texts: Sequence[str], hours: float, language: str | None, whole_words: bool) -> list[Start]:
    """The installed models' offers, best first. One for another language is not recommended.

    A model that transcribes the language already knows its spelling, which counts unless the tokens are whole words.
    """
    starts = []
    for offer in _offers(texts, hours):
        suits = offer.recommended and offer.language in (None, language)
        starts.append(Start(dataclasses.replace(offer, recommended=suits), offer.language is not None))

    def merit(start: Start) -> tuple[bool, ...]:
        knows_spelling = start.has_head and start.offer.language == language and not whole_words
        return start.offer.recommended, knows_spelling, not start.has_head

    return sorted(starts, key=merit, reverse=True)


def _offers(texts: Sequence[str], hours: float) -> Iterator[Offer]:
    for name in registry.names("models"):
        with contextlib.suppress(KasrError):  # A broken plugin fails only when chosen.
            if offer := registry.load("models", name).offer(texts, hours):
                yield offer


def named_start(source: str, written: str) -> Start:
    """The MODEL `source`, which the recipe names as `written`. A published model is downloaded."""
    bundle = Bundle.read(folder := model_folder(source))
    if bundle.export:
        raise UsageError(f"--from: {source} is an export. Name the run or model that it came from.")
    model, features = bundle.options("models", "model"), bundle.options("features", "features")
    if model.takes != "audio":
        raise UsageError(f"--from: {source} takes {model.takes}, and this data is speech.")
    sections = {"features": _shortest(features), "model": _shortest(model), "init": {"from": written}}
    if bundle.task_options:
        sections["task"] = _shortest(bundle.objective)
    has_head = not lacks_head(read_tokens(folder))
    if has_head and bundle.text["name"] != "word":  # Its head then knows some of the tokens.
        sections["text"] = {key: value for key, value in bundle.text.items() if key in ("name", "size")}
    if (text := bundle.options("tokenizers", "text")).inherits and text.normalize.case == "keep":
        sections["text"]["normalize"] = {"case": "keep", "keep": text.normalize.keep}
    licence = (bundle.origin or {}).get("license")
    return Start(Offer(source + (f" (licence: {licence})" if licence else ""), True, sections), has_head)


def _shortest(options: Any) -> dict[str, Any]:
    """A section with only the keys that differ from their defaults, which may depend on its other keys."""
    section = options.model_dump(mode="json")
    for key in [key for key in reversed(section) if key not in ("name", "size")]:
        shorter = {name: value for name, value in section.items() if name != key}
        with contextlib.suppress(ValueError):
            if type(options).model_validate(shorter) == options:
                section = shorter
    return section


def fine_tuning_sections(start: Start, job: FineTuning) -> dict[str, Any] | None:
    """General settings, under those of the start and of its model. None if the job streams and the model cannot."""
    train = {**job.schedule(20, 40, 24), "learning_rate": 1e-3}
    if start.has_head:  # The best model is then never worse on the dev data than the start.
        train["eval_first"] = True
    general = {"augment": [*WAVEFORM_AUGMENTATIONS], "train": train, "export": [{"name": "tflite", "int8": True}]}
    model = choose("models", start.offer.sections["model"], "model")
    sections = merged(general, start.offer.sections, model.fine_tuning(job))
    model, features = check_speech_model(sections["model"], sections.get("features"))
    streams = model.chunk_inputs(None) and features.normalize in ("global", "none")
    return sections if streams or not job.streaming else None


def merged(*recipes: Mapping[str, Any]) -> dict[str, Any]:
    """Later keys replace earlier ones inside each section. A list is replaced whole."""
    result: dict[str, Any] = {}
    for recipe in recipes:
        for key, section in recipe.items():
            both = isinstance(section, Mapping) and isinstance(result.get(key), Mapping)
            result[key] = {**result[key], **section} if both else section
    return result

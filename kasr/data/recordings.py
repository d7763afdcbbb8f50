"""What there is to transcribe in a file, a folder, a manifest or an annotation file."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kasr import registry
from kasr.data.annotations import Annotations, is_annotation, matches, one_for_each_recording
from kasr.data.annotations.tiers import Tier, are_rivals, plausible
from kasr.data.formats.layouts import names_in
from kasr.data.records import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Audio
from kasr.data.sources import read_source
from kasr.errors import DataError, UsageError, some_of
from kasr.io.remote import Location, locate
from kasr.recipe.paths import names_corpus

_DATA = re.compile(r"\.(jsonl?|ndjson|csv|tsv|tar|parquet)(\.gz)?$", re.IGNORECASE)


class Part(NamedTuple):
    """A segment to transcribe, with its speaker and its tier if it has them."""

    audio: Audio
    speaker: str | None = None
    tier: str | None = None


@dataclass(frozen=True)
class Recording:
    """`stem` names its output file. With no `parts`, it is transcribed whole."""

    name: str
    stem: str
    audio: Audio
    parts: list[Part] = field(default_factory=list)
    annotations: Annotations | None = None
    #: Whether it came from a folder or from data, so that its transcripts need its name.
    listed: bool = False


def audio_in(folder: Location) -> list[str]:
    """The names of the recordings under a folder. A video is left out if its sound has a file of its own."""
    names = names_in(folder)
    sounds = [name for name in names if name.lower().endswith(AUDIO_SUFFIXES)]
    stems = {name.rpartition(".")[0] for name in sounds}
    videos = [name for name in names if name.lower().endswith(VIDEO_SUFFIXES) and name.rpartition(".")[0] not in stems]
    return sorted(sounds + videos)


def recordings_in(source: str, tiers: Sequence[str] = (), channel: int | None = None) -> Iterator[Recording]:
    path = locate(source)
    corpus = (
        names_corpus(source) and source.partition(":")[0] in registry.names("corpora") and not os.path.exists(source)
    )
    if is_annotation(source):
        yield _annotated(Annotations.read(path), source, path.stem, tiers, channel)
    elif not corpus and not source.lower().endswith(AUDIO_SUFFIXES) and path.is_dir() and (names := audio_in(path)):
        prefix, annotated = source.rstrip("/"), set()
        for name in one_for_each_recording(names_in(path)):
            if name.lower().endswith((".eaf", ".textgrid")):
                annotated.add(str((file := Annotations.read(path / name)).media))
                yield _annotated(file, f"{prefix}/{name}", name.rpartition(".")[0], tiers, channel)
        for name in (name for name in names if str(path / name) not in annotated):
            yield Recording(
                f"{prefix}/{name}", name.rpartition(".")[0], Audio(path / name, channel=channel), listed=True
            )
    elif corpus or _DATA.search(source) or os.path.isdir(source):
        yield from _listed(source, channel)
    else:
        yield Recording(source, "stdin" if source == "-" else path.stem, Audio(path, channel=channel))


def _listed(source: str, channel: int | None) -> Iterator[Recording]:
    dataset = read_source(source, "test", needs_text=False, all_splits=True)
    if dataset.problems:
        raise DataError(
            f"{len(dataset.problems):,} rows cannot be read:\n  " + some_of(dataset.problems, separator="\n  ")
        )
    for name, records in itertools.groupby(dataset.records, lambda record: str(record.audio)):
        parts = [
            Part(each.audio if channel is None else dataclasses.replace(each.audio, channel=channel), each.speaker)
            for each in records
        ]
        whole = dataclasses.replace(first := parts[0].audio, offset=0.0, duration=None)
        yield Recording(
            name,
            first.name.rpartition(".")[0],
            whole,
            [] if [each.audio for each in parts] == [whole] else parts,
            listed=True,
        )


def _annotated(file: Annotations, name: str, stem: str, patterns: Sequence[str], channel: int | None) -> Recording:
    tiers = _to_fill(file, patterns)
    channels = file.channels(tiers) if channel is None else [channel] * len(tiers)
    parts = [
        Part(file.audio(segment, own), tier.speaker, tier.name)
        for tier, own in zip(tiers, channels, strict=True)
        for segment in (tier.utterances() if tier.holds_words else tier.segments)
        if segment.end > segment.start
    ]
    parts.sort(key=lambda part: part.audio.offset)
    return Recording(name, stem, Audio(file.media, channel=channel), parts, file, listed=True)


def _to_fill(file: Annotations, patterns: Sequence[str]) -> list[Tier]:
    """One tier for each speaker. Only its times matter, so it may have no text yet."""
    tiers = [tier for tier in file.tiers if tier.segments]
    if patterns:
        if not (named := [tier for tier in tiers if matches(tier.name, patterns)]):
            found = some_of(tier.name for tier in tiers) or "none"
            raise UsageError(f"{file.path}: no tier called {' or '.join(patterns)} has segments. These do: {found}.")
        return named
    marked = [
        dataclasses.replace(tier, segments=[each._replace(text=each.text or "? ?") for each in tier.segments])
        for tier in tiers
    ]
    chosen: list[Tier] = []
    for tier in sorted(plausible(marked), key=lambda tier: -len(tier.segments)):
        if not any(are_rivals(tier, other) for other in chosen):
            chosen.append(tier)
    return [tier for tier, own in zip(tiers, marked, strict=True) if own in chosen]

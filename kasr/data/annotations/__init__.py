"""ELAN files, TextGrids and subtitles as data: finding their recordings, their speakers and their channels."""

import contextlib
import html
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import numpy as np

from kasr.data.annotations.elan import Elan
from kasr.data.annotations.textgrid import TextGrid
from kasr.data.annotations.tiers import Segment, Tier, are_rivals, plausible
from kasr.data.audio import decode
from kasr.data.records import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Audio, Draft, Problem, Record, TierChoice
from kasr.data.signs import poses
from kasr.data.signs.inputs import FeatureFile
from kasr.errors import DataError, UsageError, some_of
from kasr.io import console
from kasr.io.lines import numbered_lines
from kasr.io.remote import Location, locate

#: Where a recording has several, the first of these is read.
ANNOTATION_SUFFIXES = (".eaf", ".textgrid", ".srt", ".vtt")
MAX_BYTES = 200_000_000
_TRANSLATION = re.compile(r"translat|tradu|übersetz|free|text|sentence", re.IGNORECASE)
#: A channel is a speaker's own if it has this many times the power of any other, in this many of their segments.
OWN_CHANNEL_RATIO, SEGMENTS_COMPARED = 4.0, 8


@dataclass(frozen=True)
class Annotations:
    """A file's tiers, and its recording. `origin` is the time in that where the tiers start."""

    path: Location
    document: Elan | TextGrid | None
    tiers: list[Tier]
    media: Location
    origin: float

    @classmethod
    def read(cls, path: Location) -> Self:
        document, tiers = _parse(path)
        return cls(path, document, tiers, *_find_media(path, document.links() if document else []))

    def audio(self, segment: Segment, channel: int | None = None) -> Audio:
        start = max(0.0, segment.start + self.origin)
        return Audio(self.media, round(start, 6), round(segment.end + self.origin - start, 6), channel)

    def channels(self, tiers: Sequence[Tier]) -> list[int | None]:
        """The channel of each speaker's tier, if each speaker was recorded on one."""
        found = [self._loudest_channel(tier) for tier in tiers] if len(tiers) > 1 else []
        return found if len({*found} - {None}) > 1 else [None] * len(tiers)

    def _loudest_channel(self, tier: Tier) -> int | None:
        segments = [each for each in tier.segments if each.end > each.start]
        powers = []
        for segment in segments[:: len(segments) // SEGMENTS_COMPARED + 1]:
            with contextlib.suppress(DataError):  # The check of the data reports that.
                samples = decode(self.audio(segment._replace(end=min(segment.end, segment.start + 10))))[0]
                powers.append(np.square(samples).mean(0))
        if not powers or len({len(each) for each in powers}) > 1 or len(powers[0]) < 2:
            return None
        *_, second, first = np.sort(power := np.mean(powers, 0))
        return int(power.argmax()) if first > OWN_CHANNEL_RATIO * second else None


def is_annotation(name: str) -> bool:
    return name.lower().endswith(ANNOTATION_SUFFIXES)


def one_for_each_recording(names: Iterable[str]) -> list[str]:
    """Of the annotation files that differ only in their suffix, that of the first format."""
    ranked = sorted(
        filter(is_annotation, names), key=lambda name: -ANNOTATION_SUFFIXES.index(Path(name).suffix.lower())
    )
    return sorted({name.rpartition(".")[0]: name for name in ranked}.values())


def read_annotations(path: Location) -> Iterator[Record | Problem]:
    """The utterances of every tier. `of_tiers` then keeps those of the right ones."""
    try:
        if isinstance(path, Path) and (landmarks := path.with_suffix(poses.SUFFIX)).is_file():
            yield from _signing(path, landmarks)
            return
        file = Annotations.read(path)
    except DataError as error:
        yield Problem(str(path), None, str(error).removeprefix(str(path)).lstrip(": "))
        return
    likely = plausible(file.tiers)
    ambiguous = any(itertools.starmap(are_rivals, itertools.combinations(likely, 2)))
    channels = {} if ambiguous else dict(zip((each.name for each in likely), file.channels(likely), strict=True))
    by_speaker = {each.speaker: channels.get(each.name) for each in likely if each.speaker}
    for tier in file.tiers:
        choice = TierChoice(tier.name, tier in likely, ambiguous)
        # In a TextGrid, only the names of several speakers' tiers are known to be those of people.
        speaker = tier.speaker or (tier.name if len(likely) > 1 and not ambiguous and tier in likely else None)
        more: dict[str, Any] = {"speaker": speaker, "tier": choice, "draft": Draft(tier.model) if tier.model else None}
        for segment in (each for each in tier.utterances() if each.end > each.start):
            audio = file.audio(segment, channels.get(tier.name, by_speaker.get(tier.speaker or "")))
            yield Record.speech(audio, segment.text, file=path, **more)


def _signing(path: Path, landmarks: Path) -> Iterator[Record]:
    """Each annotation is a row: of a sign or glosses, or of text if its tier is named as a translation."""
    document, tiers = _parse(path)
    origin = next((start for _, start in document.links()), 0.0) if document else 0.0
    written = [each for each in tiers if each.written]
    likely = [tier for tier in written if "gloss" in tier.name.lower()] or written
    ambiguous = any(itertools.starmap(are_rivals, itertools.combinations(likely, 2)))
    for tier in written:
        target = "text" if document is None or _TRANSLATION.search(tier.name) else "gloss"
        for start, end, text in (each for each in tier.written if each.end > each.start):
            clip = FeatureFile(landmarks, None, round(start + origin, 6), round(end + origin, 6))
            choice, name = TierChoice(tier.name, tier in likely, ambiguous), Path(str(clip)).name
            yield Record(name, {"features": clip}, {target: text}, tier.speaker, str(path), tier=choice)


def of_tiers(rows: Iterable[Record | Problem], patterns: Sequence[str], source: object) -> Iterator[Record | Problem]:
    """Keeps the rows of the tiers that the patterns name, or else of those that are plainly the transcript."""
    seen, taken, clips = dict[str, Record](), dict[str, None](), set[tuple[object, ...]]()
    for row in rows:
        if isinstance(row, Problem) or not row.tier:
            yield row
            continue
        seen.setdefault(row.tier.name, row)
        if not (matches(row.tier.name, patterns) if patterns else row.tier.plausible):
            continue
        if row.tier.ambiguous and not patterns:
            raise _ambiguity(row, itertools.chain(seen.values(), rows))
        # A copy of a file with a tier added has the same rows as the original.
        if (clip := (*row.inputs.values(), *row.targets.values())) not in clips:
            clips.add(clip)
            taken[row.tier.name] = None
            yield row
    if seen and patterns and not taken:
        raise UsageError(f"{source}: no tier called {' or '.join(patterns)} has text. These do: {some_of(seen, 20)}.")
    if len(seen) > 1:
        others = some_of(name for name in seen if name not in taken)
        console.say(f"{source}: taking the tiers {some_of(taken, 8)}" + (f", and not {others}." if others else "."))


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _ambiguity(first: Record, rows: Iterable[Record | Problem]) -> UsageError:
    examples: dict[str, str] = {}
    for row in rows:
        if isinstance(row, Record) and row.tier and row.file == first.file:
            examples.setdefault(row.tier.name, " ".join(row.targets.values())[:60])
    listed = some_of((f"{name}: {text}" for name, text in examples.items()), 30, "\n  ")
    return UsageError(
        f"{first.file}: several tiers may be the transcript. Name it with --tier or data.tier, "
        f"where * stands for anything, as in 'tx@*':\n  {listed}"
    )


def _parse(path: Location) -> tuple[Elan | TextGrid | None, list[Tier]]:
    suffix = path.suffix.lower()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise DataError(f"{path}: this has over {console.format_size(MAX_BYTES)}, which is the limit. Divide it.")
    if content.startswith(b"ooBinaryFile"):
        raise DataError(f"{path}: this is a binary TextGrid. In Praat, save it as a text file.")
    if suffix == ".eaf":
        elan = Elan.parse(content, path)
        try:
            elan.links()
            return elan, elan.tiers()
        except (KeyError, ValueError) as error:
            raise DataError(
                f"{path}: a time, a tier or an annotation is missing ({error}). Save it again in ELAN."
            ) from error
    text = "".join(f"{line}\n" for _, line in numbered_lines(path))
    if suffix == ".textgrid":
        return (grid := TextGrid.parse(text, path)), grid.tiers()
    import pysubs2

    cues = pysubs2.SSAFile.from_string(text, suffix[1:])
    segments = [
        Segment(each.start / 1000, each.end / 1000, " ".join(html.unescape(each.plaintext).split())) for each in cues
    ]
    if text.strip() and not segments:
        raise DataError(f"{path}: there are no subtitles in it. Save it as SRT or WebVTT.")
    return None, [Tier("subtitles", segments)]


def _find_media(path: Location, links: Sequence[tuple[str, float]]) -> tuple[Location, float]:
    """By a link, by the linked name in this folder, or else by the file's own name."""
    folder, origin = path.parent, links[0][1] if links else 0.0
    local = [(link.replace("\\", "/"), start) for link, start in links if "://" not in link]
    places = [
        (locate(link, folder), start) for link, start in local if isinstance(path, Path) or not link.startswith("/")
    ]
    places += [(folder / posixpath.basename(link), start) for link, start in local]
    # Subtitles are often named after their language too, as in talk.en.srt.
    for stem in dict.fromkeys([path.stem, path.stem.rpartition(".")[0] or path.stem]):
        endings = [
            each for suffix in (".wav", ".flac", *AUDIO_SUFFIXES, *VIDEO_SUFFIXES) for each in (suffix, suffix.upper())
        ]
        places += [(folder / f"{stem}{ending}", origin) for ending in endings]
    for place, start in places:
        with contextlib.suppress(OSError):
            if place.is_file():
                return place, start
    linked = f"{posixpath.basename(local[0][0])} or " if local else ""
    raise DataError(f"{path}: its recording is missing. Put it in the same folder, as {linked}{path.stem}.wav.")

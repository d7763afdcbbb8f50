"""Transcribes a recording's segments, and writes them as tiers of an ELAN file or a TextGrid."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from kasr.data.annotations.elan import Elan
from kasr.data.annotations.textgrid import TextGrid
from kasr.data.annotations.tiers import DRAFT_PREFIX, Segment, Tier
from kasr.data.audio import read_blocks
from kasr.data.recordings import Part, Recording
from kasr.decoding import Transcript
from kasr.inference.labelling import BLOCK_SECONDS, clips_of
from kasr.inference.recognizer import Recognizer
from kasr.io import console

#: Neither program takes a segment with no length.
SHORTEST_SECONDS = 0.001


def transcribed(model: Recognizer, recording: Recording) -> Iterator[tuple[Part, Transcript]]:
    """Each of its parts or, if it has none, of its utterances. Times count from the start of the file."""
    if not recording.parts:
        yield from ((Part(recording.audio), found) for found in clips_of(model, recording.audio))
        return
    with console.progress(f"Transcribing {recording.audio.name}", len(recording.parts)) as update:
        for done, part in enumerate(recording.parts, 1):
            session = model.session()
            seconds = model.feed_clip(part.audio, session.feed)
            yield part, session.finish().placed(part.audio.offset, 0.0, part.audio.duration or seconds)
            update(done)


def annotation_file(
    recording: Recording, found: Sequence[tuple[Part, Transcript]], model: str, style: str, folder: Path
) -> str:
    """The text of a file to save in `folder`. It is a copy of the recording's own, if that has this format."""
    source, kind = recording.annotations, Elan if style == "eaf" else TextGrid
    if source and isinstance(source.document, kind):
        document, origin, taken = source.document, source.origin, {tier.name for tier in source.tiers}
    else:
        document, origin, taken = Elan.new() if kind is Elan else TextGrid.new(_seconds(recording, found)), 0.0, set()
    if isinstance(document, Elan) and isinstance(recording.audio.path, Path):
        document.link(recording.audio.path, folder, origin)
    groups = defaultdict(list)
    for part, transcript in found:
        groups[part.tier or part.speaker, part.speaker].append(transcript)
    for (label, speaker), transcripts in groups.items() or [((None, None), [])]:
        stem = f"{DRAFT_PREFIX}{model.replace('@', ' ')}{f'@{label}' if len(groups) > 1 else ''}"
        name = next(
            each for each in itertools.chain([stem], (f"{stem} {n}" for n in itertools.count(2))) if each not in taken
        )
        document.add(_tier(name, speaker, sorted(transcripts, key=lambda each: each.start or 0.0), origin))
    return document.text()


def _seconds(recording: Recording, found: Sequence[tuple[Part, Transcript]]) -> float:
    rate, seconds, blocks = read_blocks(recording.audio, BLOCK_SECONDS)
    return max([seconds or sum(map(len, blocks)) / rate, *(each.end or 0.0 for _, each in found)])


def _tier(name: str, speaker: str | None, transcripts: Sequence[Transcript], origin: float) -> Tier:
    tier, last = Tier(name, [], speaker), 0.0
    for each in transcripts:
        start = max(last, round((each.start or 0.0) - origin, 3))
        last = max(round((each.end or 0.0) - origin, 3), round(start + SHORTEST_SECONDS, 3))
        tier.segments.append(Segment(start, last, each.text))
        words = [Segment(word.start - origin, word.end - origin, word.word) for word in each.words]
        tier.words.append(_in_order(words, start, last))
    return tier


def _in_order(words: Sequence[Segment], start: float, end: float) -> list[Segment]:
    """Within their utterance, and with no overlap. A transducer can give several words the same frame."""
    ordered = []
    for remaining, word in zip(range(len(words), 0, -1), words, strict=True):
        first = max(start, min(word.start, end - remaining * SHORTEST_SECONDS))
        start = round(max(first + SHORTEST_SECONDS, min(word.end, end - (remaining - 1) * SHORTEST_SECONDS)), 3)
        ordered.append(Segment(round(first, 3), start, word.text))
    return [word for word in ordered if word.end <= end]

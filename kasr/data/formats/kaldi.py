"""Kaldi's data folders: `wav.scp` and `text`, with `segments` and `utt2spk` if they are there."""

import re
import sys
from collections.abc import Iterator

from kasr.data.formats.audio_sources import Base, audio_of, segment_of
from kasr.data.records import Audio, Problem, Record
from kasr.data.tables import seconds_in, unquoted
from kasr.errors import DataError
from kasr.io.lines import numbered_lines
from kasr.io.remote import Location

RECORDINGS = "wav.scp"
#: Maps each ID to its line number and the rest of its line.
Listing = dict[str, tuple[int, str]]


def read_kaldi(folder: Location) -> Iterator[Record | Problem]:
    texts_file, segmented = folder / "text", (folder / "segments").is_file()
    if not texts_file.is_file():
        raise DataError(f"{folder}: there is a {RECORDINGS}, but no file `text`. Add one with `ID transcript` lines.")
    problems: list[Problem] = []
    recordings_file = folder / RECORDINGS
    recordings = _listing(recordings_file, problems)
    clips_file = folder / "segments" if segmented else recordings_file
    clips = _listing(clips_file, problems) if segmented else recordings
    speakers = _listing(folder / "utt2spk", problems) if (folder / "utt2spk").is_file() else {}
    base, file, seen = Base(folder), str(texts_file), dict[str, int]()

    for line, name, text in _entries(texts_file):
        if seen.setdefault(name, line) != line:
            yield Problem(file, line, f"the ID {name} is on line {seen[name]} already. Remove one of them.")
            continue
        if name not in clips:
            yield Problem(file, line, f"{name} is not in {clips_file.name}. Add it there, or remove this line.")
            continue
        (number, rest), source = clips.pop(name), clips_file
        try:
            start, duration, channel = 0.0, None, None
            if segmented:
                recording, start, duration, channel = _segment(rest)
                if recording not in recordings:
                    raise ValueError(f"the recording {recording} is not in {RECORDINGS}. Add it there.")
                (number, rest), source = recordings[recording], recordings_file
            audio = segment_of(_recording(rest, name, base), start, duration, channel)
        except ValueError as error:
            yield Problem(str(source), number, str(error))
            continue
        speaker = sys.intern(speakers.pop(name, (0, ""))[1]) or None
        yield Record.speech(audio, text, file=file, line=line, speaker=speaker)
    for name, (line, _) in clips.items():
        yield Problem(str(clips_file), line, f"{name} has no transcript. Add it to `text`, or remove this line.")
    yield from problems


def _entries(path: Location) -> Iterator[tuple[int, str, str]]:
    for number, line in numbered_lines(path):
        if parts := line.split(maxsplit=1):
            yield number, parts[0], "".join(parts[1:]).strip()


def _listing(path: Location, problems: list[Problem]) -> Listing:
    listing: Listing = {}
    for line, name, rest in _entries(path):
        if (first := listing.setdefault(name, (line, rest))[0]) != line:
            problems.append(Problem(str(path), line, f"the ID {name} is on line {first} already. Remove one of them."))
    return listing


def _segment(rest: str) -> tuple[str, float, float | None, int | None]:
    """The recording, start, duration and channel. An end of -1 means the end of the recording."""
    fields = rest.split()
    if len(fields) not in (3, 4) or not all(channel.isdecimal() for channel in fields[3:]):
        raise ValueError(f"expected `ID RECORDING START END`, and optionally a channel; after the ID, found {rest!r}.")
    start, end = seconds_in(fields[1], "the start") or 0.0, seconds_in(fields[2], "the end", -1) or 0.0
    if end != -1 and end <= start:
        raise ValueError(f"the segment ends at {end:g} s, and starts at {start:g} s. Correct them.")
    return fields[0], start, None if end == -1 else round(end - start, 9), int(fields[3]) if fields[3:] else None


def _recording(rest: str, utterance: str, base: Base) -> Audio:
    if rest.endswith("|") or rest.startswith("|"):
        return audio_of(rest, base.locate)
    if re.search(r"\.ark:\d+$", rest):
        raise ValueError(f"the audio of {utterance} is inside a Kaldi archive. Write it to a file with wav-copy.")
    if not rest:
        raise ValueError(f"{utterance} has no audio file. Put its path after the ID.")
    return Audio(base.locate(unquoted(rest)))

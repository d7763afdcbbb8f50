"""Audio as Kaldi and Lhotse name it: paths with no recorded base folder, or shell commands, which are never run."""

import dataclasses
import posixpath
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from kasr.data.records import Audio
from kasr.io.remote import Location, locate

#: For each program, the options that can be ignored: first the flags, then the options that take a value.
_IGNORABLE_OPTIONS = {
    "cat": ("", ""),
    "flac": ("-[cdsf]+|--decode|--stdout|--silent|--totally-silent", ""),
    "sph2pipe": ("-[pua]", "-f"),
    "sox": (
        "-[qGDR]|-V\\d?|--no-dither|--guard|dither",
        "-[trcbe]|--type|--rate|--channels|--bits|--encoding|rate|channels",
    ),
    "ffmpeg": (
        "-y|-vn|-nostdin|-nostats|-hide_banner|-i|pipe:[01]?",
        "-a[rcb]|-f|-acodec|-c:a|-b:a|-loglevel|-v|-threads|-sample_fmt",
    ),
}
_PIPES = ("-", "/dev/stdout", "/dev/stdin")
#: How many parent folders are searched for the base of relative paths.
LEVELS_UP = 3
#: The search for the base stops after this many files that are not found.
TRIES = 20


def audio_of(command: str, locate: Callable[[str], Location]) -> Audio:
    """The audio that a command reads. Raises `ValueError` unless it only converts one file, channel or span."""
    refusal = ValueError(
        "the audio is a piped command, which kasr never runs, and not a plain conversion of one file. "
        "Write its output to a file, and name that."
    )
    try:
        words = shlex.split(re.sub(r"2>\s*/dev/null", "", command).replace("|", " | "))
    except ValueError:
        raise refusal from None
    files, changes, program = [], dict[str, float](), None
    while words:
        word = words.pop(0)
        if word == "|" or not program:
            program = None if word == "|" else posixpath.basename(word)
            if program and program not in _IGNORABLE_OPTIONS:
                raise refusal
            continue
        flags, with_value = _IGNORABLE_OPTIONS[program]
        value = words[0] if words else ""
        if (program, word) in (("sph2pipe", "-c"), ("sox", "remix")) and re.fullmatch(r"[1-9]\d?", value):
            changes["channel"] = int(words.pop(0)) - 1
        elif (program, word) == ("sph2pipe", "-t") and (span := re.fullmatch(r"(\d+\.?\d*):(\d+\.?\d*)", value)):
            changes |= {"offset": float(span[1]), "duration": round(float(span[2]) - float(span[1]), 9)}
            words.pop(0)
        elif word and value and re.fullmatch(with_value, word) and value != "raw":
            words.pop(0)
        elif word not in _PIPES and not re.fullmatch(flags, word):
            files.append(word)
    if len(files) != 1 or re.search(r"^-|[$`;<>*]", files[0]):
        raise refusal
    return dataclasses.replace(Audio(locate(files[0])), **changes)  # type: ignore[arg-type]


def segment_of(recording: Audio, start: float, duration: float | None, channel: int | None) -> Audio:
    """A segment of the audio that a command or a plain file gives."""
    if duration is None and recording.duration is not None:
        duration = recording.duration - start
    return Audio(
        recording.path, recording.offset + start, duration, channel if recording.channel is None else recording.channel
    )


class Base:
    """The folder that a listing's paths are relative to: its own, one above it, or the working folder.

    The first file that is found decides for all rows, so no two rows are read from different copies.
    """

    def __init__(self, folder: Location) -> None:
        self._folder, self._tries = folder, TRIES
        above = folder.absolute()
        self._choices = [folder, *[above := above.parent for _ in range(LEVELS_UP)]]
        if isinstance(folder, Path):
            self._choices.append(Path())

    def locate(self, name: str) -> Location:
        name = name.strip().replace("\\", "/")
        if self._tries and not name.startswith("/") and "://" not in name:
            self._tries -= 1
            if found := next((each for each in self._choices if (each / name).is_file()), None):
                self._folder, self._tries = found, 0
        return locate(name, self._folder)

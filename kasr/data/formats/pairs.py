"""A folder of audio files, each with its transcript in a text file beside it."""

import posixpath
import sys
from collections.abc import Iterator, Sequence

from kasr.data.records import AUDIO_SUFFIXES, Audio, Problem, Record
from kasr.errors import DataError
from kasr.io.lines import numbered_lines
from kasr.io.remote import Location

TEXT_SUFFIXES = (".txt", ".lab")
_NOT_TRANSCRIPTS = ("readme", "license", "licence", "credits", "copying", "notes", "changelog")


def pair_up(names: Sequence[str]) -> tuple[dict[str, str | None], list[str]]:
    """Each audio file's text file (`a.txt`, `a.wav.txt` or `a.lab`), and the text files that have no audio."""
    texts: dict[str, str] = {}
    for suffix in TEXT_SUFFIXES[::-1]:
        texts |= {name[: -len(suffix)]: name for name in names if name.lower().endswith(suffix)}
    clips = [name for name in names if name.lower().endswith(AUDIO_SUFFIXES)]
    pairs = {name: texts.get(name) or texts.get(name.rpartition(".")[0]) for name in clips}
    for name in clips:
        texts.pop(name, None)
        texts.pop(name.rpartition(".")[0], None)
    alone = [name for name in texts.values() if not posixpath.basename(name).lower().startswith(_NOT_TRANSCRIPTS)]
    return pairs, sorted(alone)


def read_pairs(folder: Location, names: Sequence[str]) -> Iterator[Record | Problem]:
    """`names` are the files under `folder`. A subfolder's name is taken for the speaker of all in it."""
    pairs, alone = pair_up(names)
    for name, text_name in pairs.items():
        if text_name is None:
            wanted = posixpath.basename(name).rpartition(".")[0]
            yield Problem(str(folder / name), None, f"there is no transcript. Write it in {wanted}.txt, beside this.")
            continue
        file = folder / text_name
        try:
            text = " ".join(word for _, line in numbered_lines(file) for word in line.split())
        except DataError as error:
            line, _, message = str(error).removeprefix(f"{file}:").partition(" ")
            yield Problem(str(file), int(line[:-1]) if line[:-1].isdecimal() else None, message)
            continue
        speaker = sys.intern(name.partition("/")[0]) if "/" in name else None
        yield Record.speech(Audio(folder / name), text, file=file, line=1, speaker=speaker)
    for name in alone:
        yield Problem(str(folder / name), None, "there is no audio of this name. Put it beside this, or remove this.")

"""AN4: spelled names, dates and numbers, from Carnegie Mellon University."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from kasr.data import Archive, Audio, Corpus, Problem, Record
from kasr.io import storage

_COMMIT = "b567d132f43304e70a2b2eca6077f22255311812"
_ARCHIVE = Archive(
    f"https://github.com/cmusphinx/an4/archive/{_COMMIT}.tar.gz",
    64_000_000,
    f"an4-{_COMMIT}",
    audio_files=1078,
)

#: AN4 has no dev split. These are every ninth of its 74 training speakers, starting at the fifth in name order.
DEV_SPEAKERS = frozenset({"ffmm", "fmjd", "mblw", "mdmc", "mjbh", "mmaf", "mrab", "msmn"})


class An4(Corpus):
    """`train` and `dev` divide the corpus's training set, and `test` is the official test set."""

    folder_name = "an4"
    splits: ClassVar[Mapping[str, Archive | None]] = dict.fromkeys(("train", "dev", "test"), _ARCHIVE)

    def splits_in(self, folder: Path) -> list[str]:
        return [split for split in self.splits if _listing(folder, split, "transcription").is_file()]

    def read(self, folder: Path, split: str) -> Iterator[Record | Problem]:
        paths = {Path(line).name: line for _, line in storage.read_lines(_listing(folder, split, "fileids"))}
        listing = _listing(folder, split, "transcription")
        for number, line in storage.read_lines(listing):
            match = re.fullmatch(r"(.*)\((\S+)\)", line)
            if not match or match[2] not in paths:
                yield Problem(str(listing), number, "expected `TEXT (ID)`, with an ID from the fileids file.")
                continue
            stem = folder / "wav" / paths[match[2]]
            if split == "test" or (stem.parent.name in DEV_SPEAKERS) == (split == "dev"):
                choices = [stem.with_suffix(suffix) for suffix in (".wav", ".flac", ".sph")]
                audio = Audio(next((path for path in choices if path.exists()), choices[0]))
                text = re.sub("</?s>", "", match[1]).strip()
                yield Record.speech(audio, text, file=listing, line=number, speaker=stem.parent.name)


def _listing(folder: Path, split: str, kind: str) -> Path:
    return folder / "etc" / f"an4_{'test' if split == 'test' else 'train'}.{kind}"

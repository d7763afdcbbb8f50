"""The one record type that every corpus and manifest ends in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kasr.errors import DataError


@dataclass(frozen=True, slots=True)
class Audio:
    """A file, or `duration` seconds of it from `offset`."""

    path: Path
    offset: float = 0.0
    duration: float | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong with a row. The message gives the cause and the remedy."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


@dataclass(frozen=True, slots=True)
class Record:
    """One utterance. `file` and `line` say where it is listed; `seconds` is 0 until it is measured.

    Its inputs are `audio`; or sign `features` or a `video`; or the `source` text of a translation. Its targets
    are `text` and `gloss`.
    """

    id: str
    inputs: Mapping[str, Any]
    targets: Mapping[str, str]
    speaker: str | None = None
    file: str = ""
    line: int | None = None
    seconds: float = 0.0
    #: Once measured: (frames, size) of its features, or (frames,) of its video.
    shape: tuple[int, ...] = ()
    #: Other right translations than `text`.
    references: tuple[str, ...] = ()
    #: For a target, each word's first frame and the frame after its last.
    spans: Mapping[str, tuple[tuple[int, int], ...]] | None = None

    @classmethod
    def speech(
        cls, audio: Audio, text: str, *, file: Path, line: int | None = None, speaker: str | None = None
    ) -> Self:
        name = audio.path.name + (f"@{audio.offset:g}" if audio.offset else "")
        return cls(name, {"audio": audio}, {"text": text}, speaker, str(file), line)

    @property
    def audio(self) -> Audio:
        return self.inputs["audio"]

    @property
    def text(self) -> str:
        return self.targets["text"]

    def problem(self, message: str) -> Problem:
        return Problem(self.file, self.line, message)


@dataclass(frozen=True)
class Dataset:
    """The records of one source, and the rows of it that could not be used."""

    name: str
    records: list[Record]
    problems: list[Problem]

    @property
    def hours(self) -> float:
        return sum(record.seconds for record in self.records) / 3600


def require_audio(records: Iterable[Record]) -> None:
    for record in records:
        if "audio" not in record.inputs:
            raise DataError(f"{record.file}: this is sign language or text, and a speech model needs audio.")

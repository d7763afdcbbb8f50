"""The record type that every corpus and manifest is read into."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from kasr.errors import DataError
from kasr.io.remote import Location
from kasr.text.grammar import Meaning

AUDIO_SUFFIXES = (
    *(".aac", ".aif", ".aiff", ".au", ".flac", ".m4a", ".mp3"),
    *(".oga", ".ogg", ".opus", ".sph", ".wav", ".webm"),
)
VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".wmv")


class Draft(NamedTuple):
    """The mark of a text that a model wrote, and that no person has corrected."""

    model: str
    confidence: float = 1.0


class TierChoice(NamedTuple):
    """A row's tier; whether that may be the transcript; and whether another of its file may be so too."""

    name: str
    plausible: bool
    ambiguous: bool


class Member(NamedTuple):
    """A file inside a tar, and the position of its bytes."""

    name: str
    start: int
    size: int


@dataclass(frozen=True, slots=True)
class Audio:
    """A file or a tar's `member`: all of it, or `duration` seconds from `offset`; one `channel`, or their mean."""

    path: Location
    offset: float = 0.0
    duration: float | None = None
    channel: int | tuple[int, ...] | None = None
    member: Member | None = None

    @property
    def name(self) -> str:
        return self.member.name.rpartition("/")[2] if self.member else self.path.name

    def __str__(self) -> str:
        return f"{self.path}/{self.member.name}" if self.member else str(self.path)


class _Single(Mapping[str, Any]):
    """A mapping of one item, in a quarter of a dict's memory. That matters with a million rows."""

    __slots__ = ("_key", "_value")

    def __init__(self, key: str, value: Any) -> None:
        self._key, self._value = key, value

    def __getitem__(self, key: str) -> Any:
        if key != self._key:
            raise KeyError(key)
        return self._value

    def __contains__(self, key: object) -> bool:
        return key == self._key

    def __iter__(self) -> Iterator[str]:
        yield self._key

    def __len__(self) -> int:
        return 1

    def __repr__(self) -> str:
        return repr(dict(self))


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
    #: Further reference translations, besides `text`.
    references: tuple[str, ...] = ()
    #: For a target, each word's first frame and the frame after its last.
    spans: Mapping[str, tuple[tuple[int, int], ...]] | None = None
    #: Once measured: a digest of its audio, video or features, whatever their file is called. It is 0 for silence.
    identity: int | None = None
    #: `train`, `dev` or `test`, if the row says which it belongs to.
    split: str | None = None
    #: The language code, if the row gives one.
    language: str | None = None
    #: The shortest and longest duration that it may have, if the row states a duration without cutting the file there.
    stated_seconds: tuple[float, float] | None = None
    #: The corpus whose published clean-up applies when its glosses are scored.
    cleanup: str | None = None
    #: The frame rate of its features, if its source gives one.
    frame_rate: float | None = None
    #: The intent and the slots, if the row gives an `intent`. It then needs no text.
    meaning: Meaning | None = None
    #: Whether a synthesiser spoke it.
    synthetic: bool = False
    draft: Draft | None = None
    tier: TierChoice | None = None

    @classmethod
    def speech(
        cls,
        audio: Audio,
        text: str,
        *,
        file: Location | str,
        line: int | None = None,
        speaker: str | None = None,
        **more: Any,
    ) -> Self:
        name = audio.name + (f"@{audio.offset:g}" if audio.offset else "")
        return cls(name, _Single("audio", audio), _Single("text", text), speaker, str(file), line, **more)

    @property
    def audio(self) -> Audio:
        return self.inputs["audio"]

    @property
    def text(self) -> str:
        return self.targets["text"]

    @property
    def is_transcribed(self) -> bool:
        return bool(self.text) or self.meaning is None

    def problem(self, message: str) -> Problem:
        if "audio" in self.inputs and self.audio.member and self.id not in message:
            message = f"{self.audio.member.name}: {message}"  # A tar has no line numbers.
        return Problem(self.file, self.line, message)


@dataclass(frozen=True)
class Dataset:
    """The records of one source, and the rows of it that could not be used."""

    name: str
    records: list[Record]
    problems: list[Problem]

    @classmethod
    def of(cls, name: str, rows: Iterable[Record | Problem]) -> Self:
        dataset = cls(name, [], [])
        for row in rows:
            if isinstance(row, Problem):
                dataset.problems.append(row)
            else:
                dataset.records.append(row)
        return dataset

    @property
    def hours(self) -> float:
        return sum(record.seconds for record in self.records) / 3600


def digest_of(*parts: object) -> int:
    """A 64-bit digest that is never 0. Parts that are not bytes are hashed in their `ascii` form."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode())
    return int.from_bytes(digest.digest()[:8]) | 1


def require_audio(records: Iterable[Record]) -> None:
    for record in records:
        if "audio" not in record.inputs:
            raise DataError(f"{record.file}: this is sign language or text, and a speech model needs audio.")

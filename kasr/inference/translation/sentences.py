"""The sentences that one INPUT of `kasr translate` stands for."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kasr.data import HDF5_SUFFIXES, FeatureFile, measure, names_data, read_source
from kasr.data.records import VIDEO_SUFFIXES
from kasr.data.signs.contracts import TASKS
from kasr.data.signs.inputs import FEATURE_SUFFIXES, hdf5_keys
from kasr.data.signs.manifests import read_lines, without_indices
from kasr.data.splits import require_no_problems
from kasr.decoding import Translation
from kasr.errors import DataError, UsageError
from kasr.inference.translation.translator import Translator, source_of
from kasr.io import console

CHUNK = 256


@dataclass(frozen=True)
class Sentences:
    task: str
    names: list[str]
    sources: list[Any]

    def translated(self, model: Translator) -> Iterator[Translation | DataError]:
        """Yields the translations in order. A bad sentence yields its error, and does not affect the others."""
        for start in range(0, len(self.sources), CHUNK):
            chunk = self.sources[start : start + CHUNK]
            try:
                yield from model.translate(chunk, self.task)
            except DataError as error:
                if len(chunk) == 1:
                    yield error
                    continue
                for source in chunk:
                    yield from Sentences(self.task, [], [source]).translated(model)


def sentences_in(source: str, model: Translator, task: str | None) -> Sentences:
    path = Path(source)
    if names_data(source):
        (dataset,) = require_no_problems([measure(read_source(source, "test", all_splits=True))])
        task, records = model.task_for(dataset), dataset.records
        return Sentences(task, [each.id for each in records], [source_of(each, task) for each in records])
    is_text = source == "-" or _holds_text(path)
    task = model.task_of(not is_text, task) if task or is_text or path.exists() else model.tasks[0]
    if TASKS[task][0] != "sign":
        if path.exists() and not is_text:
            raise UsageError(f"{source}: {task} takes a text file with a sentence a line.")
        lines = read_lines(sys.stdin.buffer, "stdin") if source == "-" else read_lines(path)
        names = [f"{'stdin' if source == '-' else source}:{number + 1}" for number in range(len(lines))]
        pairs = without_indices(lines)
        if any(index for index, _ in pairs):
            console.say(f"{source}: the lines count from 0 as SLTUNet's do, so their first numbers are not translated.")
        return Sentences(task, names, [words for _, words in pairs])
    if is_text:
        raise UsageError(f"{source}: this is text, and {task} takes a video or features.")
    file, _, key = source.rpartition(":")
    if Path(file).suffix.lower() in HDF5_SUFFIXES:
        return Sentences(task, [source], [FeatureFile(Path(file), key)])
    if path.suffix.lower() in HDF5_SUFFIXES:
        features = [FeatureFile(path, key) for key in hdf5_keys(path)]
        return Sentences(task, list(map(str, features)), features)
    return Sentences(task, [source], [path])


def _holds_text(path: Path) -> bool:
    """Glosses come under any suffix. Videos and features have zero bytes early on, as only UTF-16 text does."""
    if not path.is_file() or path.suffix.lower() in (*FEATURE_SUFFIXES, *VIDEO_SUFFIXES, ".webm"):
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return b"\0" not in start or start.startswith((b"\xff\xfe", b"\xfe\xff")) or path.suffix.lower() in (".txt", ".gz")

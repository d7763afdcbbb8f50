"""Text for a language model: plain or gzipped lines, `ID text` lines, or the transcripts of DATA."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from kasr.data.manifests import is_manifest
from kasr.data.records import Record
from kasr.data.sources import read_source
from kasr.data.tables import Table
from kasr.errors import DataError, some_of
from kasr.io import console
from kasr.io.remote import is_url
from kasr.recipe.paths import names_corpus

_DATA_SUFFIXES = (".csv", ".json", ".jsonl", ".ndjson", ".tar", ".parquet")
#: Such as 103-1240-0000 or utt12: not a plain number, nor an ordinal.
_ID = re.compile(r"[A-Za-z][\w.-]*\d[\w.-]*|\d+[_-][\w.-]+|0\d+")
_LINES_THAT_TELL = 1000


def read_sentences(source: str | os.PathLike[str], ids: bool | None = None) -> Iterator[str | Record]:
    """A line of text, or a row of DATA. `ids` says whether each line starts with an ID; by default, if all look so."""
    path = Path(source)
    if (
        not path.exists()
        and not is_url(source)
        and not names_corpus(str(source))
        and not Path(str(source).rpartition(":")[0] or path).exists()
    ):
        raise DataError(f"{source}: no such file. Give a text file, a manifest, or CORPUS:SPLIT such as an4:train.")
    if path.exists() and not path.is_dir() and not path.name.lower().removesuffix(".gz").endswith(_DATA_SUFFIXES):
        table = Table(path)
        if any(line.strip() == "\\data\\" for _, line in table.head):
            raise DataError(f"{path}: this is a language model, not plain text. Give a sentence on each line.")
        if not is_manifest(table):
            yield from _without_ids(path, (line for _, line in table.lines() if line.strip()), ids)
            return
    dataset = read_source(source, "train")
    if dataset.problems:
        console.warn(f"{len(dataset.problems):,} rows skipped:\n  " + some_of(dataset.problems, separator="\n  "))
    yield from (record for record in dataset.records if "text" in record.targets)


def _without_ids(path: Path, lines: Iterator[str], ids: bool | None) -> Iterator[str]:
    head = list(itertools.islice(lines, _LINES_THAT_TELL))
    if ids is None:
        firsts = [line.split(maxsplit=1)[0] for line in head]
        if ids := len(set(firsts)) == len(firsts) > 1 and all(map(_ID.fullmatch, firsts)):
            console.say(f"{path}: dropping the ID that starts each line, like {firsts[0]}. --no-ids keeps it.")
    for line in itertools.chain(head, lines):
        yield "".join(line.split(maxsplit=1)[1:]) if ids else line

"""SLTUNet's files: a source and a target with one sentence per line, and features in HDF5."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kasr.data.records import Problem, Record
from kasr.data.signs.inputs import FeatureFile, hdf5_keys
from kasr.errors import DataError, UsageError
from kasr.io.lines import numbered_lines
from kasr.text.joint import EXTRA, desegment

_INDEXED = re.compile(r"(-1|\d+)(?:\s+(.*)|$)")


def read_lines(source: Any, name: object = None) -> list[str]:
    """Every line of a path or an open file, blank ones too, with its subwords joined."""
    return [desegment(line.strip()) for _, line in numbered_lines(source, name)]


def without_indices(lines: list[str], indexed: bool = False) -> list[tuple[str | None, str]]:
    """Each line's video index, and the rest.

    Unless the file is known to be `indexed`, a first number is a word, except in SLTUNet's own layout: there every
    line has one, and they count several videos from 0, or are the -1 of extra text.
    """
    matches = [_INDEXED.fullmatch(line) for line in lines]
    if all(match or not line for match, line in zip(matches, lines, strict=True)):
        videos = {int(match[1]) for match in matches if match} - {-1}
        extra = any(match and (match[2] or "").startswith(EXTRA) for match in matches)
        if indexed or extra or (len(videos) > 1 and videos == set(range(len(videos)))):
            return [(match[1], match[2] or "") if match else (None, "") for match in matches]
    return [(None, line) for line in lines]


def read_parallel(files: Mapping[str, str]) -> Iterator[Record | Problem]:
    if not {"source", "target"} <= files.keys():
        raise UsageError("Parallel files are given as source=FILE,target=FILE, and optionally ,features=FILE.")
    source, features = Path(files["source"]), files.get("features")
    columns = {path: read_lines(path) for path in (source, *_references(Path(files["target"])))}
    last = max((position for lines in columns.values() for position, line in enumerate(lines) if line), default=-1)
    for path, lines in columns.items():
        if len(lines) <= last:
            longest = max(columns, key=lambda each: len(columns[each]))
            raise DataError(
                f"{path} has {len(lines):,} lines and {longest} has {last + 1:,}. They must match line by line."
            )
    sources, *targets = columns.values()
    if features:
        hdf5_keys(Path(features))  # A file that does not open is one error, not one for each row.
        for number, line in enumerate(sources, 1):
            if line and not _INDEXED.fullmatch(line):
                raise DataError(f"{source}:{number}: with features, each line begins with its video's index, or -1.")
    rows = zip(without_indices(sources, bool(features)), *targets, strict=False)
    for number, ((index, words), *texts) in enumerate(rows, 1):
        texts, inputs, glosses = list(filter(None, texts)), dict[str, Any](), {}
        if index == "-1" or words.startswith(EXTRA):
            inputs["source"] = words.removeprefix(EXTRA).strip()
        else:
            glosses = {"gloss": words} if words else {}
            inputs |= {"features": FeatureFile(Path(features), index)} if features and index else {}
        given = glosses | ({"text": texts[0]} if texts else {})
        if len(inputs) + len(given) >= 2:
            name = f"{Path(features).name}:{index}" if features and "features" in inputs else f"{source.name}:{number}"
            yield Record(name, inputs, given, None, str(source), number, references=tuple(texts[1:]))
        elif inputs or given:
            yield Problem(str(source), number, "this line, or that of the target, is empty. Fill it, or remove both.")


def _references(target: Path) -> list[Path]:
    """The file itself, or else `name0`, `name1` and so on."""
    numbered = (target.with_name(f"{target.name}{position}") for position in itertools.count())
    return [target] if target.exists() else list(itertools.takewhile(Path.exists, numbered)) or [target]

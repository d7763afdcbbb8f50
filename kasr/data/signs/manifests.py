"""Lists of sign language data: JSON lines or tables with kasr's keys, PHOENIX's CSV, and SLTUNet's parallel files."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kasr.data.manifests import PATH_KEYS, seconds_in, segment_in
from kasr.data.records import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Problem, Record
from kasr.data.signs import poses
from kasr.data.signs.inputs import FeatureFile, hdf5_keys
from kasr.data.signs.video import VideoSegment
from kasr.data.tables import Rows, Table, records_of, split_in
from kasr.errors import DataError, UsageError
from kasr.io.lines import numbered_lines
from kasr.io.remote import Location
from kasr.recipe.paths import names_corpus, parallel_files
from kasr.text.joint import EXTRA, desegment

#: Each key, and PHOENIX's name for it.
_ALIASES = {"gloss": "orth", "text": "translation"}
_SIGN_KEYS = {"features", "video", "gloss", "orth", "source"}
_PHOENIX_FRAMES = Path("features", "fullFrame-210x260px")
_CLIP_SUFFIXES = (".npy", poses.SUFFIX, *VIDEO_SUFFIXES, ".webm")
_INDEXED = re.compile(r"(-1|\d+)(?:\s+(.*)|$)")


def names_data(source: str) -> bool:
    """Whether a command's INPUT is DATA, rather than one video or file of features."""
    if os.path.isdir(source):
        return any(path.name.lower().endswith((*_CLIP_SUFFIXES, ".eaf")) for path in Path(source).rglob("*"))
    if os.path.exists(source):
        return source.lower().removesuffix(".gz").endswith((".jsonl", ".json", ".ndjson", ".csv", ".tsv", ".eaf"))
    return bool(parallel_files(source)) or names_corpus(source) or os.path.isdir(source.rpartition(":")[0])


def sign_clips(names: Sequence[str]) -> list[str]:
    """Of a folder's files, the clips that are laid out as `SIGN/clip`. Landmarks come before the videos behind them."""
    if any(name.lower().endswith(AUDIO_SUFFIXES) and not name.lower().endswith(".webm") for name in names):
        return []
    clips = [name for name in names if name.count("/") == 1 and name.lower().endswith(_CLIP_SUFFIXES)]
    return [name for name in clips if name.lower().endswith(_CLIP_SUFFIXES[:2])] or clips


def read_sign_folders(folder: Location, clips: Sequence[str]) -> Iterator[Record]:
    if not isinstance(folder, Path):
        raise DataError(f"{folder}: sign language is read from local files only. Copy it here, or mount the bucket.")
    for name in clips:
        path, is_video = folder / name, not name.lower().endswith(_CLIP_SUFFIXES[:2])
        inputs: dict[str, Any] = {"video": path} if is_video else {"features": FeatureFile(path)}
        yield Record(name, inputs, {"gloss": name.partition("/")[0]}, file=str(path))


def read_sign_manifest(path: Path) -> Iterator[Record | Problem] | None:
    return sign_records(Table(path))


def sign_records(table: Table) -> Iterator[Record | Problem] | None:
    """The table's rows, or None if its keys are not those of sign language."""
    if table.is_json:
        return _records(table.json_rows(), table.path) if _is_sign(table.json_keys) else None
    for header in table.possible_headers():
        columns = set(header.columns)
        if columns & set(PATH_KEYS):
            break
        if _is_sign(columns) and len(columns & {*_SIGN_KEYS, "text", "translation"}) > 1:
            return _records(table.rows(header), table.path)
    return None


def _is_sign(keys: set[str]) -> bool:
    return bool(keys & _SIGN_KEYS) and not keys & set(PATH_KEYS)


def _records(rows: Rows, path: Location) -> Iterator[Record | Problem]:
    if not isinstance(path, Path):
        raise DataError(f"{path}: sign language is read from local files only. Copy it here, or mount the bucket.")
    segments: dict[Any, Any] = {}

    def read(row: dict[str, Any], line: int) -> list[Record]:
        record = _record(row, path, line)
        # With features, start and end times only say where they came from, unless rows use them to divide one array.
        times = tuple(row.get(key) for key in ("start", "end", "offset"))
        if "features" in record.inputs and segments.setdefault(record.inputs["features"], times) != times:
            raise ValueError("features cannot be cut by time without a frame_rate, and another row has this array.")
        return [record]

    return records_of(rows, path, read)


def _text(row: dict[str, Any], key: str) -> str:
    value = row.get(key) or ""
    if not isinstance(value, str):
        raise ValueError(f"expected text as {key}, found {json.dumps(value)[:60]}.")
    return value.strip()


def _record(row: dict[str, Any], path: Path, line: int) -> Record:
    row = {key: row.get(alias) for key, alias in _ALIASES.items()} | row
    listed = row["text"] if isinstance(row["text"], list) else [row["text"]]
    texts = [text for each in listed if (text := _text({"text": each}, "text"))]
    targets = {key: value for key, value in {"gloss": _text(row, "gloss"), "text": "".join(texts[:1])}.items() if value}
    features, video = (_text(row, key).replace("\\", "/") for key in ("features", "video"))
    inputs: dict[str, Any] = {}
    rate = None
    if features:
        rate = seconds_in(row.get("frame_rate"), "frame_rate")
        start, duration = segment_in(row) if rate or features.lower().endswith(poses.SUFFIX) else (None, None)
        segment = (start, duration and start + duration, rate) if start is not None else ()
        inputs["features"] = FeatureFile(path.parent / features, _text(row, "key") or None, *segment)
    elif "orth" in row and "name" in row:
        inputs |= _phoenix_video(path, _text(row, "name"))
    elif video:
        start, duration = segment_in(row)
        file = path.parent / video
        inputs["video"] = file if start is None else VideoSegment(file, start, duration and start + duration)
    elif source := _text(row, "source"):
        inputs["source"] = source
    if len(inputs) + len(targets) < 2 or ("source" in inputs and "text" not in targets):
        raise ValueError("a row needs features or a video with its gloss or text; or a gloss or source with its text.")
    spans = {key: _spans(row[f"{key}_spans"], key, targets) for key in _ALIASES if row.get(f"{key}_spans")}
    given = inputs.get("features", inputs.get("video"))
    name = _text(row, "id") or _text(row, "name") or (Path(str(given)).name if given else f"{path.name}:{line}")
    speaker = _text(row, "speaker") or _text(row, "signer") or None
    cleanup = "phoenix" if "orth" in row and "name" in row else _text(row, "cleanup") or None
    if cleanup not in (None, "phoenix"):
        raise ValueError(f"expected phoenix as cleanup, found {cleanup!r}.")
    rest = {"references": tuple(texts[1:]), "spans": spans or None, "split": split_in(row), "cleanup": cleanup}
    return Record(name, inputs, targets, speaker, str(path), line, frame_rate=rate, **rest)  # type: ignore[arg-type]


def _phoenix_video(path: Path, name: str) -> dict[str, Path]:
    """Finds frames by the release's layout, since the CSV's paths are wrong. A row without frames is text only."""
    split = re.search(r"(train|dev|test)[\w-]*\.corpus", path.name)
    for root in path.absolute().parents[:3] if split else ():
        if (folder := root / _PHOENIX_FRAMES / (split[1] if split else "")).is_dir():
            return {"video": folder / name / "1" if (folder / name / "1").is_dir() else folder / name}
    return {}


def _spans(value: Any, key: str, targets: dict[str, str]) -> tuple[tuple[int, int], ...]:
    words = len(targets.get(key, "").split())
    try:
        pairs = json.loads(value) if isinstance(value, str) else value
        spans = tuple((math.floor(float(start)), math.ceil(float(end))) for start, end in pairs)
    except (TypeError, ValueError, OverflowError):
        spans = ()
    if not spans or len(spans) != words or not all(0 <= start < end for start, end in spans):
        raise ValueError(f"expected {key}_spans as [first frame, frame after the last] for each of {words} words.")
    return spans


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

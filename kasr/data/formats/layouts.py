"""Detects the format of a file or the layout of a folder, and finds its splits."""

import functools
import itertools
import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from kasr.data.annotations import is_annotation, one_for_each_recording, read_annotations
from kasr.data.formats.kaldi import RECORDINGS, read_kaldi
from kasr.data.formats.lhotse import read_lhotse
from kasr.data.formats.parquet import read_parquet
from kasr.data.formats.webdataset import TARRED_MANIFEST, read_shard, read_tarred
from kasr.data.manifests import PATH_KEYS, speech_records
from kasr.data.records import AUDIO_SUFFIXES, Audio, Problem, Record
from kasr.data.signs.manifests import read_sign_folders, sign_clips, sign_records
from kasr.data.tables import Table
from kasr.errors import DataError, some_of
from kasr.io import console
from kasr.io.lines import numbered_lines
from kasr.io.remote import Location, Url

Reader = Callable[[], Iterable[Record | Problem]]

#: The name of the only split of a folder that is not divided.
SINGLE_SPLIT = "all"
TEXT_SUFFIXES = (".txt", ".lab")
_NOT_TRANSCRIPTS = ("readme", "license", "licence", "credits", "copying", "notes", "changelog")
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst")
_TABLE = re.compile(r"\.(jsonl?|ndjson|csv|tsv)(\.gz)?$")
SPLIT_NAME = re.compile(r"(?<![a-z])(train|dev|valid|val|test)(?:ing|ation)?(?![a-z])")


def read_file(path: Location, needs_text: bool = True) -> Iterable[Record | Problem]:
    name = path.name.lower()
    if name.endswith(".sdb"):
        raise DataError(
            f"{path}: this is a Coqui sample bundle. In a clone of Coqui STT, `python bin/data_set_tool.py "
            f"{path.name} {path.stem}.csv` turns it into WAV files and a CSV, which kasr reads."
        )
    if name.endswith(AUDIO_SUFFIXES):
        raise DataError(f"{path}: this is one recording. Give a manifest, or a folder with a text file for each.")
    if name.endswith((".xlsx", ".xls", ".ods")):
        raise DataError(f"{path}: this is a workbook. Save its sheet as CSV, in UTF-8.")
    if is_annotation(name):
        return read_annotations(path)
    if name.endswith(_TARS):
        return read_shard(path, needs_text)
    if name.endswith(".parquet"):
        return read_parquet(path, needs_text)
    if name in (RECORDINGS, "text", "segments") and (path.parent / RECORDINGS).is_file():
        return read_kaldi(path.parent)
    table = Table(path)
    lhotse = read_lhotse(table) if table.is_json and not table.json_keys & set(PATH_KEYS) else None
    tarred = read_tarred(table, needs_text) if table.is_json and not lhotse else None
    return lhotse or tarred or sign_records(table) or speech_records(table, needs_text)


def read_files(paths: Iterable[Location], needs_text: bool = True) -> Iterator[Record | Problem]:
    return itertools.chain.from_iterable(read_file(path, needs_text) for path in paths)


def splits_in(folder: Location, needs_text: bool = True) -> dict[str, Reader]:
    """A reader for each split of the folder. The result is empty if the layout is not recognised."""
    return _top_level_splits(folder, names_in(folder, deep=False), needs_text) or _nested_splits(
        folder, names_in(folder), needs_text
    )


def _top_level_splits(folder: Location, names: Sequence[str], needs_text: bool) -> dict[str, Reader]:
    """The splits of a layout that can be recognised from the files at the top of the folder."""
    if RECORDINGS in names:
        return {SINGLE_SPLIT: functools.partial(read_kaldi, folder)}
    tables = [name for name in names if _TABLE.search(name.lower())]
    manifests = [name for name in tables if ".json" in name]
    manifests = [name for name in manifests if ".jsonl" in name] or manifests
    files = (
        [name for name in names if name in ("train.tsv", "dev.tsv", "test.tsv")]
        or [name for name in names if name == "validated.tsv"]  # It repeats the rows of those three.
        or [name for name in manifests if "cuts" in name]
        or [name for name in manifests if "supervisions" in name]
        or [name for name in names if name == TARRED_MANIFEST]
        or [name for name in names if name.lower().endswith((".tar", ".parquet"))]
        or [name for name in tables if name.startswith(("metadata.", "ss-corpus-"))][:1]
        or _split_manifests(tables)
    )
    groups: dict[str, list[Location]] = {}
    for name in files:
        match = SPLIT_NAME.search(name.lower())
        split = match[1] if match else SINGLE_SPLIT
        groups.setdefault("dev" if split.startswith("val") else split, []).append(folder / name)
    return {split: functools.partial(read_files, paths, needs_text) for split, paths in groups.items()}


def _split_manifests(tables: Sequence[str]) -> list[str]:
    """The manifests named after a split. If train.jsonl and train.csv both exist, only the JSON one is used."""
    named = [name for name in tables if SPLIT_NAME.search(name.lower())]
    ordered = sorted(named, key=lambda name: ".json" not in name.lower())
    return sorted({_TABLE.sub("", name.lower()): name for name in reversed(ordered)}.values())


def _nested_splits(folder: Location, names: Sequence[str], needs_text: bool) -> dict[str, Reader]:
    """The splits in subfolders such as `train` and `test`, which must not be mixed; or else audio and text pairs."""
    inside: dict[str, list[str]] = {}
    for name in names:
        top, slash, rest = name.partition("/")
        if slash and SPLIT_NAME.match(top.lower()):
            inside.setdefault(top, []).append(rest)
    splits: dict[str, Reader] = {}
    for top, own in inside.items():
        found = _top_level_splits(folder / top, [name for name in own if "/" not in name], needs_text)
        if readers := list((found or _paired_splits(folder / top, own, needs_text)).values()):
            splits[top] = functools.partial(_read_all, readers)
    if not splits and (shards := [name for name in names if name.lower().endswith(".parquet")]):
        return _top_level_splits(folder, shards, needs_text)  # The Hub keeps them in data/.
    if not splits:
        return _paired_splits(folder, names, needs_text)
    others = [name for name in names if name.partition("/")[0] not in splits]
    return splits | _paired_splits(folder, others, needs_text, "other")


def _paired_splits(
    folder: Location, names: Sequence[str], needs_text: bool, split: str = SINGLE_SPLIT
) -> dict[str, Reader]:
    if needs_text and any(map(is_annotation, names)):
        return {split: functools.partial(_read_annotated, folder, names)}
    if needs_text and any(pair_up(names)[0].values()):
        return {split: functools.partial(read_pairs, folder, names)}
    if needs_text and (clips := sign_clips(names)):
        return {split: functools.partial(read_sign_folders, folder, clips)}
    return {}


def _read_annotated(folder: Location, names: Sequence[str]) -> Iterator[Record | Problem]:
    """A recording with no annotation file may have a text file. If not, it is waiting to be transcribed."""
    annotated = set()
    for row in read_files(folder / name for name in one_for_each_recording(names)):
        annotated |= {str(row.audio.path)} if isinstance(row, Record) and "audio" in row.inputs else set()
        yield row
    rest = {name: text for name, text in pair_up(names)[0].items() if str(folder / name) not in annotated}
    yield from read_pairs(folder, [name for pair in rest.items() if pair[1] for name in pair if name])
    if waiting := [name for name, text in rest.items() if not text]:
        console.say(f"Not transcribed, and so left out: {some_of(waiting)}.")


def _read_all(readers: Sequence[Reader]) -> Iterator[Record | Problem]:
    return itertools.chain.from_iterable(read() for read in readers)


def names_in(folder: Location, deep: bool = True) -> list[str]:
    """The files under a folder, as relative paths, without hidden ones."""
    names = folder.versions(deep) if isinstance(folder, Url) else _walk(folder, deep)
    return sorted(name for name in names if not re.search(r"(^|/)(\.|__MACOSX/)", name))


def _walk(folder: Path, deep: bool) -> Iterator[str]:
    seen = set()
    for current, subfolders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(current)
        subfolders[:] = sorted(name for name in subfolders if deep and real not in seen and not name.startswith("."))
        if real not in seen:  # Symbolic links may form a cycle.
            prefix = Path(current).relative_to(folder).as_posix() + "/"
            yield from (prefix.removeprefix("./") + name for name in names)
        seen.add(real)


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
    orphans = [name for name in texts.values() if not posixpath.basename(name).lower().startswith(_NOT_TRANSCRIPTS)]
    return pairs, sorted(orphans)


def read_pairs(folder: Location, names: Sequence[str]) -> Iterator[Record | Problem]:
    """`names` are the files under `folder`. A subfolder's name is taken as the speaker of all its clips."""
    pairs, orphans = pair_up(names)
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
    for name in orphans:
        yield Problem(str(folder / name), None, "there is no audio of this name. Put it beside this, or remove this.")

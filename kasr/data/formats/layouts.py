"""What kind of data a file or a folder holds, and which splits."""

import functools
import itertools
import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from kasr.data.formats.kaldi import RECORDINGS, read_kaldi
from kasr.data.formats.lhotse import read_lhotse
from kasr.data.formats.parquet import read_parquet
from kasr.data.formats.webdataset import MANIFEST, read_shard, read_tarred
from kasr.data.manifests import PATH_KEYS, speech_records
from kasr.data.records import AUDIO_SUFFIXES, Audio, Problem, Record
from kasr.data.signs.manifests import sign_records
from kasr.data.tables import Table
from kasr.errors import DataError
from kasr.io.lines import numbered_lines
from kasr.io.remote import Location, Url

Reader = Callable[[], Iterable[Record | Problem]]

#: The name of the only split of a folder that is not divided.
WHOLE = "all"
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
    if name.endswith(_TARS):
        return read_shard(path, needs_text)
    if name.endswith(".parquet"):
        return read_parquet(path, needs_text)
    if name in (RECORDINGS, "text", "segments") and (path.parent / RECORDINGS).is_file():
        return read_kaldi(path.parent)
    table = Table(path)
    lhotse = table.is_json and not table.json_keys & set(PATH_KEYS) and read_lhotse(table)
    return (
        lhotse
        or (table.is_json and read_tarred(table, needs_text))
        or sign_records(table)
        or speech_records(table, needs_text)
    )


def read_files(paths: Iterable[Location], needs_text: bool = True) -> Iterator[Record | Problem]:
    return itertools.chain.from_iterable(read_file(path, needs_text) for path in paths)


def splits_in(folder: Location, needs_text: bool = True) -> dict[str, Reader]:
    """Nothing if the folder is laid out in no known way."""
    return _listed(folder, _names(folder, deep=False), needs_text) or _below(folder, _names(folder), needs_text)


def _listed(folder: Location, names: Sequence[str], needs_text: bool) -> dict[str, Reader]:
    """The layouts that files at the top of the folder give away."""
    if RECORDINGS in names:
        return {WHOLE: functools.partial(read_kaldi, folder)}
    tables = [name for name in names if _TABLE.search(name.lower())]
    manifests = [name for name in tables if ".json" in name]
    manifests = [name for name in manifests if ".jsonl" in name] or manifests
    files = (
        [name for name in names if name in ("train.tsv", "dev.tsv", "test.tsv")]
        or [name for name in names if name == "validated.tsv"]  # It repeats the rows of those three.
        or [name for name in manifests if "cuts" in name]
        or [name for name in manifests if "supervisions" in name]
        or [name for name in names if name == MANIFEST]
        or [name for name in names if name.lower().endswith((".tar", ".parquet"))]
        or [name for name in tables if name.startswith(("metadata.", "ss-corpus-"))][:1]
        or _split_manifests(tables)
    )
    groups: dict[str, list[Location]] = {}
    for name in files:
        groups.setdefault(_split_of(name), []).append(folder / name)
    return {split: functools.partial(read_files, paths, needs_text) for split, paths in groups.items()}


def _split_manifests(tables: Sequence[str]) -> list[str]:
    """Those named after a split. Of train.jsonl and train.csv, which hold the same rows, only the first."""
    named = [name for name in tables if SPLIT_NAME.search(name.lower())]
    ordered = sorted(named, key=lambda name: ".json" not in name.lower())
    return sorted({_TABLE.sub("", name.lower()): name for name in reversed(ordered)}.values())


def _below(folder: Location, names: Sequence[str], needs_text: bool) -> dict[str, Reader]:
    """Subfolders such as `train` and `test`, which must not be mixed; or else audio with text beside it."""
    inside: dict[str, list[str]] = {}
    for name in names:
        top, slash, rest = name.partition("/")
        if slash and SPLIT_NAME.match(top.lower()):
            inside.setdefault(top, []).append(rest)
    splits: dict[str, Reader] = {}
    for top, own in inside.items():
        found = _listed(folder / top, [name for name in own if "/" not in name], needs_text)
        if readers := list((found or _paired(folder / top, own, needs_text)).values()):
            splits[top] = functools.partial(_joined, readers)
    if not splits and (shards := [name for name in names if name.lower().endswith(".parquet")]):
        return _listed(folder, shards, needs_text)  # The Hub keeps them in data/.
    if not splits:
        return _paired(folder, names, needs_text)
    return splits | _paired(
        folder, [name for name in names if name.partition("/")[0] not in splits], needs_text, "other"
    )


def _paired(folder: Location, names: Sequence[str], needs_text: bool, split: str = WHOLE) -> dict[str, Reader]:
    if needs_text and any(pair_up(names)[0].values()):
        return {split: functools.partial(read_pairs, folder, names)}
    return {}


def _joined(readers: Sequence[Reader]) -> Iterator[Record | Problem]:
    return itertools.chain.from_iterable(read() for read in readers)


def _split_of(name: str) -> str:
    match = SPLIT_NAME.search(name.lower())
    return WHOLE if not match else "dev" if match[1].startswith("val") else match[1]


def _names(folder: Location, deep: bool = True) -> list[str]:
    """The files under a folder, by their names from there, without hidden ones."""
    names = folder.versions(deep) if isinstance(folder, Url) else _walk(folder, deep)
    return sorted(name for name in names if not re.search(r"(^|/)(\.|__MACOSX/)", name))


def _walk(folder: Path, deep: bool) -> Iterator[str]:
    seen = set()
    for place, subfolders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(place)
        subfolders[:] = sorted(name for name in subfolders if deep and real not in seen and not name.startswith("."))
        if real not in seen:  # A link may lead in a circle.
            prefix = Path(place).relative_to(folder).as_posix() + "/"
            yield from (prefix.removeprefix("./") + name for name in names)
        seen.add(real)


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

"""Reads DATA as users name it: a manifest, tars, a folder, or CORPUS:SPLIT."""

import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

from kasr import registry
from kasr.data.annotations import of_tiers
from kasr.data.corpus import Corpus
from kasr.data.formats.layouts import SPLIT_NAME, read_file, read_files, splits_in
from kasr.data.formats.webdataset import shard_names
from kasr.data.records import Dataset, Problem, Record
from kasr.data.signs.manifests import read_parallel
from kasr.errors import DataError, KasrError, UsageError, suggest
from kasr.io import console
from kasr.io.remote import Location, locate
from kasr.recipe.paths import names_corpus, parallel_files

Splits = Mapping[str, Callable[[], Iterable[Record | Problem]]]


def read_source(
    source: str | os.PathLike[str],
    role: str,
    limit: int | None = None,
    needs_text: bool = True,
    all_splits: bool = False,
    tiers: Sequence[str] = (),
) -> Dataset:
    """Reads up to `limit` rows. `role` selects a folder's split and, unless `all_splits`, filters by split column."""
    name, rows = _rows(os.fspath(source), role, needs_text)
    rows = of_tiers(rows, tiers, name)
    if role and not all_splits:
        rows = _of_role(rows, role, source)
    name = name.encode(errors="backslashreplace").decode()  # A file name need not be UTF-8.
    dataset = Dataset.of(name, itertools.islice(rows, limit))
    if not dataset.records and not dataset.problems:
        raise DataError(f"{source}: there are no utterances in it.")
    return dataset


def own_splits(source: str) -> dict[str, list[str]]:
    """The dev and test sources that go with a training source: the other splits of its corpus, or its neighbours."""

    head, _, split = source.rpartition(":")
    if names_corpus(source) and head in registry.names("corpora") and not os.path.exists(source):
        corpus = open_corpus(head)
        present, subsets = corpus.splits_in(corpus.home()), corpus.subsets
    elif head and not locate(source).is_dir() and locate(head).is_dir():
        present, subsets = map(list, _recognise(locate(head), True))
    elif locate(source).is_dir() and len(found := _recognise(locate(source), True)[0]) > 1:
        return {role: [source] for role in ("dev", "test") if any(_matches_role(each, role) for each in found)}
    else:
        name = SPLIT_NAME.sub(lambda match: "\0" if match[1] == "train" else match[0], source)
        name = name.replace("\0", "train", name.count("\0") - 1) if not parallel_files(source) else name
        words = {"dev": ("dev", "valid", "validation", "val"), "test": ("test",)} if "\0" in name else {}
        choices = {role: [name.replace("\0", word) for word in words[role]] for role in words}
        return {role: existing[:1] for role in choices if (existing := list(filter(_exists, choices[role])))}
    others = [each for each in present if each not in subsets and _matches_role(split, "train")]
    sources = {role: [f"{head}:{each}" for each in others if _matches_role(each, role)] for role in ("dev", "test")}
    return {role: names for role, names in sources.items() if names}


def _exists(source: str) -> bool:
    return all(locate(path).is_file() or locate(path).is_dir() for path in parallel_files(source).values() or [source])


def _of_role(rows: Iterable[Record | Problem], role: str, source: object) -> list[Record | Problem]:
    """The rows of one split. Rows with no split are training rows. A source with one split is evaluated in full."""
    rows = list(rows)
    splits = {row.split or "train" for row in rows if isinstance(row, Record)}
    if len(splits) < 2 and (role != "train" or splits <= {role}):
        return rows
    if role not in splits:
        raise UsageError(f"{source}: its split column has no {role} rows, only {' and '.join(sorted(splits))}.")
    kept = [row for row in rows if isinstance(row, Problem) or (row.split or "train") == role]
    console.say(f"{source}: taking the {len(kept):,} of {len(rows):,} rows whose split is {role}.")
    return kept


def open_corpus(name: str, split: str | None = None) -> Corpus:
    corpus: Corpus = registry.load("corpora", name)()
    if split is not None and split not in corpus.splits:
        raise UsageError(f"{name} has no split '{split}'. {suggest(split, corpus.splits)}")
    return corpus


def _rows(source: str, role: str, needs_text: bool) -> tuple[str, Iterable[Record | Problem]]:

    if (files := parallel_files(source)) and not os.path.exists(source):
        return Path(files.get("source", "")).name, read_parallel(files)
    path = locate(source)
    name = os.path.relpath(path) if isinstance(path, Path) and path.absolute().is_relative_to(Path.cwd()) else path.name
    if path.is_file():
        return name, read_file(path, needs_text)
    if path.is_dir():
        splits, subsets = _recognise(path, needs_text)
        present = [split for split in splits if split not in subsets]
        chosen = present if len(present) == 1 else [each for each in present if _matches_role(each, role)]
        if not chosen:
            raise UsageError(f"{source} has no {role} split. Write FOLDER:SPLIT, with one of: {', '.join(present)}.")
        if len(present) > 1:
            name += f":{'+'.join(chosen)}"
        return name, itertools.chain.from_iterable(splits[split]() for split in chosen)
    if shards := shard_names(source):
        return name, read_files(map(locate, shards), needs_text)
    head, _, split = source.rpartition(":")
    if head and locate(head).is_dir() and not (names_corpus(source) and head in registry.names("corpora")):
        splits, _ = _recognise(locate(head), needs_text)
        if split not in splits:
            raise UsageError(f"{head} has no split '{split}'. {suggest(split, splits)}")
        return name, splits[split]()
    if names_corpus(source):
        return source, _installed(head, split)
    if path.name in registry.names("corpora"):
        known = ", ".join(open_corpus(path.name).splits)
        raise UsageError(f"{source}: no such file. For the corpus, write {path.name}:SPLIT, with one of: {known}.")
    raise DataError(f"{source}: no such manifest or folder. Give one, or CORPUS:SPLIT such as an4:test.")


def _matches_role(split: str, role: str) -> bool:
    return split.lower().startswith(("dev", "val") if role == "dev" else role)


def _installed(name: str, split: str) -> Iterable[Record | Problem]:
    corpus = open_corpus(name, split)
    if split not in corpus.splits_in(corpus.home()):
        archive = corpus.splits[split]
        remedy = "Put it there"
        if archive:
            shared = all(other == archive for other in corpus.splits.values())
            command = f"kasr download {name if shared else f'{name}:{split}'}"
            remedy = f"Get it with `{command}` (about {console.format_size(archive.size)})"
        raise DataError(
            f"{name}:{split} is not in {corpus.home()}. {remedy}, "
            f"or set KASR_DATA to the folder that holds {corpus.folder_name}/."
        )
    return corpus.read(corpus.home(), split)


def _recognise(folder: Location, needs_text: bool) -> tuple[Splits, Collection[str]]:
    """The folder's splits, and those of them that only repeat rows of others."""

    names, corpora = registry.names("corpora"), ""
    if isinstance(folder, Path):
        corpora = f", or as any of {', '.join(names)}"
        for name in names:
            try:
                corpus = open_corpus(name)
            except KasrError:
                continue  # A broken plugin fails only when it is named.
            if present := corpus.splits_in(folder):
                return {split: functools.partial(corpus.read, folder, split) for split in present}, corpus.subsets
    if splits := splits_in(folder, needs_text):
        return splits, ()
    raise DataError(
        f"{folder}: this is not laid out as audio with a text, ELAN or TextGrid file beside each, "
        f"as SIGN/clip.npy, as train and test manifests, "
        f"for Kaldi, Lhotse, NeMo, WebDataset, Hugging Face or Common Voice{corpora}. "
        "Give a CSV or JSONL manifest, or make one from raw recordings with `kasr label`."
    )

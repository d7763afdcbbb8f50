"""DATA, as users name it: a manifest, tars, a folder, or CORPUS:SPLIT."""

import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from kasr import console, registry
from kasr.data.corpus import Corpus
from kasr.data.records import Dataset, Problem, Record
from kasr.errors import DataError, KasrError, UsageError, suggest
from kasr.recipe.paths import names_corpus, parallel_files
from kasr.remote import Location, locate

Splits = Mapping[str, Callable[[], Iterable[Record | Problem]]]


def read_source(
    source: str | os.PathLike[str], role: str, limit: int | None = None, needs_text: bool = True
) -> Dataset:
    """The first `limit` rows. In a corpus folder with several splits, `role` picks among them."""
    name, rows = _rows(os.fspath(source), role, needs_text)
    dataset = Dataset(name, [], [])
    for row in itertools.islice(rows, limit):
        if isinstance(row, Problem):
            dataset.problems.append(row)
        else:
            dataset.records.append(row)
    if not dataset.records and not dataset.problems:
        raise DataError(f"{source}: there are no utterances in it.")
    return dataset


def open_corpus(name: str, split: str | None = None) -> Corpus:
    corpus: Corpus = registry.load("corpora", name)()
    if split is not None and split not in corpus.splits:
        raise UsageError(f"{name} has no split '{split}'. {suggest(split, corpus.splits)}")
    return corpus


def _rows(source: str, role: str, needs_text: bool) -> tuple[str, Iterable[Record | Problem]]:
    # Imported here, since loading a model passes through this module and needs no reader.
    from kasr.data.formats.layouts import read_file, read_files
    from kasr.data.formats.webdataset import shard_names
    from kasr.data.signs.parallel import read_parallel

    if (files := parallel_files(source)) and not os.path.exists(source):
        return Path(files.get("source", "")).name, read_parallel(files)
    path = locate(source)
    name = os.path.relpath(path) if isinstance(path, Path) and path.absolute().is_relative_to(Path.cwd()) else path.name
    if path.is_file():
        return name, read_file(path, needs_text)
    if path.is_dir():
        splits, subsets = _recognise(path, needs_text)
        present = [split for split in splits if split not in subsets]
        chosen = present if len(present) == 1 else [each for each in present if _suits(each, role)]
        if not chosen:
            raise UsageError(f"{source} has no {role} split. Write FOLDER:SPLIT, with one of: {', '.join(present)}.")
        name += f":{'+'.join(chosen)}" * (len(present) > 1)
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


def _suits(split: str, role: str) -> bool:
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
    from kasr.data.formats.layouts import splits_in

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
        f"{folder}: this is not laid out as audio with a text file beside each, for Kaldi, Lhotse, WebDataset or "
        f"Common Voice{corpora}. Give a CSV or JSONL manifest."
    )

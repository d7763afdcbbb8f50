"""DATA, as users name it: a manifest, a corpus folder, or CORPUS:SPLIT."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from kasr import console, registry
from kasr.data.corpus import Corpus
from kasr.data.manifests import read_manifest
from kasr.data.records import Dataset, Problem, Record
from kasr.data.signs.manifests import read_sign_manifest
from kasr.data.signs.parallel import read_parallel
from kasr.errors import DataError, KasrError, UsageError, suggest
from kasr.recipe.paths import names_corpus, parallel_files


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
    path = Path(source)
    if (files := parallel_files(source)) and not os.path.exists(source):
        return Path(files.get("source", "")).name, read_parallel(files)
    name = os.path.relpath(path) if path.absolute().is_relative_to(Path.cwd()) else path.name
    if path.is_file():
        return name, read_sign_manifest(path) or read_manifest(path, needs_text)
    if path.is_dir():
        corpus, present = _recognise(path)
        present = [split for split in present if split not in corpus.subsets]
        chosen = present if len(present) == 1 else [split for split in present if split.startswith(role)]
        if not chosen:
            raise UsageError(f"{source} has no {role} split. Write FOLDER:SPLIT, with one of: {', '.join(present)}.")
        name += f":{'+'.join(chosen)}" * (len(present) > 1)
        return name, itertools.chain.from_iterable(corpus.read(path, split) for split in chosen)
    head, _, split = source.rpartition(":")
    if head and Path(head).is_dir() and not (names_corpus(source) and head in registry.names("corpora")):
        corpus, present = _recognise(Path(head))
        if split not in present:
            raise UsageError(f"{head} has no split '{split}'. {suggest(split, present)}")
        return name, corpus.read(Path(head), split)
    if names_corpus(source):
        return source, _installed(head, split)
    if path.name in registry.names("corpora"):
        splits = ", ".join(open_corpus(path.name).splits)
        raise UsageError(f"{source}: no such file. For the corpus, write {path.name}:SPLIT, with one of: {splits}.")
    raise DataError(f"{source}: no such manifest or folder. Give one, or CORPUS:SPLIT such as an4:test.")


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


def _recognise(folder: Path) -> tuple[Corpus, list[str]]:
    names = registry.names("corpora")
    for name in names:
        try:
            corpus = open_corpus(name)
        except KasrError:
            continue  # A broken plugin fails only when it is named.
        if present := corpus.splits_in(folder):
            return corpus, present
    raise DataError(f"{folder}: this is not laid out as any of {', '.join(names)}. Give a CSV or JSONL manifest.")

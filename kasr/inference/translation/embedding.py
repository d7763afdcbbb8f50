"""Embeds many videos into one file of features."""

import io
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kasr.data import HDF5_SUFFIXES, Dataset, Record, measure, names_data, read_source
from kasr.data.signs.landmarks import draw, is_estimator
from kasr.errors import DataError, UsageError, require_packages, some_of
from kasr.inference.loading import load
from kasr.inference.translation.features import Estimation
from kasr.io import console, storage


def embed_all(model: str, inputs: Sequence[str], out: Path, copies: int, drawing: Path | None = None) -> list[Path]:
    """Returns the files that it wrote. Every input is checked before the first is embedded."""
    records = _records(inputs)
    single, manifest = out.suffix.lower() == ".npy", out.with_suffix(".jsonl")
    if not (out.suffix.lower() in HDF5_SUFFIXES or (single and len(records) == copies == 1)):
        raise UsageError(f"--out: end {out} in .h5, or in .npy for one copy of one video.")
    files = [out, manifest] if not single and all(record.targets for record in records) else [out]
    files += [drawing] if drawing else []
    for path in filter(Path.exists, files):
        raise UsageError(f"{path} exists, and is left as it is. Remove it, or choose another --out.")
    embedder = _embedder(model)
    if isinstance(embedder, Estimation) and copies > 1:
        raise UsageError("--copies: an estimator gives the same points each time. Training augments them.")
    if drawing:
        if not isinstance(embedder, Estimation):
            raise UsageError("--draw is for landmarks, and an embedder gives features.")
        draw(embedder.estimator, video := records[0].inputs["video"], embedder.embed(video), drawing)
    if single:
        buffer = io.BytesIO()
        np.save(buffer, embedder.embed(records[0].inputs["video"]))
        storage.write_bytes(out, buffer.getvalue())
        return files
    require_packages("Writing HDF5", "h5py")
    import h5py

    rows = []
    with (
        storage.replacing_file(out) as draft,
        h5py.File(draft, "w") as file,
        console.progress("Embedding", len(records)) as update,
    ):
        for index, record in enumerate(records):
            views = [embedder.embed(record.inputs["video"], copy) for copy in range(copies)]
            for copy, features in enumerate(views):
                file[f"{index}_{copy}" if copies > 1 else f"{index}"] = features
            rows.append({"id": record.id, "features": out.name, "key": f"{index}"} | _labels(record, len(views[0])))
            update(index + 1)
    if manifest in files:
        storage.write_text(manifest, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return files


def _embedder(model: str) -> Any:
    if is_estimator(model) and not os.path.exists(model):
        return Estimation(model)
    if hasattr(loaded := load(model), "embed"):
        return loaded
    if not (embedding := getattr(loaded, "embedding", None)):
        raise UsageError(f"{model} is a {loaded.kind} with no embedder. Train one, as in phoenix_smkd.")
    return embedding.model


def _records(inputs: Sequence[str]) -> list[Record]:
    found = Dataset("the videos", [], [])
    for source in inputs:
        if names_data(source):
            dataset = read_source(source, "train", all_splits=True)
            found.records.extend(dataset.records)
            found.problems.extend(dataset.problems)
        else:
            found.records.extend(_listed(Path(source)))
    found = measure(found)
    lacking = [record.problem("the row names no video.") for record in found.records if "video" not in record.inputs]
    if problems := found.problems + lacking:
        raise DataError(
            f"{len(problems):,} of the inputs cannot be embedded:\n  " + some_of(problems, separator="\n  ")
        )
    if not found.records:
        raise DataError(f"{inputs[0]}: it lists no videos.")
    return found.records


def _listed(path: Path) -> Iterator[Record]:
    if path.suffix.lower() != ".txt":
        yield Record(path.name, {"video": path}, {}, file="INPUT")
        return
    for number, line in storage.read_lines(path):
        video = Path(line.replace("\\", "/"))
        beside = os.path.exists(path.parent / (video.parent if "*" in video.name else video))
        yield Record(video.name, {"video": path.parent / video if beside else video}, {}, file=str(path), line=number)


def _labels(record: Record, frames: int) -> dict[str, Any]:
    labels: dict[str, Any] = dict(record.targets)
    labels |= {key: value for key in ("speaker", "split", "cleanup") if (value := getattr(record, key))}
    if record.references:
        labels["text"] = [record.text, *record.references]
    for target, spans in (record.spans or {}).items():
        scaled = [(start * frames / record.shape[0], end * frames / record.shape[0]) for start, end in spans]
        labels[f"{target}_spans"] = [[math.floor(start), math.ceil(end)] for start, end in scaled]
    return labels

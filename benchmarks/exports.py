"""Prints a table of exports' size, memory and speed on one thread. Run it with nothing else busy, on Linux.

    python benchmarks/exports.py EXPORT...

Each export is measured in a new process, on one core. Speech models transcribe 3 and 30 s of LibriSpeech's test-other.
A translator translates the first 100 of PHOENIX's test glosses, with its own beam size. A recogniser of
isolated signs takes 100 random clips of 64 frames.
"""

import multiprocessing
import os
import sys
import time
from typing import Any

import numpy as np
from sides import work

import kasr
from kasr.data.splits import read_sets
from kasr.inference.speech.frames import StreamingSession


def speech(model: Any) -> list[str]:
    records, rate = read_sets(["librispeech:test-other"], "test")[0].records[:10], model.sample_rate
    audio, cells = np.concatenate([model.samples(record.audio) for record in records]), []
    for seconds in (3, 30):
        taken = work.median_seconds(lambda clip=audio[: seconds * rate]: model.transcribe(clip, rate), 3)
        cells += [f"{taken / seconds:.4f}", f"{work.peak_megabytes():.0f} MB"]
    if model.runner.inputs("stream") is None:
        return [*cells, ""]
    size, stream = StreamingSession(model.runner).size, model.stream()
    chunks = iter(np.split(audio[: 21 * size], 21))
    taken = work.median_seconds(lambda: stream.feed(next(chunks)), 20)
    return [*cells, f"{1000 * taken:.1f} ms for {1000 * size / rate:.0f}"]


def glosses(model: Any) -> list[str]:
    sentences = [record.targets["gloss"] for record in read_sets(["phoenix:test"], "test")[0].records[:100]]
    began = time.perf_counter()
    model.translate(sentences, "gloss2text")
    return [
        f"{len(sentences) / (time.perf_counter() - began):.1f} sentences a second",
        f"{work.peak_megabytes():.0f} MB",
    ]


def signs(model: Any) -> list[str]:
    frame = model.bundle.features.get("shape") or [model.bundle.features["size"]]
    clips = np.random.default_rng(0).uniform(size=(100, 64, *frame)).astype(np.float32)
    taken = work.median_seconds(lambda: [model.translate(clip) for clip in clips], 3)
    return [f"{len(clips) / taken:.0f} clips a second", f"{work.peak_megabytes():.0f} MB"]


def row(folder: str) -> None:
    model = kasr.load(folder)
    export = model.bundle.export
    family = model.bundle.plugin["name"]
    name = f"{folder}: {family}, {export['format']}, {'int8' if export['int8'] else 'float'}"
    cells = {"sltunet": glosses, "sign_convnet": signs}.get(family, speech)(model)
    print("|", " | ".join([name, f"{export['bytes'] / 1e6:.3g} MB", *cells]), "|", flush=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| Export | Size | Real-time factor, 3 s | Memory | Real-time factor, 30 s | Memory | Chunk |")
    for folder in sys.argv[1:]:
        process = multiprocessing.get_context("spawn").Process(target=row, args=(folder,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)

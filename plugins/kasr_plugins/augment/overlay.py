"""Mixes in noise or other voices from a second set of recordings."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kasr.contracts import WaveformAugmentation
from kasr.data import AUDIO_SUFFIXES as SUFFIXES
from kasr.data import Audio, Dataset, Problem, Record, measure, read_audio, read_source
from kasr.errors import DataError, some_of
from kasr.recipe import Source
from kasr_plugins.augment.acoustics import gain, peak, with_peak
from kasr_plugins.augment.options import Count, Decibels, fixed

#: Segments are at least this long, so that none rounds to zero samples.
MARGIN_SECONDS = 0.01


class Overlay(WaveformAugmentation):
    """Adds `layers` runs of consecutive clips from `source`. The peak of their sum is `snr` dB under the clip's."""

    source: Source
    snr: Decibels = fixed(3)
    layers: Count = fixed(1)

    def check(self) -> Sequence[Problem]:
        return self.tape.problems

    @functools.cached_property
    def tape(self) -> "Tape":
        return Tape(measure(_read(self.source)))

    def apply(self, samples: np.ndarray, rate: int, rng: np.random.Generator, progress: float) -> np.ndarray:
        snr, layers = self.snr.draw(rng, progress), self.layers.draw_integer(rng, progress)
        starts = rng.uniform(size=round(self.layers.highest))[: max(0, layers)]
        noise = sum((self.tape.play(start, len(samples), rate) for start in starts), np.zeros(len(samples)))
        level = peak(samples)
        return with_peak(samples + with_peak(noise, level * gain(-snr)), level)


class Tape:
    """Clips joined end to end in a loop. Only the part that is played is read, so they may be hours long."""

    def __init__(self, dataset: Dataset) -> None:
        if not dataset.records:
            raise DataError("no clip of the source can be read:\n  " + some_of(dataset.problems, separator="\n  "))
        self.problems, self._records = dataset.problems, dataset.records
        self._starts = np.cumsum([0.0, *(record.seconds for record in dataset.records)])

    def play(self, start: float, count: int, sample_rate: int) -> np.ndarray:
        """Returns `count` samples, beginning at the fraction `start` of the total duration."""
        time = start * self._starts[-1]
        first = int(np.searchsorted(self._starts[:-1], time, "right")) - 1
        offset = max(0.0, min(time - self._starts[first], self._records[first].seconds - MARGIN_SECONDS))
        played, done = np.zeros(count, np.float32), 0
        for index in itertools.count(first):
            if done >= count:
                break
            record = self._records[index % len(self._records)]
            seconds = min(record.seconds - offset, (count - done) / sample_rate + MARGIN_SECONDS)
            part = dataclasses.replace(record.audio, offset=record.audio.offset + offset, duration=seconds)
            segment = read_audio(part, sample_rate)[: count - done]
            played[done : done + len(segment)] = segment
            done, offset = done + max(1, len(segment)), 0.0  # An MP3 can hold less than its header says.
        return played


def _read(source: str) -> Dataset:
    path = Path(source)
    if path.is_file() and path.suffix.lower() in SUFFIXES:
        return _of_files([path])
    try:
        return read_source(source, "train", needs_text=False)
    except DataError:
        if not path.is_dir():
            raise
    files = []
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        files += [Path(folder, name) for name in names if not name.startswith(".") and name.lower().endswith(SUFFIXES)]
    if not files:
        raise DataError(f"{source}: there is no audio in this folder. Expected files ending in {', '.join(SUFFIXES)}.")
    return _of_files(sorted(files))


def _of_files(files: list[Path]) -> Dataset:
    return Dataset("the overlay source", [Record.speech(Audio(file), "", file=file.parent) for file in files], [])

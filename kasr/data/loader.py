"""Batches of speech."""

import functools
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kasr.contracts import Stage, TensorAugmentation, Timeline, WaveformAugmentation
from kasr.data.batching import Batches, BatchPlan, Stretch
from kasr.data.preparation import Example, output_frames
from kasr.data.records import Audio
from kasr.io import console
from kasr.io.remote import Url
from kasr.recipe import Recipe


@dataclass(frozen=True)
class Augmented:
    clip: np.ndarray
    labels: list[int]
    draws: np.ndarray
    #: The indices in `augment` of the augmentations that were applied.
    chosen: list[int]
    #: Whether the clip is still long enough for its text.
    fits: bool


def padded_length(length: int) -> int:
    """Rounds up to one of eight lengths between each power of two and the next.

    Both oneDNN and cuDNN prepare their kernels again for each shape, which costs more than the padding.
    """
    unit = 1 << max(0, length.bit_length() - 4)
    return max(1, -(-length // unit) * unit)


def pad_rows(rows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Stacks rows [T, ...] with zero padding at the end, and gives their lengths. The padded T is at least 1."""
    lengths = np.array([len(row) for row in rows], np.int32)
    padded = np.zeros((len(rows), padded_length(int(lengths.max())), *rows[0].shape[1:]), rows[0].dtype)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded, lengths


class Loader(Batches):
    """`read` gives a clip at `stage` of the front end, which precedes every augmentation."""

    def __init__(
        self,
        recipe: Recipe,
        examples: Sequence[Example],
        read: Callable[[Audio], np.ndarray],
        stage: Stage,
        fill_cache: Callable[[], None] = lambda: None,
    ) -> None:
        self.read, self.stage, self._fill_cache = read, stage, fill_cache
        rate = recipe.features.sample_rate
        seconds = [example.record.seconds for example in examples]
        padded = [padded_length(round(each * rate)) / rate for each in seconds]
        super().__init__(recipe, examples, BatchPlan(padded, recipe.train, first_stretch(recipe), seconds))
        self.frame_shape = read(examples[0].record.audio).shape[1:]
        self._timeline = functools.cache(functools.partial(timeline, recipe))
        rng = np.random.default_rng(0)
        self.draw_counts = {
            index: len(augmentation.draw(rng, 0.0, self._timeline(augmentation.stage, 1)))
            for index, augmentation in enumerate(recipe.augment)
            if isinstance(augmentation, TensorAugmentation)
        }
        self.specs = {
            "inputs": ((None, None, *self.frame_shape), "float32"),
            "lengths": ((None,), "int32"),
            "labels": ((None, None), "int32"),
            "label_lengths": ((None,), "int32"),
            "draws": ((None, sum(self.draw_counts.values())), "float32"),
            "seconds": ((None,), "float32"),
        }

    def prepare(self) -> None:
        self._fill_cache()

    def frame_sizes(self) -> dict[tuple[str, int], int]:
        if self.stage == "frozen":
            return {("inputs", 1): 1}
        shorter, longer = (self._timeline(self.stage, frames).shortest for frames in (100, 101))
        return {("inputs", 1): max(1, longer - shorter)}

    def prepare_to_fork(self) -> bool:
        clips = [example.record.audio for example in self.examples]
        # Later stages come from the back end, and a store is best read by many threads.
        if self.stage != "samples" or any(isinstance(clip.path, Url) for clip in clips):
            return False
        if self.recipe.data.cache == "memory":
            with console.progress("Caching audio", len(clips)) as update:
                for done, clip in enumerate(clips):
                    self.read(clip)
                    update(done)
        return True

    def load(self, step: int, part: int = 0, replica: int = 0, replicas: int = 1) -> dict[str, np.ndarray]:
        indices = self.shard(step, part, replica, replicas)
        augment = functools.partial(self.augment, epoch=step // self.plan.steps_per_epoch, progress=self.progress(step))
        rows = []
        for index, row in zip(indices, self.each(augment, indices), strict=True):
            if row.fits:
                rows.append((row.clip, row.labels, row.draws, self.examples[index].record.seconds))
            else:
                self.skipped.setdefault(step, set()).add(index)
        empty: Any = (np.zeros((0, *self.frame_shape), np.float32), [], np.zeros(sum(self.draw_counts.values())), 0.0)
        clips, labels, draws, seconds = zip(*(rows or [empty]), strict=True)
        inputs, lengths = pad_rows(clips)
        padded_labels, label_lengths = pad_rows([np.array(row, np.int32) for row in labels])
        return {
            "inputs": inputs,
            "lengths": lengths,
            "labels": padded_labels,
            "label_lengths": label_lengths,
            "draws": np.array(draws, np.float32),
            "seconds": np.array(seconds, np.float32),
        }

    def augment(self, index: int, epoch: int, progress: float) -> Augmented:
        """One example after its waveform augmentations, with the random numbers for the others."""
        example, recipe = self.examples[index], self.recipe
        clip, draws, chosen = self.read(example.record.audio), [np.zeros(0)], []
        rng, labels = _generator(recipe, epoch, index), example.labels
        for position, augmentation in enumerate(recipe.augment):
            if rng.uniform() >= augmentation.p:
                draws.append(np.zeros(self.draw_counts.get(position, 0)))
                continue
            chosen.append(position)
            if isinstance(augmentation, TensorAugmentation):
                draws.append(
                    augmentation.draw(rng, progress, self._timeline(augmentation.stage, example.frames_needed))
                )
            elif isinstance(augmentation, WaveformAugmentation):
                clip = augmentation.apply(clip.copy(), recipe.features.sample_rate, rng, progress)
                clip = clip.astype(np.float32, copy=False)
                labels = labels if augmentation.keeps_text else []
        fits = self.stage != "samples" or output_frames(recipe, len(clip)) >= example.frames_needed
        return Augmented(clip, labels, np.concatenate(draws).astype(np.float32), chosen, fits)


def _generator(recipe: Recipe, epoch: int, index: int) -> np.random.Generator:
    return np.random.default_rng([recipe.train.seed, epoch, index, 1])


def first_stretch(recipe: Recipe) -> Stretch | None:
    """How the first augmentation changes a clip's length. Later ones cannot be predicted without running it."""
    first = recipe.augment[0] if recipe.augment else None
    if not isinstance(first, WaveformAugmentation) or type(first).stretch is WaveformAugmentation.stretch:
        return None

    def stretch(epoch: int, index: int) -> float:
        rng = _generator(recipe, epoch, index)
        return first.stretch(rng) if rng.uniform() < first.p else 1.0

    return stretch


def timeline(recipe: Recipe, stage: Stage, frames_needed: int) -> Timeline:
    """The time axis at `stage` of a clip whose transcript needs `frames_needed` output frames."""
    rate, lengths = recipe.features.sample_rate, range(2**31)
    if stage == "samples":
        return Timeline(rate, bisect_left(lengths, frames_needed, 1, key=functools.partial(output_frames, recipe)))
    return Timeline(rate / recipe.features.hop, bisect_left(lengths, frames_needed, 1, key=recipe.model.output_length))

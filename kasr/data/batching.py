"""Chooses the utterances of each batch, as a pure function of the seed and the epoch."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kasr.data.records import Record
from kasr.recipe import Recipe, Train

BUCKET_SPREAD = 1.15  # Clips whose lengths differ by a larger factor are batched together only to fill a batch.
BUCKET_BATCHES = 32  # This is enough for shuffling, and gives a large corpus narrow buckets with little padding.
OUTLIER = 10  # times the median length
SAMPLED_BATCHES = 128
SEARCHED_EXAMPLES = 60_000  # Predicting how they are batched and stretched takes a few seconds.

Batch = dict[str, np.ndarray]
#: Maps an epoch and an example's index to the factor by which augmentation will lengthen the example.
Stretch = Callable[[int, int], float]


class BatchPlan:
    """Every epoch uses each utterance once, and has the same number of batches."""

    def __init__(
        self, sizes: Sequence[float], options: Train, stretch: Stretch | None = None, unpadded: Sequence[float] = ()
    ) -> None:
        """`sizes` are in the unit of the budget: seconds or tokens. If they include padding, `unpadded` lacks it."""
        self._options, self._stretch, self._lock = options, stretch, threading.Lock()
        self._lengths = lengths = np.asarray(sizes)
        self._unpadded = np.asarray(unpadded) if len(unpadded) else lengths
        by_length = np.argsort(-lengths, kind="stable")
        if options.batch_size:
            self._buckets = [(by_length, options.batch_size)]
        else:
            budget = options.batch_seconds or options.batch_tokens or 0.0
            self._buckets = _buckets(by_length, lengths[by_length], budget)
        self.batches_per_epoch = sum(-(-len(members) // size) for members, size in self._buckets)
        self.steps_per_epoch = -(-self.batches_per_epoch // options.accumulate)
        outlier = len(lengths) and lengths.max() > OUTLIER * np.median(lengths)
        self._outlier = by_length[0] if outlier else None
        self._cached_draw = functools.lru_cache(2)(self._draw)

    def epoch(self, epoch: int) -> list[np.ndarray]:
        with self._lock:  # The loader's threads all reach a new epoch at once, and some are still in the old one.
            return self._cached_draw(epoch)

    def step(self, step: int) -> list[np.ndarray]:
        """The batches of one update, counting from 0. An epoch's last update may have fewer than the rest."""
        epoch, index = divmod(step, self.steps_per_epoch)
        count = self._options.accumulate
        return self.epoch(epoch)[index * count : (index + 1) * count]

    def largest(self) -> list[tuple[int, int]]:
        """The step and part of the first epoch's batch with the most data, and of that with the longest example."""
        rows, longest = self._batch_shapes()
        chosen = {int(np.argmax(rows * longest)), int(np.lexsort([rows, longest])[-1])}
        return [divmod(index, self._options.accumulate) for index in sorted(chosen)]

    def sample(self, steps: int) -> dict[tuple[int, int], float]:
        """A representative sample of the batches of `steps` steps: (step, part) to how many batches it stands for."""
        rows, longest = self._batch_shapes()
        order = np.lexsort([longest, -rows])
        groups = np.array_split(order, min(len(order), SAMPLED_BATCHES))
        total_epochs = -(-steps // self.steps_per_epoch)
        # Augmentation differs between epochs, so several epochs are sampled if each has few batches.
        epochs = min(max(1, 2 * SAMPLED_BATCHES // len(order)), total_epochs)
        repeats = steps / self.steps_per_epoch / epochs
        counts = dict.fromkeys(self._longest_batches(total_epochs), 1.0)  # Rare batches need a shape too.
        counts |= {
            (epoch, int(each[len(each) // 2])): len(each) * repeats for epoch in range(epochs) for each in groups
        }
        parts = self._options.accumulate
        return {
            (epoch * self.steps_per_epoch + index // parts, index % parts): count
            for (epoch, index), count in sorted(counts.items())
        }

    def _longest_batches(self, epochs: int) -> list[tuple[int, int]]:
        """For each number of rows, the epoch and the index of the batch that augmentation is likely to make longest."""
        longest: dict[int, tuple[float, int, int]] = {}
        for epoch in range(min(epochs, max(1, SEARCHED_EXAMPLES // len(self._lengths)))):
            for index, batch in enumerate(self.epoch(epoch)):
                factors = [self._stretch(epoch, each) for each in batch.tolist()] if self._stretch else 1.0
                found = float(np.max(self._unpadded[batch] * factors)), epoch, index
                longest[len(batch)] = max(found, longest.get(len(batch), found))
        return [(epoch, index) for _, epoch, index in longest.values()]

    def _batch_shapes(self) -> tuple[np.ndarray, np.ndarray]:
        batches = self.epoch(0)
        return np.array([len(each) for each in batches]), np.array([self._lengths[each].max() for each in batches])

    def _draw(self, epoch: int) -> list[np.ndarray]:
        order = "shortest_first" if epoch < self._options.sorted_epochs else self._options.order
        shuffled = order == "shuffled"
        rng = np.random.default_rng([self._options.seed, epoch])
        batches = []
        for members, size in self._buckets:
            members = rng.permutation(members) if shuffled else members
            # A full bucket's lengths are so close that sorting by augmented length still gives a random order.
            if shuffled and self._stretch and not self._options.batch_size and len(members) == size * BUCKET_BATCHES:
                stretched = self._lengths[members] * [self._stretch(epoch, index) for index in members.tolist()]
                members = members[np.argsort(stretched, kind="stable")]
            batches += np.split(members, range(size, len(members), size))
        if shuffled:
            batches = [batches[index] for index in rng.permutation(len(batches))]
            if not epoch and self._outlier is not None:  # If the outlier runs out of memory, the first step fails.
                batches.sort(key=lambda batch: self._outlier not in batch)
            return batches
        return batches[::-1] if order == "shortest_first" else batches


class Batches(ABC):
    """Padded NumPy batches, each a pure function of its step. Every example must have a `record`."""

    #: The shape and type of each array that `load` gives. `lengths` and `seconds` have a value for each example.
    specs: dict[str, tuple[tuple[int | None, ...], str]]
    #: Maps a function over a batch's examples. Training replaces it with a thread pool's `map`.
    each: Callable[..., Iterable[Any]] = map

    def __init__(self, recipe: Recipe, examples: Sequence[Any], plan: BatchPlan) -> None:
        self.recipe, self.examples, self.plan = recipe, examples, plan
        self.total_steps = recipe.train.total_steps(self.plan.steps_per_epoch)
        #: By step, the indices of the examples that `load` left out.
        self.skipped: dict[int, set[int]] = {}

    @abstractmethod
    def load(self, step: int, part: int = 0, replica: int = 0, replicas: int = 1) -> Batch:
        """One replica's shard of one of a step's batches. An empty shard is one row of length 0."""

    def prepare(self) -> None:  # noqa: B027
        """Computes anything that depends on the weights that `fit` starts from."""

    def frame_sizes(self) -> dict[tuple[str, int], int]:
        """For the name and time axis of an array, how many of its values make one of the model's frames."""
        return {}

    def prepare_to_fork(self) -> bool:
        """Whether `load` may run in forked processes, which must not call the back end. Fills what they share."""
        return False

    def take_skipped(self, step: int) -> list[Record]:
        """The examples that augmentation left too short for their text in this step."""
        return [self.examples[index].record for index in sorted(self.skipped.pop(step, ()))]

    def shard(self, step: int, part: int, replica: int, replicas: int) -> list[int]:
        """The indices of the examples in one replica's shard of a batch."""
        batches = self.plan.step(step)
        return batches[part][replica::replicas].tolist() if part < len(batches) else []

    def progress(self, step: int) -> float:
        return min(1.0, step / max(1, self.total_steps - 1))


def _buckets(indices: np.ndarray, descending: np.ndarray, budget: float) -> list[tuple[np.ndarray, int]]:
    """(members, batch size), longest first. Any batch from a bucket fits the budget, padding included."""
    buckets, start = [], 0
    while start < len(indices):
        size = max(1, int(budget / descending[start]))
        candidates = descending[start : start + size * BUCKET_BATCHES]
        similar = int(np.count_nonzero(candidates * BUCKET_SPREAD >= descending[start]))
        count = max(size, similar // size * size)
        buckets.append((indices[start : start + count], size))
        start += count
    return buckets

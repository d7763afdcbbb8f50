"""Which utterances make up each batch: a pure function of the seed and the epoch."""

from collections.abc import Sequence

import numpy as np

from kasr.recipe import Train

BUCKET_SPREAD = 1.15  # Clips that differ by more than this share a batch only when a bucket would run short.


class BatchPlan:
    """Every epoch has each utterance once, and the same number of batches."""

    def __init__(self, seconds: Sequence[float], options: Train) -> None:
        self._options = options
        lengths = np.asarray(seconds)
        by_length = np.argsort(-lengths, kind="stable")
        if options.batch_size:
            self._buckets = [(by_length, options.batch_size)]
        else:
            self._buckets = _buckets(by_length, lengths[by_length], options.batch_seconds or 0.0)
        self.batches_per_epoch = sum(-(-len(members) // size) for members, size in self._buckets)
        self.steps_per_epoch = -(-self.batches_per_epoch // options.accumulate)
        self._latest: dict[int, list[np.ndarray]] = {}

    def epoch(self, epoch: int) -> list[np.ndarray]:
        if (batches := self._latest.get(epoch)) is None:
            batches = self._draw(epoch)
            self._latest = {epoch: batches}
        return batches

    def step(self, step: int) -> list[np.ndarray]:
        """The batches of one update, counting from 0. An epoch's last update may have fewer than the rest."""
        epoch, place = divmod(step, self.steps_per_epoch)
        count = self._options.accumulate
        return self.epoch(epoch)[place * count : (place + 1) * count]

    def _draw(self, epoch: int) -> list[np.ndarray]:
        order = "shortest_first" if epoch < self._options.sorted_epochs else self._options.order
        shuffled = order == "shuffled"
        rng = np.random.default_rng([self._options.seed, epoch])
        batches = []
        for members, size in self._buckets:
            batches += np.split(rng.permutation(members) if shuffled else members, range(size, len(members), size))
        if shuffled:
            return [batches[index] for index in rng.permutation(len(batches))]
        return batches[::-1] if order == "shortest_first" else batches


def _buckets(indices: np.ndarray, falling: np.ndarray, budget: float) -> list[tuple[np.ndarray, int]]:
    """(members, batch size), longest first. Any batch from a bucket fits the budget, padding included."""
    buckets, start = [], 0
    while start < len(indices):
        size = max(1, int(budget / falling[start]))
        similar = int(np.count_nonzero(falling[start:] * BUCKET_SPREAD >= falling[start]))
        count = max(size, similar // size * size)
        buckets.append((indices[start : start + count], size))
        start += count
    return buckets

"""Loads the coming batches in threads, and puts them on their devices, while a step runs."""

import collections
import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kasr.data.batching import Batch, Batches
from kasr.training.devices import Devices

#: How many clips are read and augmented at once. Reading from a store mostly waits, so a small machine has more.
THREADS = max(8, os.cpu_count() or 1)
BATCHES_AHEAD = 8


@contextlib.contextmanager
def loading(
    loader: Batches, steps: range, devices: Devices, place: Callable[[Batch, int], Any]
) -> Iterator[Iterator[list[Any]]]:
    """Yields an iterator over those steps' batches, each as this machine's shards after `place`."""
    shards, own = devices.shards, devices.own_shards
    clips, joining = ThreadPoolExecutor(THREADS), ThreadPoolExecutor(BATCHES_AHEAD * len(own))

    def load(step: int, part: int, shard: int) -> Any:
        return place(loader.load(step, part, shard, shards), shard - own.start)

    def batches() -> Iterator[list[Any]]:
        places = ((step, part) for step in steps for part in range(loader.recipe.train.accumulate))
        begun = ([joining.submit(load, *each, shard) for shard in own] for each in places)
        waiting: collections.deque[list[Future[Any]]] = collections.deque(itertools.islice(begun, BATCHES_AHEAD))
        while waiting:
            ready = [future.result() for future in waiting.popleft()]
            waiting.extend(itertools.islice(begun, 1))
            yield ready

    if devices.accelerated:  # On a CPU, the extra threads would only compete with the training step.
        loader.each = clips.map
    try:
        yield batches()
    finally:
        joining.shutdown(wait=False, cancel_futures=True)
        clips.shutdown(cancel_futures=True)
        joining.shutdown()
        loader.each = map

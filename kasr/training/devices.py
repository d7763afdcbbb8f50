"""The devices that a run uses, whatever the back end, and the threads that load batches onto them."""

import collections
import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar

import keras
import numpy as np

from kasr.data.batching import Batches
from kasr.data.readers import PROCESSES, in_parallel
from kasr.errors import KasrError, UsageError
from kasr.nn import Network
from kasr.recipe import gpu_name
from kasr.training.step import Step

BATCHES_AHEAD = 8


class Devices(ABC):
    """This machine's devices, and which shards of each batch they take."""

    #: The Adam class for a recipe's optimiser. Given a weight decay, it acts as AdamW.
    adam: ClassVar[Any] = keras.optimizers.Adam
    #: The back end's name, and how to get it to see an NVIDIA GPU.
    library: ClassVar[str]
    gpu_remedy: ClassVar[str]

    names: list[str]
    accelerated: bool
    #: The lowest compute capability of the NVIDIA cards, or its equivalent on a TPU. It is 0 on a CPU.
    capability: float
    #: How many copies of the model there are on all machines.
    replicas: int
    #: How many shards the loader splits a batch into, and which of them belong to this machine.
    shards: int = 1
    own_shards: range = range(1)

    @abstractmethod
    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """A scope in which new weights are created on these devices."""

    @abstractmethod
    def step(self, network: Network, loader: Batches, optimizer: Any) -> Step:
        """The back end's training step, with an optimiser that is not built yet."""

    @abstractmethod
    def is_out_of_memory(self, error: Exception) -> bool: ...

    def sum_over_workers(self, words: np.ndarray) -> np.ndarray:
        """The sum of every machine's int64 vector."""
        return words

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turns the back end's failures into messages."""
        try:
            yield
        except Exception as error:
            if not self.is_out_of_memory(error):
                raise
            raise KasrError(
                "Out of memory. Lower train.batch_seconds, batch_size or batch_tokens (train.accumulate makes up for "
                "it), or data.max_seconds."
            ) from error

    def precision(self, wanted: str) -> str:
        """Resolves `train.precision`. Tensor cores have float16 from capability 7.0, and bfloat16 from 8.0."""
        if wanted != "auto":
            return wanted
        return "mixed_bfloat16" if self.capability >= 8 else "mixed_float16" if self.capability >= 7 else "float32"

    def unused_gpu_warning(self) -> str | None:
        """A warning if this machine has an NVIDIA GPU that the back end does not see."""
        if self.accelerated or not (name := gpu_name()):
            return None
        return (
            f"This machine has a GPU ({name}) that {self.library} cannot use, so training runs on the CPU. "
            f"Install the CUDA libraries with `{self.gpu_remedy}`; --verbose shows what failed to load."
        )


def too_few_devices(count: int, found: int, kind: str) -> UsageError:
    return UsageError(f"train.devices: {count} were asked for, and there are {found} {kind}s.")


def too_late_to_split(count: int, library: str) -> UsageError:
    return UsageError(
        f"train.devices: {library} has already started in this process, and the CPU can no longer "
        f"be split in {count}. Build this job first, in a new process."
    )


@contextlib.contextmanager
def loading(step: Step, steps: range, devices: Devices) -> Iterator[Iterator[list[Any]]]:
    """Prepares the step, and yields an iterator over those steps' batches, each as this machine's placed shards."""
    loader, shards, own = step.loader, devices.shards, devices.own_shards
    ahead = max(BATCHES_AHEAD, -(-PROCESSES // len(own)) if devices.accelerated else 0)

    def placed(number: int, part: int, shard: int) -> Any:
        return step.place(load(number, part, shard, shards), shard - own.start)

    def batches() -> Iterator[list[Any]]:
        places = ((number, part) for number in steps for part in range(loader.recipe.train.accumulate))
        begun = ([threads.submit(placed, *each, shard) for shard in own] for each in places)
        waiting: collections.deque[list[Future[Any]]] = collections.deque(itertools.islice(begun, ahead))
        while waiting:
            ready = [future.result() for future in waiting.popleft()]
            waiting.extend(itertools.islice(begun, 1))
            yield ready

    loader.prepare()
    # On a CPU, more threads or processes would only compete with the training step.
    with in_parallel(loader) if devices.accelerated else contextlib.nullcontext(loader.load) as load:
        step.prepare(load)
        threads = ThreadPoolExecutor(ahead * len(own))
        try:
            yield batches()
        finally:
            threads.shutdown(cancel_futures=True)

"""Loads batches in many threads or processes at once, to keep up with an accelerator."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import numpy as np

from kasr.data.batching import Batch, Batches
from kasr.errors import KasrError
from kasr.io.process import usable_cores

#: How many clips are read and augmented at once. Reading from a store mostly waits, so a small machine has more.
THREADS = max(8, usable_cores())
#: Two cores are left to the process that drives the device.
PROCESSES = min(max(2, usable_cores() - 2), 32)
#: Takes the arguments of `Batches.load`. Many threads may call it at once.
Load = Callable[..., Batch]


@contextlib.contextmanager
def in_parallel(loader: Batches) -> Iterator[Load]:
    """Uses processes where the loader allows it, since Python's lock limits any number of threads to about one core."""
    if sys.platform == "linux" and not multiprocessing.current_process().daemon and loader.prepare_to_fork():
        with contextlib.closing(_Processes(loader)) as processes:
            processes.start(PROCESSES)
            yield processes.load
        return
    with ThreadPoolExecutor(THREADS) as clips:
        loader.each = clips.map
        try:
            yield loader.load
        finally:
            loader.each = map


class _Processes:
    """Forked copies of a loader. Each answers on a pipe, and leaves the arrays in a file in memory, which is faster."""

    def __init__(self, loader: Batches) -> None:
        self._loader, self._children = loader, list[multiprocessing.process.BaseProcess]()
        self._channels = list[tuple[Connection, int]]()
        self._idle = queue.SimpleQueue[tuple[Connection, int]]()

    def start(self, count: int) -> None:
        for _ in range(count):
            (ours, theirs), file = multiprocessing.Pipe(), os.memfd_create("batch")
            self._channels.append((ours, file))
            child = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs, file), daemon=True)
            # Python and JAX warn of the locks that the back end's threads hold, but a child never calls the back end.
            with theirs, warnings.catch_warnings(action="ignore"):
                child.start()
            self._children.append(child)
            self._idle.put((ours, file))

    def load(self, step: int, *place: int) -> Batch:
        pipe, file = channel = self._idle.get()
        try:
            try:
                pipe.send((step, *place))
                answer = pipe.recv()
            except (EOFError, OSError) as error:
                raise KasrError("A process that loads data was killed, perhaps for lack of memory.") from error
            if isinstance(answer, Exception):
                raise answer
            specs, skipped = answer
            batch = {name: np.empty(*spec) for name, spec in specs.items()}
            _transfer(os.preadv, file, batch)
        finally:
            self._idle.put(channel)
        if skipped:
            self._loader.skipped.setdefault(step, set()).update(skipped)
        return batch

    def close(self) -> None:
        for child in self._children:
            child.kill()
        for child in self._children:
            child.join()
        for pipe, file in self._channels:
            pipe.close()
            os.close(file)

    def _serve(self, pipe: Connection, file: int) -> None:
        """Runs until the parent's end of the pipe closes, as it also does if the parent is killed."""
        gc.freeze()  # Collecting the parent's garbage would call the back end.
        for number in (signal.SIGINT, signal.SIGTERM):  # The parent finishes its step and saves a checkpoint.
            signal.signal(number, signal.SIG_IGN)
        for inherited, _ in self._channels:
            inherited.close()
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                pipe.send(self._answer(file, *pipe.recv()))

    def _answer(self, file: int, step: int, *place: int) -> object:
        try:
            batch = self._loader.load(step, *place)
            _transfer(os.pwritev, file, batch)
        except Exception as error:
            error.add_note(trace := traceback.format_exc())
            try:
                return pickle.loads(pickle.dumps(error))
            except Exception:
                return RuntimeError(trace)
        return {name: (x.shape, x.dtype) for name, x in batch.items()}, self._loader.skipped.pop(step, None)


def _transfer(call: Callable[..., int], file: int, batch: Batch) -> None:
    """Reads or writes the arrays end to end. One call may move only a part of an array."""
    offset = 0
    for array in batch.values():
        rest = array.reshape(-1).view(np.uint8)
        while len(rest):
            count = call(file, [rest], offset)
            rest, offset = rest[count:], offset + count

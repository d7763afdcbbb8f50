"""This process's cores and its garbage collector."""

import contextlib
import gc
import os
from collections.abc import Iterator


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Takes up to a quarter off importing or tracing a graph, which make many objects and little garbage."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()

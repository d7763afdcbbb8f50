"""Pauses Python's garbage collector, which rescans every object repeatedly while millions are being created."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Saves a quarter of the time of importing TensorFlow or tracing a graph, which leave little to collect."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()

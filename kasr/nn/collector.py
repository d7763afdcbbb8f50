"""Python's garbage collector, which walks every object again and again while millions are being made."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Takes a quarter off importing TensorFlow or tracing a graph, which leave little to collect."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()

"""The `tf.data` pipeline around a task's batches."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.data.batching import Batches
from kasr.errors import KasrError

PARALLEL_LOADS = 8


class Pipeline:
    """`dataset` is endless. Each new iterator starts at the step that `position` gives at that moment."""

    def __init__(self, loader: Batches, replicas: int, own: range, position: Callable[[], int]) -> None:
        """Of all the `replicas`, this machine loads the data of its `own`."""
        self._loader, self._own, self._position = loader, own, position
        self._replicas, self._parts = replicas, loader.recipe.train.accumulate
        self._specs = {name: tf.TensorSpec(*spec) for name, spec in loader.specs.items()}
        #: TensorFlow turns an exception in the loader into a traceback in text, so the real one is kept here.
        self.error: KasrError | None = None
        #: The one that is being read from.
        self.iterator: Any = None
        self._open = True
        self.dataset = self._shares()

    def close(self) -> None:
        """Ends and empties the iterator, after which no thread of TensorFlow's calls Python.

        Python kills such a thread when it exits, and the process then waits for it for ever.
        """
        iterator, self.iterator, self._open = self.iterator, None, False
        waiting = PARALLEL_LOADS + self._parts * len(self._own)
        try:
            for _ in range(0 if iterator is None else 2 * waiting):
                with contextlib.suppress(tf.errors.OpError):  # A load that failed.
                    if not iterator.get_next_as_optional().has_value():
                        break
        finally:
            self._open = True

    def _shares(self) -> Any:
        """One element for each of this machine's replicas, of each batch in turn."""

        def first() -> np.int64:
            self.error = None
            return np.int64(self._position() * self._parts * len(self._own))

        def indices(_: Tensor) -> Any:
            return tf.data.Dataset.range(tf.reshape(tf.numpy_function(first, [], tf.int64), ()), 2**62)

        def is_open(_: Tensor) -> Tensor:
            return tf.reshape(tf.numpy_function(lambda: np.bool_(self._open), [], tf.bool), ())

        def load(index: Tensor) -> dict[str, Tensor]:
            arrays = tf.numpy_function(self._load, [index], [spec.dtype for spec in self._specs.values()])
            pairs = zip(self._specs.items(), arrays, strict=True)
            return {name: tf.ensure_shape(array, spec.shape) for (name, spec), array in pairs}

        plain = tf.autograph.experimental.do_not_convert
        shares = tf.data.Dataset.range(1).flat_map(plain(indices))
        shares = shares.take_while(plain(is_open)).map(
            plain(load), num_parallel_calls=PARALLEL_LOADS, deterministic=True
        )
        # Closing an iterator can wait a minute for its tuning thread to wake. A distributed dataset always
        # has one, which is why this is a plain dataset, and the step deals its elements out itself.
        options = tf.data.Options()
        options.autotune.enabled = False
        return shares.prefetch(self._parts * len(self._own)).with_options(options)

    def _load(self, index: np.int64) -> list[np.ndarray]:
        batch, place = divmod(int(index), len(self._own))
        step, part = divmod(batch, self._parts)
        if not self._open:
            return [np.zeros([size or 0 for size in shape], dtype) for shape, dtype in self._loader.specs.values()]
        try:
            arrays = self._loader.load(step, part, self._own[place], self._replicas)
        except KasrError as error:
            self.error = error
            raise
        return [arrays[name] for name in self._specs]

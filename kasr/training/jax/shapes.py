"""The few shapes that a run's batches are padded to, since XLA compiles the step once for each."""

import math
from collections.abc import Iterable

import numpy as np

from kasr.data.batching import Batch, Batches

Shape = tuple[int, ...]
MAX_SHAPES = 8
#: A compilation costs as much as N batches, so a shape must save at least that much work.
BATCHES_PER_COMPILATION = 300
#: No planned shape exceeds the largest batch by more than this factor, even if that leaves more shapes.
MAX_MEMORY_FACTOR = 1.6
GROWTH = 1.25


class Shapes:
    """A shape has a size for each free axis of a batch. It depends only on the batch, the data and the recipe."""

    def __init__(self, loader: Batches, sample: Iterable[tuple[Batch, float]], replicas: int) -> None:
        """`sample` pairs each batch with how many of the run's it represents. Rows divide evenly among `replicas`."""
        self._axes = [
            (name, axis) for name, (shape, _) in loader.specs.items() for axis, size in enumerate(shape) if size is None
        ]
        self._specs = loader.specs
        self._arrays = [
            ([place for place, (name, _) in enumerate(self._axes) if name == each], math.prod(filter(None, shape)))
            for each, (shape, _) in loader.specs.items()
        ]
        self._unit = np.array([1 if axis else replicas for _, axis in self._axes])
        shapes, counts = zip(*((self._of(batch), count) for batch, count in sample), strict=True)
        distinct, which = np.unique(shapes, axis=0, return_inverse=True)
        merged = self._merged(distinct, np.bincount(which, counts))
        planned = {self._with_headroom(each, distinct.max(0)) for each in merged}
        #: From the largest to the smallest.
        self.planned = sorted(planned, key=lambda each: (-self._cost(each), each))

    def fitting(self, batch: Batch) -> Shape:
        """The smallest planned shape that holds the batch, or else the one that has to grow least."""
        planned, needed = np.array(self.planned), self._of(batch)
        steps = np.ceil(np.log(np.maximum(needed / planned, 1)) / math.log(GROWTH))
        grown = self._rounded(np.maximum(planned * GROWTH**steps, needed))
        return tuple(grown[np.lexsort([self._cost(grown), steps.any(1)])[0]].tolist())

    def arrays(self, shape: Shape) -> dict[str, tuple[Shape, str]]:
        """The shape and type of each array."""
        sizes = dict(zip(self._axes, shape, strict=True))
        return {
            name: (tuple(sizes.get((name, axis), size or 0) for axis, size in enumerate(axes)), dtype)
            for name, (axes, dtype) in self._specs.items()
        }

    def padded(self, batch: Batch, shape: Shape) -> Batch:
        """The batch padded to `shape`, with empty rows below it and zeros after each row."""
        arrays = {name: np.zeros(*spec) for name, spec in self.arrays(shape).items()}
        for name, array in batch.items():
            arrays[name][tuple(map(slice, array.shape))] = array
        return arrays

    def _of(self, batch: Batch) -> np.ndarray:
        return self._rounded(np.array([batch[name].shape[axis] for name, axis in self._axes]))

    def _rounded(self, shapes: np.ndarray) -> np.ndarray:
        return np.ceil(shapes / self._unit).astype(int) * self._unit

    def _cost(self, shapes: np.ndarray | Shape) -> np.ndarray:
        """The number of values in a batch of each shape."""
        return np.sum([np.asarray(shapes, float)[..., free].prod(-1) * rest for free, rest in self._arrays], 0)

    def _merged(self, shapes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Repeatedly merges the two shapes whose union adds the least padding."""
        largest = self._cost(shapes).max()
        price = BATCHES_PER_COMPILATION * np.average(self._cost(shapes), None, counts)
        while len(shapes) > 1:
            unions, work = np.maximum(shapes[:, None], shapes), self._cost(shapes) * counts
            added = self._cost(unions) * (counts[:, None] + counts) - work[:, None] - work
            added[np.eye(len(shapes), dtype=bool) | (self._cost(unions) > MAX_MEMORY_FACTOR * largest)] = np.inf
            first, second = divmod(int(added.argmin()), len(shapes))
            if added[first, second] >= (np.inf if len(shapes) > MAX_SHAPES else price):
                break
            shapes[first], counts[first] = unions[first, second], counts[first] + counts[second]
            shapes, counts = np.delete(shapes, second, 0), np.delete(counts, second)
        return shapes

    def _with_headroom(self, shape: np.ndarray, largest: np.ndarray) -> Shape:
        """Lengthens axes that cost almost nothing, such as the labels', for batches that the sample missed."""
        for place, (_, axis) in enumerate(self._axes):
            longer = shape.copy()
            longer[place] = math.ceil(min(2 * shape[place], GROWTH * largest[place]))
            if axis and self._cost(longer) < 1.02 * self._cost(shape):
                shape = longer
        return tuple(shape.tolist())

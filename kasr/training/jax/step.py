"""The step on JAX. XLA compiles a program for each shape of batch, so batches are padded to a few shapes."""

import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from kasr.contracts import Tensor
from kasr.data.batching import Batch, Batches
from kasr.data.readers import THREADS, Load
from kasr.io import console
from kasr.nn import Network, backend
from kasr.nn.backend.jax import on_accelerator
from kasr.training.step import Step, Totals

Shape = tuple[int, ...]
MAX_SHAPES = 12
#: A compilation costs as much as N batches, so a shape must save at least that much work.
BATCHES_PER_COMPILATION = 300
#: No planned shape exceeds the largest batch by more than this factor, even if that leaves more shapes.
MAX_MEMORY_FACTOR = 1.6
GROWTH = 1.25
#: An accelerator's matrix units are fastest on multiples of this many frames.
ALIGNMENT = 8
#: XLA would otherwise compile and time many kernels for each matrix product of each shape. cuBLAS's are as fast.
GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False}


class Shapes:
    """A shape has a size for each free axis of a batch. It depends only on the batch, the data and the recipe."""

    def __init__(
        self, loader: Batches, sample: Iterable[tuple[Batch, float]], replicas: int, aligned: bool = False
    ) -> None:
        """`sample` pairs each batch with how many of the run's it represents. Rows divide evenly among `replicas`."""
        self._axes = [
            (name, axis) for name, (shape, _) in loader.specs.items() for axis, size in enumerate(shape) if size is None
        ]
        self._specs = loader.specs
        self._arrays = [
            ([place for place, (name, _) in enumerate(self._axes) if name == each], math.prod(filter(None, shape)))
            for each, (shape, _) in loader.specs.items()
        ]
        units = {place: size * ALIGNMENT for place, size in loader.frame_sizes().items()} if aligned else {}
        self._unit = np.array([units.get((name, axis), 1) if axis else replicas for name, axis in self._axes])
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
        return tuple(self._rounded(shape).tolist())


class JaxStep(Step):
    """During `fit`, Keras moves the values out of the variables. They are held in `values`, by variable `id`."""

    def __init__(self, network: Network, loader: Batches, optimizer: Any, mesh: Any) -> None:
        super().__init__(network, loader, optimizer)
        self.values: dict[int, Tensor] = {}
        trained = set(map(id, self.variables))
        self._fixed = [variable for variable in self.network.variables if id(variable) not in trained]
        self._replicas = mesh.shape["batch"]
        self._row_sharded, self._replicated = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["batch"], []))
        self._layouts = {
            id(each): jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=self._sharding(each.value))
            for each in (*self.network.variables, *optimizer.variables)
        }
        self._programs: dict[Shape, Future[Any]] = {}
        self._compiler_options = GPU_OPTIONS if jax.default_backend() == "gpu" else None
        self._merge = jax.jit(self.merge, donate_argnums=0)
        self._apply: Any = None

    def prepare(self, load: Load) -> None:
        if self._apply:
            return
        with ThreadPoolExecutor(THREADS) as pool, backend.garbage_collection_paused():
            places = self.loader.plan.sample(self.loader.total_steps)
            batches = pool.map(lambda place: load(*place), places)
            sample = zip(batches, places.values(), strict=True)
            self.shapes = Shapes(self.loader, sample, self._replicas, aligned=on_accelerator())
        count = len(self.shapes.planned)
        console.say(f"Compiling the step for {count} {'shape' if count == 1 else 'shapes'} of batch.")
        with ThreadPoolExecutor(os.cpu_count()) as pool, backend.garbage_collection_paused():
            for shape in self.shapes.planned:
                lowered = self._lowered(shape)
                self._programs[shape] = pool.submit(lowered.compile, self._compiler_options)
            totals = self._totals_layout(lowered.out_info[0])
            changing = self._layouts_of(self._changing)
            shardings = [each.sharding for each in changing], self._replicated
            update = jax.jit(self._updated, donate_argnums=0, out_shardings=shardings)
            self._apply = update.lower(changing, totals, np.zeros(2, np.float32)).compile()

    def place(self, shard: Batch, replica: int) -> tuple[Shape, dict[str, Tensor]]:
        shape = self.shapes.fitting(shard)
        return shape, jax.device_put(self.shapes.padded(shard, shape), self._row_sharded)

    def accumulate(self, totals: Any, shards: Sequence[Any], number: int, scale: float) -> Totals:
        ((shape, batch),) = shards
        if shape not in self._programs:
            console.say("Compiling the step for a batch of an unforeseen shape.")
            self._programs[shape] = Future()
            self._programs[shape].set_result(self._lowered(shape).compile(self._compiler_options))
        program, seed = self._programs[shape].result(), self.seed(number)
        new, assigned = program(self._read(self.variables), self._read(self._fixed), batch, seed, np.float32(scale))
        self.values |= {id(self._fixed[place]): value for place, value in assigned.items()}
        return new if totals is None else self._merge(totals, new)

    def apply(self, totals: Totals, fraction: float, scale: float) -> Tensor:
        values, logs = self._apply(self._read(self._changing), totals, np.array([fraction, scale], np.float32))
        self.values.update(zip(map(id, self._changing), values, strict=True))
        return logs

    def gradients(self, totals: Totals) -> list[Tensor]:
        return totals["gradients"]

    def local_gradient_norm(self, batch: Batch) -> float:
        """Dropout stays on, since a program without it would have to be compiled."""
        totals = self.accumulate(None, [self.place(batch, 0)], 0, 1.0)
        squares = sum(np.square(np.asarray(each), dtype=np.float64).sum() for each in totals["gradients"])
        return float(np.sqrt(squares) + 0 * np.sum(totals["sums"]))

    def norm(self, tensors: Sequence[Tensor]) -> Tensor:
        return jnp.sqrt(jnp.stack([jnp.sum(jnp.square(each)) for each in tensors]).sum())

    @property
    def _changing(self) -> list[Any]:
        return [*self.variables, *self.optimizer.variables, *self.moving_averages]

    def _read(self, variables: Sequence[Any]) -> list[Tensor]:
        return [self.values[id(variable)] for variable in variables]

    def _layouts_of(self, variables: Sequence[Any]) -> list[Any]:
        return [self._layouts[id(variable)] for variable in variables]

    def _sharding(self, value: Tensor) -> Any:
        return value.sharding if isinstance(value.sharding, NamedSharding) else self._replicated

    def _totals_layout(self, totals: Totals) -> Totals:
        gradients, statistics = self._layouts_of(self.variables), self._layouts_of(self.moving_averages)
        sums = jax.ShapeDtypeStruct(totals["sums"].shape, np.float32, sharding=self._replicated)
        return {"gradients": gradients, "statistics": statistics, "sums": sums}

    def _lowered(self, shape: Shape) -> Any:
        batch = {
            name: jax.ShapeDtypeStruct(*spec, sharding=self._row_sharded)
            for name, spec in self.shapes.arrays(shape).items()
        }
        trained, fixed = self._layouts_of(self.variables), self._layouts_of(self._fixed)
        with backend.BUILDING:
            return jax.jit(self._differentiated).lower(trained, fixed, batch, self.seed(0), np.float32(1))

    def _differentiated(
        self, trained: list[Tensor], fixed: list[Tensor], batch: dict[str, Tensor], seed: Tensor, scale: Tensor
    ) -> tuple[Totals, dict[int, Tensor]]:
        """Returns the totals, and the values that layers assign themselves, as Keras's dropout and batch norm do."""

        def objective(trained: list[Tensor]) -> tuple[Tensor, Any]:
            values = list(zip([*self.variables, *self._fixed], [*trained, *fixed], strict=True))
            with keras.StatelessScope(values, collect_losses=True) as scope:
                before = [scope.get_current_value(each) for each in self._fixed]
                value, totals = self.forward(batch, seed, scale)
            after = enumerate(map(scope.get_current_value, self._fixed))
            return value, (totals, {place: new for place, new in after if new is not before[place]})

        gradients, (totals, assigned) = jax.grad(objective, has_aux=True)(trained)
        totals["gradients"] = gradients
        layouts = self._totals_layout(totals), {place: self._layouts[id(self._fixed[place])] for place in assigned}
        return jax.lax.with_sharding_constraint((totals, assigned), jax.tree.map(lambda x: x.sharding, layouts))

    def _updated(self, values: list[Tensor], totals: Totals, scalars: Tensor) -> tuple[list[Tensor], Tensor]:
        fraction, scale = scalars
        accepted, factor, norm = self.check_update(totals, scale)
        with keras.StatelessScope(list(zip(self._changing, values, strict=True))) as scope:
            lr = self.update([each * factor for each in totals["gradients"]], fraction)
            for variable, value in zip(self.moving_averages, totals["statistics"], strict=True):
                variable.assign(value)
        pairs = zip(self._changing, values, strict=True)
        values = [jnp.where(accepted, scope.get_current_value(variable), old) for variable, old in pairs]
        logs = jnp.stack([accepted, norm, lr, self.norm(values[: len(self.variables)])])
        return values, jnp.concatenate([totals["sums"], logs])

"""TensorFlow's side of `kasr.nn.backend`."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.nn.backend.tensorflow_cpu import cpu_conv, cpu_ctc_loss, cpu_strided_conv, depthwise_conv  # noqa: F401
from kasr.nn.backend.tensorflow_tracing import traced_once  # noqa: F401

#: Whether every new shape costs a compilation.
STATIC_SHAPES = False
#: Keras builds layers under one global policy and stack of names, and a layer keeps state while it is traced.
BUILDING = threading.RLock()
_ROW = 4093  # A prime, so that the rows line up with no axis of a tensor.

Runtime = Literal["tensorflow", "litert", "onnx"]
_runtime: ContextVar[Runtime] = ContextVar("runtime", default="tensorflow")


@contextlib.contextmanager
def traced_for(runtime: Runtime) -> Iterator[None]:
    """Graphs that are traced inside this context compute spectra with operations that this runtime supports."""
    token = _runtime.set(runtime)
    try:
        yield
    finally:
        _runtime.reset(token)


def has_cpu_kernels() -> bool:
    """Whether a training step runs on TensorFlow's kernels for the CPU, some of which kasr prefers or avoids."""
    return not tf.config.get_visible_devices("GPU")


def on_the_cpu() -> Any:
    """A GPU multiplies with fewer bits by default, so it is no reference for float32."""
    return tf.device("/CPU:0")


def is_traced(x: Tensor) -> bool:
    return tf.is_symbolic_tensor(x)


def build(network: Any, *inputs: np.ndarray) -> None:
    """Makes the network's weights, by calling it."""
    network(*map(tf.constant, inputs))


def as_function(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """A `tf.function` with one trace, for `inputs` given as `keras.KerasTensor`."""
    specs = [tf.TensorSpec(each.shape, each.dtype, each.name) for each in inputs]
    return tf.function(function, input_signature=specs, autograph=False)


def compiled(
    function: Callable[..., Any], inputs: Sequence[Any], layers: Sequence[Any], frozen: bool = False
) -> Callable[..., Any]:
    """Compiles `function` for NumPy arrays. It reads the weights of `layers`, which must not change if `frozen`."""
    graph = as_function(function, inputs)

    def run(*arrays: np.ndarray) -> Any:
        with BUILDING:
            if not graph.experimental_get_tracing_count():
                graph.get_concrete_function()
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), graph(*arrays))

    return run


def output_shapes(function: Callable[[], Any]) -> Any:
    """What `function` returns, with shapes and without values."""
    return tf.function(function, autograph=False).get_concrete_function().structured_outputs


def scan(function: Callable[[Any, Any], tuple[Any, Tensor]], carry: Any, xs: Sequence[Tensor]) -> tuple[Any, Tensor]:
    """`carry, y = function(carry, rows)` for each row of the xs, one at a time. Returns the carry and the float32 ys.

    Keras's own scan needs y to have the shape of the carry.
    """

    def advance(index: Tensor, carry: Any, ys: Any) -> tuple[Tensor, Any, Any]:
        new, y = function(carry, [x[index] for x in xs])
        new = tf.nest.map_structure(lambda x, old: tf.ensure_shape(x, old.shape), new, carry)
        return index + 1, new, ys.write(index, y)

    count = tf.shape(xs[0])[0]
    start = tf.constant(0), carry, tf.TensorArray(tf.float32, count)
    _, carry, ys = tf.while_loop(lambda index, *_: index < count, advance, start, parallel_iterations=1)
    return carry, ys.stack()


def with_xla(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function`, from x [T, B, S] and others [..., B, S] to the shape of x, as one operation. Any axis may gain zeros.

    Without XLA a loop would launch each of its kernels from the host. XLA compiles once for each shape, so the axes
    grow to powers of two.
    """
    xla = tf.function(function, jit_compile=True, autograph=False)

    def run(*inputs: Tensor) -> Tensor:
        shape = tf.shape(inputs[0])
        # These few int32 operations have kernels on the host, where a shape lies.
        grown = tf.fill([3], 16)
        for _ in range(12):
            grown *= 1 + tf.minimum(tf.maximum(shape - grown, 0), 1)
        padding = [[0, each] for each in tf.unstack(tf.maximum(grown - shape, 0))]
        return tf.slice(xla(*(tf.pad(x, padding[-len(x.shape) :]) for x in inputs)), [0, 0, 0], shape)

    return run


def sum_over_replicas(x: Tensor) -> Tensor:
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return x
    return context.all_reduce(tf.distribute.ReduceOp.SUM, x)


def checked(value: Tensor, condition: Tensor, message: str) -> Tensor:
    """The value, if the condition holds. Whatever uses it waits for the check, and so cannot fail first."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.identity(value)


def limit_op_threads(count: int | None) -> None:
    """Only speed depends on this, so it is no error if TensorFlow has started and it is too late."""
    if count:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(count)


def seed_generators(seed: int) -> None:
    keras.utils.set_random_seed(seed)


def random(shape: Any, seed: Tensor, normal: bool) -> Tensor:
    """Standard normal values, or else uniform ones from 0 to 1. A longer first axis changes none of them."""
    return (tf.random.stateless_normal if normal else tf.random.stateless_uniform)(shape, seed)


def dropout(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    """Dropout whose mask depends only on the seed and the size of x."""
    limit = max(0, round((1 - rate) * 2**16) - 1) - 2**15
    mask = tf.reshape(_uniform(tf.size(x), seed) <= limit, tf.shape(x))
    return x * (tf.cast(mask, x.dtype) * (1 / (1 - rate)))


def _uniform(count: Tensor, seed: Tensor) -> Tensor:
    """int16 [count]. Philox would be most of dropout's cost, so it makes one row of words, and odd factors.

    An odd factor permutes the words' values, so each row of the product is as random as that one. Two rows are
    correlated only where their factors happen to have a simple ratio, which is too rare to matter to dropout.
    """
    rows = count // (2 * _ROW) + 1
    words = tf.raw_ops.StatelessRandomUniformFullInt(shape=[_ROW + rows], seed=seed, dtype=tf.uint32)
    product = tf.expand_dims(tf.bitwise.bitwise_or(words[_ROW:], 1), 1) * words[:_ROW]
    return tf.reshape(tf.bitcast(product, tf.int16), [-1])[:count]


def keep_float(matrix: Tensor, x: Tensor) -> Tensor:
    """`matrix`, unchanged, in a form that int8 exports leave alone when multiplying `x` by it.

    Quantisers round both sides of any product with a constant, and 8 bits cannot hold a spectrum.
    Adding a zero that is only known at run time stops the matrix from being a constant.
    """
    first = x[(0,) * len(x.shape)]
    return tf.minimum(tf.abs(tf.stop_gradient(first)), 0.0) + matrix


def spectrum(frames: Tensor, taper: np.ndarray, precise: bool) -> list[Tensor]:
    """The real and imaginary parts, in float32, of the FFT of frames [B, T, size] times the taper.

    If `precise`, the frames hold 16-bit samples, and are transformed in float64.
    """
    frames, runtime = tf.ensure_shape(frames, (None, None, len(taper))), _runtime.get()
    if not precise:
        return _fft(frames * taper, runtime)
    if runtime != "litert":
        return _fft(tf.cast(frames, tf.float64) * taper, runtime)
    # LiteRT's FFT works in float64 but takes float32, which holds a sample times 8 bits of the taper exactly.
    coarse = np.round(taper * 256) / 256
    parts = (_fft(frames * each, runtime) for each in (coarse, taper - coarse))
    return [first + second for first, second in zip(*parts, strict=True)]


def _fft(frames: Tensor, runtime: Runtime) -> list[Tensor]:
    size = frames.shape[-1]
    if size.bit_count() == 1 and runtime != "onnx":  # LiteRT's FFT takes only powers of two; tf2onnx has none.
        spectrum = tf.signal.rfft(frames)
        parts = tf.math.real(spectrum), tf.math.imag(spectrum)
    else:
        basis = np.fft.rfft(np.eye(size))
        basis = np.concatenate([basis.real, basis.imag], 1).astype(frames.dtype.name)
        parts = tf.split(tf.matmul(frames, keep_float(basis, frames)), 2, -1)
    return [keras.ops.cast(part, "float32") for part in parts]


def matmul(x: Tensor, y: Tensor, first: bool = False, second: bool = False) -> Tensor:
    """The product of matrices, or of stacks of them, with the `first` or the `second` transposed without a copy."""
    return tf.matmul(x, y, transpose_a=first, transpose_b=second)


def relu_gradient(upstream: Tensor, output: Tensor) -> Tensor:
    return tf.raw_ops.ReluGrad(gradients=upstream, features=output)

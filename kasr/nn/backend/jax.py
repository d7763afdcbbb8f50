"""JAX's side of `kasr.nn.backend`. The TensorFlow side says what each name is for."""

import operator
import random as python_random
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kasr.contracts import Tensor
from kasr.errors import UsageError
from kasr.io import storage

STATIC_SHAPES = True
BUILDING = threading.RLock()
CACHE_BYTES = 2 << 30
_GOLDEN = 0x9E3779B1

jax.config.update("jax_softmax_custom_jvp", True)  # Its gradient then keeps only the result.
if not jax.config.jax_compilation_cache_dir:
    jax.config.update("jax_compilation_cache_dir", str(storage.cache_folder("xla")))
    jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)


def has_cpu_kernels() -> bool:
    return False


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def is_traced(x: Tensor) -> bool:
    return isinstance(x, jax.core.Tracer)


def build(network: Any, *inputs: np.ndarray) -> None:
    """Only traces the network, since running it would compile each operation. Keras fills the weights afterwards."""
    with keras.StatelessScope():
        jax.eval_shape(network, *inputs)


def compiled(
    function: Callable[..., Any], inputs: Sequence[Any], layers: Sequence[Any], frozen: bool = False
) -> Callable[..., Any]:
    variables = [variable for layer in layers for variable in layer.variables]
    # During `fit`, Keras takes the values out of the variables.
    frozen_values = [variable.value for variable in variables] if frozen else None

    @jax.jit
    def pure(values: list[Tensor], *tensors: Tensor) -> Any:
        with BUILDING, keras.StatelessScope(list(zip(variables, values, strict=True))):
            return function(*tensors)

    def run(*arrays: np.ndarray) -> Any:
        values = [variable.value for variable in variables] if frozen_values is None else frozen_values
        typed = (np.asarray(array, spec.dtype) for array, spec in zip(arrays, inputs, strict=True))
        return jax.tree.map(np.array, pure(values, *typed))

    return run


def output_shapes(function: Callable[[], Any]) -> Any:
    return jax.eval_shape(function)


def with_xla(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return function


def scan(function: Callable[[Any, Any], tuple[Any, Tensor]], carry: Any, xs: Sequence[Tensor]) -> tuple[Any, Tensor]:
    return jax.lax.scan(function, carry, list(xs))


def sum_over_replicas(x: Tensor) -> Tensor:
    """A JAX program sees the whole batch, and XLA inserts the communication between devices."""
    return x


def checked(value: Tensor, condition: Tensor, message: str) -> Tensor:
    def check(holds: np.ndarray) -> None:
        if not holds:
            raise UsageError(message)

    jax.debug.callback(check, condition)
    return value


def seed_generators(seed: int) -> None:
    """Keras's own function would import TensorFlow. Its initialisers draw their seeds from Python's generator."""
    python_random.seed(seed)
    np.random.seed(seed)


def random(shape: Any, seed: Tensor, normal: bool) -> Tensor:
    return (jax.random.normal if normal else jax.random.uniform)(jax.random.wrap_key_data(seed.astype("uint32")), shape)


def dropout(x: Tensor, rate: float, seed: Tensor) -> Tensor:
    """The mask is a hash of each value's position, which XLA computes where it is needed and never stores."""
    seed, places = jnp.asarray(seed).astype(jnp.uint32), jnp.zeros((), jnp.uint32)
    for axis, size in enumerate(x.shape):
        places = places * np.uint32(size) + jax.lax.broadcasted_iota(jnp.uint32, x.shape, axis)
    bits = _hash(places * np.uint32(_GOLDEN) + _hash(_hash(seed[0]) ^ seed[1]))
    return jnp.where(bits >= np.uint32(min(round(rate * 2**32), 2**32 - 1)), x * (1 / (1 - rate)), 0)


def _hash(x: Tensor) -> Tensor:
    """MurmurHash3's last step, in which every bit of a word changes every other."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def depthwise_conv(x: Tensor, kernel: Tensor, padding: tuple[int, int]) -> Tensor:
    """x [B, T, C] and kernel [K, C, 1]. XLA's own convolution is far slower, on a CPU and with cuDNN.

    Each channel is cut into windows that overlap by half, which are multiplied by a band matrix of its kernel.
    """
    (batch, frames, channels), size = x.shape, len(kernel)
    count, hop = frames + sum(padding) - size + 1, -(-size // 16) * 16
    hops = -(-count // hop) + 1
    x = jnp.pad(x, [(0, 0), (padding[0], hops * hop - frames - padding[0]), (0, 0)]).reshape(batch, hops, hop, channels)
    taps = jax.nn.one_hot(jnp.arange(2 * hop)[:, None] - jnp.arange(hop), size, dtype=x.dtype)
    band = jnp.einsum("wtk,kc->cwt", taps, kernel[:, :, 0].astype(x.dtype))
    y = jnp.einsum("bnwc,cwt->bntc", jnp.concatenate([x[:, :-1], x[:, 1:]], 2), band)
    return y.reshape(batch, -1, channels)[:, :count]


def keep_float(matrix: Tensor, x: Tensor) -> Tensor:
    return matrix


def spectrum(frames: Tensor, taper: np.ndarray, precise: bool) -> list[Tensor]:
    """JAX has no float64 by default. float32's error still lies 40 dB under that of 16-bit samples."""
    transformed = jnp.fft.rfft(frames * taper.astype(np.float32))
    return [transformed.real, transformed.imag]


def recomputed(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose gradient keeps none of its inner values."""
    return jax.checkpoint(function)


def repeated(
    function: Callable[[Tensor, Any], tuple[Tensor, Any]], x: Tensor, rows: Sequence[Any], learns: bool, recompute: bool
) -> tuple[Tensor, list[Any]]:
    """`x, output = function(x, row)` for each row, traced once. Returns the last x and the outputs.

    A loop compiles as fast as one call. But it copies whatever its gradient needs, so on a CPU it keeps only matrix
    products and convolutions, and to train on an accelerator it is unrolled.
    """
    if learns and on_accelerator():
        call, outputs = jax.jit(recomputed(function) if recompute else function), []
        for row in rows:
            x, output = call(x, row)
            outputs.append(output)
        return x, outputs
    if learns:
        policy = None if recompute else jax.checkpoint_policies.dots_saveable
        function = jax.checkpoint(function, policy=policy, prevent_cse=False)
    x, stacked = jax.lax.scan(function, x, jax.tree.map(lambda *column: jnp.stack(column), *rows))
    return x, [jax.tree.map(operator.itemgetter(place), stacked) for place in range(len(rows))]


def matmul(x: Tensor, y: Tensor, first: bool = False, second: bool = False) -> Tensor:
    return (x.mT if first else x) @ (y.mT if second else y)


def relu_gradient(upstream: Tensor, output: Tensor) -> Tensor:
    return jnp.where(output > 0, upstream, 0)

"""JAX's side of `kasr.nn.backend`. The TensorFlow side says what each name is for."""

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

if not jax.config.jax_compilation_cache_dir:
    jax.config.update("jax_compilation_cache_dir", str(storage.cache_folder("xla")))
    jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)


def has_cpu_kernels() -> bool:
    return False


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
    """x [B, T, C] and kernel [K, C, 1], as sums of shifted copies. On a CPU, XLA's own is far slower."""
    return _correlate(jnp.pad(x, [(0, 0), padding, (0, 0)]), kernel[:, :, 0])


def _windows(x: Tensor, count: int) -> list[Tensor]:
    return [x[:, start : start + x.shape[1] - count + 1].astype(jnp.float32) for start in range(count)]


@jax.custom_vjp
def _correlate(x: Tensor, kernel: Tensor) -> Tensor:
    terms = zip(_windows(x, len(kernel)), kernel.astype(jnp.float32), strict=True)
    return jnp.asarray(sum(window * weights for window, weights in terms), x.dtype)


def _correlation_gradients(inputs: tuple[Tensor, Tensor], upstream: Tensor) -> tuple[Tensor, Tensor]:
    (x, kernel), size = inputs, len(inputs[1])
    by_x = _correlate(jnp.pad(upstream, [(0, 0), (size - 1, size - 1), (0, 0)]), kernel[::-1])
    by_kernel = jnp.stack([jnp.sum(window * upstream.astype(jnp.float32), (0, 1)) for window in _windows(x, size)])
    return by_x, by_kernel.astype(kernel.dtype)


_correlate.defvjp(lambda x, kernel: (_correlate(x, kernel), (x, kernel)), _correlation_gradients)


def keep_float(matrix: Tensor, x: Tensor) -> Tensor:
    return matrix


def spectrum(frames: Tensor, taper: np.ndarray, precise: bool) -> list[Tensor]:
    """JAX has no float64 by default. float32's error still lies 40 dB under that of 16-bit samples."""
    transformed = jnp.fft.rfft(frames * taper.astype(np.float32))
    return [transformed.real, transformed.imag]


def recomputed(function: Callable[..., Any], everything: bool) -> Callable[..., Any]:
    """`function`, whose gradient keeps only its matrix products and convolutions, or nothing if `everything`."""
    policy = None if everything else jax.checkpoint_policies.dots_saveable
    return jax.checkpoint(function, policy=policy, prevent_cse=False)


def matmul(x: Tensor, y: Tensor, first: bool = False, second: bool = False) -> Tensor:
    return (x.T if first else x) @ (y.T if second else y)


def relu_gradient(upstream: Tensor, output: Tensor) -> Tensor:
    return jnp.where(output > 0, upstream, 0)

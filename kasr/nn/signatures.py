"""A signature: a function that a network offers to runners and exports, with its named inputs."""

from collections.abc import Callable
from typing import Any

import keras

from kasr.contracts import Tensor

Tensors = dict[str, Tensor]
Signature = tuple[Callable[..., Tensors], list[keras.KerasTensor]]


def spec(name: str, *shape: int | None, dtype: str = "float32") -> Any:
    """An input of a signature. An axis of None may have any size."""
    return keras.KerasTensor(shape, dtype, name=name)


def describe(tensor: Any) -> dict[str, Any]:
    return {"dtype": keras.backend.standardize_dtype(tensor.dtype), "shape": list(tensor.shape)}

"""A signature: a function that a network offers to runners and exports, with its named inputs."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from kasr.contracts import Tensor

Tensors = dict[str, Tensor]
Signature = tuple[Callable[..., Tensors], list[tf.TensorSpec]]


def describe(tensor: Any) -> dict[str, Any]:
    return {"dtype": tensor.dtype.name, "shape": tensor.shape.as_list()}

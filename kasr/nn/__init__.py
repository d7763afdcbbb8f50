"""Keras layers for models. Padding never changes their results, and their randomness is stateless."""

import kasr.nn.backend  # noqa: F401  # isort: skip
from kasr.nn.activations import expose
from kasr.nn.backend import keep_float
from kasr.nn.layers import Dropout, LayerNorm, MaskedBatchNorm, at_least, mask_padding, sum_over_time, valid_frames
from kasr.nn.shared import in_turn, shared
from kasr.nn.stack import Stack
from kasr.nn.streaming import Carry

__all__ = [
    "Carry",
    "Dropout",
    "LayerNorm",
    "MaskedBatchNorm",
    "Stack",
    "at_least",
    "expose",
    "in_turn",
    "keep_float",
    "mask_padding",
    "shared",
    "sum_over_time",
    "valid_frames",
]

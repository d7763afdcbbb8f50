"""Keras layers for models. Padding never changes their results, and their randomness is stateless."""

import kasr.nn.backend  # noqa: F401  # isort: skip
from kasr.nn.layers import Dropout, MaskedBatchNorm, keep_float, mask_padding, valid_frames

__all__ = ["Dropout", "MaskedBatchNorm", "keep_float", "mask_padding", "valid_frames"]

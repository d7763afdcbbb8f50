"""The GRU and its head."""

from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import Carry, Dropout, expose, mask_padding
from kasr_plugins.gru_ctc import GruCtc


def _open_gates(shape: tuple[int], dtype: str | None = None) -> Tensor:
    """Biases of one for the two gates, so that a new GRU remembers, and of zero for the candidate."""
    return ops.cast(ops.arange(shape[0]) < shape[0] // 3 * 2, dtype or "float32")


class GruNetwork(keras.Model):
    """Features [B, T, F] and lengths [B] to logits [B, T, classes] and the same lengths."""

    def __init__(self, options: GruCtc, classes: int) -> None:
        super().__init__()
        self.width = options.width
        penalty = keras.regularizers.L2(options.l2 / 2) if options.l2 else None
        # This is Cho et al.'s cell, which applies the reset gate before the matrix product. It has no cuDNN kernel that
        # could end up in an export.
        self.gru = layers.GRU(
            options.width,
            return_sequences=True,
            reset_after=False,
            bias_initializer=_open_gates,
            kernel_regularizer=penalty,
            recurrent_regularizer=penalty,
            name="gru",
        )
        self.dropout = Dropout(options.dropout)
        self.head = layers.Dense(classes, kernel_regularizer=penalty, name="head", dtype="float32")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x = expose("gru", self.gru(mask_padding(x, lengths)))
        return self.head(self.dropout(x, training=training)), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        gates = ops.matmul(x, self.gru.cell.kernel) + self.gru.cell.bias
        return self.head(expose("gru", carry.recur({"gru": self.width}, self._cell, gates, valid))), valid

    def _cell(self, gates: Tensor, state: Tensor) -> tuple[Tensor]:
        """One GRU step, given the input's contribution to the gates, in a form that converts to any runtime."""
        kernel, edge = self.gru.cell.recurrent_kernel, 2 * self.width
        keep, reset = ops.split(ops.sigmoid(gates[:, :edge] + ops.matmul(state, kernel[:, :edge])), 2, axis=-1)
        new = ops.tanh(gates[:, edge:] + ops.matmul(reset * state, kernel[:, edge:]))
        return (keep * state + (1 - keep) * new,)

"""DeepSpeech's layers."""

from typing import Any

import keras
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.nn import LSTM, Carry, Dropout, expose, mask_padding
from kasr_plugins.deepspeech import DeepSpeech

NORM_EPSILON = 1e-12  # TensorFlow 1's value, with which Coqui's checkpoints were trained


class Hidden(layers.Layer):
    """A dense layer, a clipped ReLU, an optional layer norm, and dropout."""

    def __init__(self, options: DeepSpeech, number: int) -> None:
        super().__init__(name=f"layer_{number}")
        rate = getattr(options, f"dropout_{number}")
        self.clip = options.relu_clip
        self.dense = layers.Dense(options.width, name="dense")
        self.norm = layers.LayerNormalization(epsilon=NORM_EPSILON, name="norm") if options.layer_norm else None
        self.dropout = Dropout(options.dropout if rate is None else rate)

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = ops.minimum(ops.relu(self.dense(x)), self.clip)
        return expose(self.name, self.dropout(x if self.norm is None else self.norm(x), training=training))


class DeepSpeechNetwork(keras.Model):
    """Features [B, T, F] and lengths [B] to logits [B, T, classes] and the same lengths."""

    def __init__(self, options: DeepSpeech, classes: int) -> None:
        super().__init__()
        self.width, self.context, self.classes = options.width, options.context, classes
        self.lower = [Hidden(options, number) for number in (1, 2, 3)]
        self.lstm = LSTM(
            options.width,
            return_sequences=True,
            unit_forget_bias=False,
            recurrent_initializer="glorot_uniform",
            name="lstm",
        )
        self.dropout = Dropout(options.dropout_lstm)
        self.upper = Hidden(options, 5)
        self.head = layers.Dense(classes, name="head", dtype="float32")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x = ops.pad(mask_padding(x, lengths), [[0, 0], [self.context, self.context], [0, 0]])
        # The LSTM runs forwards, so padding cannot reach a clip's frames and needs no mask.
        x = self.lstm(self.below(self._windows(x), training))
        return self.above(self.dropout(x, training=training), training), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        x, valid = carry.window("context", x, valid, self.context, self.context)
        gates = self.gates(self.below(self._windows(x)))
        return self.above(carry.recur({"lstm_h": self.width, "lstm_c": self.width}, self.cell, gates, valid)), valid

    def below(self, windows: Tensor, training: bool = False) -> Tensor:
        """Applies the layers below the LSTM to windows [B, T, window * F]."""
        batch, time, size = ops.shape(windows)
        x = ops.reshape(windows, (-1, size))
        for layer in self.lower:
            x = layer(x, training=training)
        return ops.reshape(x, (batch, time, self.width))

    def gates(self, x: Tensor) -> Tensor:
        """The input's contribution to the LSTM's gates, for all frames at once."""
        gates = ops.matmul(ops.reshape(x, (-1, self.width)), self.lstm.cell.kernel) + self.lstm.cell.bias
        return ops.reshape(gates, (*x.shape[:2], 4 * self.width))

    def cell(self, gates: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """One step of the LSTM, in a form that converts to any runtime."""
        gates = gates + ops.matmul(h, self.lstm.cell.recurrent_kernel)
        input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4, axis=-1)
        c = ops.sigmoid(forget_gate) * c + ops.sigmoid(input_gate) * ops.tanh(candidate)
        return ops.sigmoid(output_gate) * ops.tanh(c), c

    def above(self, x: Tensor, training: bool = False) -> Tensor:
        """Applies the layers above the LSTM to its output, and returns logits."""
        batch, time, _ = ops.shape(x)
        x = self.upper(expose("lstm", ops.reshape(x, (-1, self.width))), training=training)
        return ops.reshape(self.head(x), (batch, time, self.classes))

    def _windows(self, x: Tensor) -> Tensor:
        """Concatenates each frame with its neighbours, oldest first. x already includes the context at both ends."""
        time = ops.shape(x)[1] - 2 * self.context
        return ops.concatenate([x[:, start : start + time] for start in range(2 * self.context + 1)], -1)

"""Speech to text with connectionist temporal classification."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kasr.contracts import Features, Model, Stage, Tensor
from kasr.data.loader import pad_rows
from kasr.inference import Runner
from kasr.nn.ctc import ctc_loss, fits
from kasr.nn.front_end import FrontEnd, Hook
from kasr.tasks.task import Task


class CtcNetwork(keras.Model):
    """Samples [B, N] and lengths [B] to float32 logits [B, T, V] and their lengths."""

    def __init__(self, model: Model, features: Features, classes: int) -> None:
        super().__init__(name="network", autocast=False)
        self.front_end = FrontEnd(features, name="front_end")
        self.model = model.build(features.size, classes)
        self.model.name = "model"

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(
        self,
        x: Tensor,
        lengths: Tensor,
        *,
        start: Stage = "samples",
        hook: Hook | None = None,
        training: bool = False,
    ) -> tuple[Tensor, Tensor]:
        x, lengths = self.front_end(x, lengths, start=start, hook=hook)
        logits, lengths = self.model(x, lengths, training=training)
        return ops.cast(logits, "float32"), lengths

    def signatures(self) -> dict[str, tuple[Callable[..., dict[str, Tensor]], list[tf.TensorSpec]]]:
        """What an export offers: a function and its inputs, by name."""

        def transcribe(samples: Tensor) -> dict[str, Tensor]:
            logits, _ = self(samples, tf.shape(samples)[1:])
            return {"log_probs": tf.nn.log_softmax(logits)}

        return {"transcribe": (transcribe, [tf.TensorSpec((1, None), tf.float32, name="samples")])}


class KerasRunner(Runner):
    def __init__(self, network: CtcNetwork) -> None:
        self.network = network

        def forward(samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            logits, lengths = network(samples, lengths)
            return tf.nn.log_softmax(logits), lengths

        inputs = [tf.TensorSpec((None, None), tf.float32), tf.TensorSpec((None,), tf.int32)]
        self._forward = tf.function(forward, input_signature=inputs, autograph=False)

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        function, _ = self.network.signatures()[signature]
        outputs = function(**{name: tf.constant(array) for name, array in inputs.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def log_probs(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        log_probs, lengths = (tensor.numpy() for tensor in self._forward(*pad_rows(clips)))
        return [row[:length] for row, length in zip(log_probs, lengths, strict=True)]


class CtcTask(Task):
    """Audio in, text out. The loss is per token, so that long and short batches weigh alike."""

    def build(self, model: Model, features: Features, classes: int) -> CtcNetwork:
        network = CtcNetwork(model, features, classes)
        network(tf.zeros((1, features.sample_rate // 4)), tf.constant([features.sample_rate // 4]))
        return network

    def losses(
        self, network: Any, batch: Mapping[str, Tensor], start: Stage, hook: Hook
    ) -> dict[str, tuple[Tensor, Tensor]]:
        logits, lengths = network(batch["inputs"], batch["lengths"], start=start, hook=hook, training=True)
        labels, label_lengths = batch["labels"], batch["label_lengths"]
        tokens = tf.where(fits(labels, label_lengths, lengths), tf.maximum(label_lengths, 1), 0)
        total = tf.reduce_sum(ctc_loss(logits, lengths, labels, label_lengths))
        return {"ctc": (total, tf.cast(tf.reduce_sum(tokens), tf.float32))}

    def runner(self, network: Any) -> Runner:
        return KerasRunner(network)

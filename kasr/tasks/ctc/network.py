"""The CTC network, its runner and its loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import keras
import numpy as np
import tensorflow as tf
from keras import ops

from kasr.contracts import Features, Model, Stage, Tensor
from kasr.data.loader import Loader, pad_rows
from kasr.errors import UsageError
from kasr.nn.ctc import ctc_loss, fits
from kasr.nn.front_end import FrontEnd, Hook
from kasr.nn.signatures import Signature
from kasr.nn.streaming import Carry
from kasr.tasks.ctc.augmenter import augmenter
from kasr.tasks.ctc.signatures import StreamSignature, transcribe_signature
from kasr.tasks.keras_runner import SignatureRunner, traced
from kasr.tasks.task import Losses


class CtcNetwork(keras.Model):
    """Samples [B, N] and lengths [B] to float32 logits [B, T, V] and their lengths."""

    def __init__(self, model: Model, features: Features, classes: int) -> None:
        super().__init__(name="network", autocast=False)
        self.model_options, self.features_options = model, features
        self.front_end = FrontEnd(features, name="front_end")
        self.model = model.build(features.size, classes)
        self.model.name = "model"
        #: How many of a `Stack`'s stages an input at the stage `frozen` has been through.
        self.cached_stages = 0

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
        if start == "frozen":
            if self.model.frozen < self.cached_stages:
                raise UsageError("A layer whose output is cached has been unfrozen. Build with data.cache=none.")
            logits, lengths = self.model(x, lengths, training=training, start=self.cached_stages)
        else:
            logits, lengths = self.model(*self.front_end(x, lengths, start=start, hook=hook), training=training)
        return ops.cast(logits, "float32"), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.model.stream(*self.front_end.stream(x, valid, carry), carry)

    def chunk_size(self, frames: int | None = None) -> int | None:
        """The samples that a stream takes at a time to give `frames`. None if it cannot stream."""
        inputs = self.model_options.chunk_inputs(frames) if self.front_end.streams else None
        return inputs and inputs * self.features_options.hop

    def signatures(
        self, batch_size: int = 1, chunk_frames: int | None = None, activations: Sequence[str] = ()
    ) -> dict[str, Signature]:
        """What an export offers: a function and its inputs, by name."""
        size, signatures = self.chunk_size(chunk_frames), {}
        if not (size and self.model_options.recurrent):
            signatures["transcribe"] = transcribe_signature(self, batch_size, activations)
        if size:
            signatures["stream"] = StreamSignature(self, size, batch_size, activations).signature()
        return signatures


class KerasRunner(SignatureRunner):
    def __init__(self, network: CtcNetwork) -> None:
        super().__init__(lambda: {"transcribe": transcribe_signature(network, 1, ()), **network.signatures()})

        def forward(samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            logits, lengths = network(samples, lengths)
            return tf.nn.log_softmax(logits), lengths

        inputs = [tf.TensorSpec((None, None), tf.float32), tf.TensorSpec((None,), tf.int32)]
        self._forward = tf.function(forward, input_signature=inputs, autograph=False)

    def log_probs(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        log_probs, lengths = (tensor.numpy() for tensor in traced(self._forward)(*pad_rows(clips)))
        return [row[:length] for row, length in zip(log_probs, lengths, strict=True)]


def build_network(model: Model, features: Features, classes: int) -> CtcNetwork:
    network = CtcNetwork(model, features, classes)
    network(tf.zeros((1, features.sample_rate // 4)), tf.constant([features.sample_rate // 4]))
    return network


def ctc_losses(network: Any, batch: Mapping[str, Tensor], loader: Loader) -> Losses:
    """The loss is per token, so that long and short batches weigh alike."""
    hook = augmenter(loader, batch["draws"])
    logits, lengths = network(batch["inputs"], batch["lengths"], start=loader.stage, hook=hook, training=True)
    labels, label_lengths = batch["labels"], batch["label_lengths"]
    tokens = tf.where(fits(labels, label_lengths, lengths), tf.maximum(label_lengths, 1), 0)
    total = tf.reduce_sum(ctc_loss(logits, lengths, labels, label_lengths))
    count = tf.cast(tf.reduce_sum(tokens), tf.float32)
    penalties = network.losses  # from the layers' Keras regularisers
    return {"ctc": (total, count)} | ({"penalty": (tf.add_n(penalties) * count, count)} if penalties else {})

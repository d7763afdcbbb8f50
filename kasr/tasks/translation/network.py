"""A translation model behind its front end, and the signatures that runners and exports call."""

from collections.abc import Iterable, Sequence
from typing import Any

import kasr.nn.backend  # noqa: F401  # isort: skip
import keras
import numpy as np
import tensorflow as tf

from kasr.contracts import Tensor
from kasr.data.signs.contracts import SignFeatures, TranslationModel
from kasr.nn import mask_padding
from kasr.nn.front_end import Normalizer
from kasr.nn.signatures import Signature, Tensors

VARIANCE_EPSILON = 1e-6


class SignFrontEnd(keras.layers.Layer):
    """Adds deltas, normalises, and stacks neighbouring frames, repeating a sentence's own first and last."""

    def __init__(self, options: SignFeatures, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.options, self.channels = options, (options.size or 0) * (1 + options.deltas)
        self.normalizer = Normalizer(
            options.normalize, self.channels, VARIANCE_EPSILON, name="normalizer", dtype="float32"
        )

    def build(self, x_shape: Any) -> None:
        """The normaliser builds itself when first called."""

    def adapt(self, sentences: Iterable[np.ndarray]) -> None:
        self.normalizer.adapt(self._with_deltas(tf.constant(each[None])).numpy()[0] for each in sentences)

    def call(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x, _ = self.normalizer(mask_padding(self._with_deltas(x), lengths), lengths)
        stack, stride = self.options.stack, self.options.stride
        if stack > 1:
            rows, frames = tf.shape(x)[0], tf.shape(x)[1]
            windows = tf.range(0, frames, stride)[:, None] + tf.range(stack) - (stack - stride) // 2
            places = tf.maximum(tf.minimum(tf.reshape(windows, (1, -1)), lengths[:, None] - 1), 0)
            x = tf.gather(tf.reshape(x, (-1, self.channels)), places + tf.range(rows)[:, None] * frames)
            x, lengths = tf.reshape(x, (rows, -1, stack * self.channels)), (lengths + stride - 1) // stride
        return mask_padding(x, lengths), lengths

    def _with_deltas(self, x: Tensor) -> Tensor:
        return tf.concat([x, x - tf.concat([x[:, :1], x], 1)[:, :-1]], 2) if self.options.deltas else x


class TranslationNetwork(keras.Model):
    def __init__(self, model: TranslationModel, features: SignFeatures, classes: int) -> None:
        super().__init__(name="network", autocast=False)
        self.model_options, self.features_options = model, features
        self.front_end = SignFrontEnd(features, name="front_end")
        self.model = model.build(self.front_end.channels * features.stack, classes - 1)  # Only CTC has the blank.
        self.model.name = "model"

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(
        self, x: Tensor, lengths: Tensor, tags: Tensor, targets: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Teacher forcing, from features [B, T, F] or tokens [B, T]. Returns what the model's own call does."""
        if len(x.shape) == 3:
            x, lengths = self.front_end(x, lengths)
        return self.model(x, lengths, tags, targets, training=training)

    def signatures(
        self, batch_size: int = 1, chunk_frames: int | None = None, activations: Sequence[str] = ()
    ) -> dict[str, Signature]:
        """docs/signs.md describes them. Every axis but the last may have any size."""
        width = self.model.state_size

        def spec(name: str, *shape: int | None, dtype: str = "int32") -> Any:
            return tf.TensorSpec(shape, dtype, name)

        sources = {
            "sign": spec("features", None, None, self.features_options.size, dtype="float32"),
            "text": spec("tokens", None, None),
        }
        signatures: dict[str, Signature] = {
            f"encode_{group}": (self._encode, [sources[group], spec("length", None), spec("tag", None)])
            for group in sorted(self.model_options.reads)
        }
        step = [
            spec("tokens", None, None),
            spec("position", 1),
            spec("cache", None, None, None, width, dtype="float32"),
            spec("memory", None, None, width, dtype="float32"),
            spec("length", None),
        ]
        return signatures | {"step": (self._step, step)}

    def _encode(self, x: Tensor, lengths: Tensor, tags: Tensor) -> Tensors:
        signs = len(x.shape) == 3
        if signs:
            x, lengths = self.front_end(x, lengths)
        memory, lengths = self.model.encode(x, lengths, tags)
        outputs = {"memory": tf.cast(self.model.remember(memory), tf.float32), "length": lengths}
        if signs and self.model_options.ctc_weight:
            outputs["ctc_log_probs"] = tf.nn.log_softmax(tf.cast(self.model.ctc_logits(memory), tf.float32))
        return outputs

    def _step(self, tokens: Tensor, position: Tensor, cache: Tensor, memory: Tensor, lengths: Tensor) -> Tensors:
        logits, entry, attention = (
            tf.cast(x, tf.float32) for x in self.model.step(tokens, position[0], cache, memory, lengths)
        )
        return {"log_probs": tf.nn.log_softmax(logits), "entry": entry, "attention": attention}


def build_network(model: TranslationModel, features: SignFeatures, classes: int) -> TranslationNetwork:
    network, one = TranslationNetwork(model, features, classes), tf.ones(1, tf.int32)
    for group in sorted(model.reads):
        x = tf.zeros((1, 1, features.size)) if group == "sign" else one[None]
        network(x, one, one, one[None])
    return network

"""SMKD's network and losses."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from kasr.contracts import Tensor
from kasr.data.signs.contracts import VideoFrames
from kasr.errors import KasrError, UsageError
from kasr.io import console
from kasr.nn import Dropout, Losses, MaskedBatchNorm, Network, Signature, Tensors, ctc_loss, spec, valid_frames
from kasr_plugins.smkd import STRIDE, Smkd

with console.silenced():
    import keras_hub

BLOCKS = {18: [2, 2, 2, 2], 34: [3, 4, 6, 3]}
KERNEL = 5
#: The number of frames that the two unpadded convolutions consume at each end.
MARGIN = 6
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


class Pixels(layers.Layer):
    """Scales each colour channel as the ResNet's batch norm expects: as in timm, unless the preset says otherwise."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)

    def build(self, x_shape: Any) -> None:
        self.scale, self.offset = (
            self.add_weight((3,), "zeros", trainable=False, name=name) for name in ("scale", "offset")
        )
        self.set(1 / (255 * IMAGENET_DEVIATION), -IMAGENET_MEAN / IMAGENET_DEVIATION)

    def set(self, scale: Any, offset: Any) -> None:
        self.scale.assign(np.broadcast_to(scale, 3).astype(np.float32))
        self.offset.assign(np.broadcast_to(offset, 3).astype(np.float32))

    def call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.offset


class TemporalBlock(layers.Layer):
    """An unpadded convolution, batch norm, ReLU, and pooling by two."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.convolution = layers.Conv1D(size, KERNEL, name="convolution")
        self.norm = MaskedBatchNorm(0.9, 1e-5, name="norm")

    def build(self, x_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        x, lengths = self.convolution(x), ops.maximum(lengths - KERNEL + 1, 0)
        x = ops.relu(self.norm(x, valid_frames(lengths, ops.shape(x)[1], "float32")[:, :, None], training=training))
        return ops.maximum(x[:, ::2], x[:, 1::2]), lengths // 2


class Classifier(layers.Layer):
    """A linear classifier with no bias, in which each class's weight vector has unit length."""

    def __init__(self, classes: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.classes, self.supports_masking = classes, True

    def build(self, x_shape: Any) -> None:
        self.kernel = self.add_weight((x_shape[-1], self.classes), "glorot_uniform", name="kernel")

    def call(self, x: Tensor) -> Tensor:
        return ops.matmul(x, ops.normalize(self.kernel, 0))


class SmkdNetwork(keras.Model):
    """Frames, uint8 [B, T, side, side, 3], to features [B, T / 4, size], both heads' logits, and the lengths."""

    def __init__(self, options: Smkd, side: int, classes: int) -> None:
        super().__init__(name="model", autocast=False)
        self.depth = options.depth
        with keras.name_scope("network"), keras.name_scope("model"):
            with keras.name_scope("backbone"):
                self.backbone = keras_hub.models.ResNetBackbone(
                    input_conv_filters=[64],
                    input_conv_kernel_sizes=[7],
                    stackwise_num_filters=[64, 128, 256, 512][: options.stages],
                    stackwise_num_blocks=BLOCKS[options.depth][: options.stages],
                    stackwise_num_strides=[1, 2, 2, 2][: options.stages],
                    block_type="basic_block",
                )
            self.pixels = Pixels(name="pixels") if options.pixels == "preset" else lambda x: x / 127.5 - 1
            self.blocks = [TemporalBlock(options.embedding_size, name=f"temporal_{place}") for place in range(2)]
            self.lstms = [
                layers.Bidirectional(
                    layers.LSTM(options.lstm_size, return_sequences=True, name="lstm"), name=f"lstm_{place}"
                )
                for place in range(options.lstm_layers)
            ]
            self.dropout, self.classifier = Dropout(options.dropout), Classifier(classes, name="classifier")
            self.built = True
            self.call(tf.zeros((1, 1, side, side, 3), tf.uint8), tf.ones(1, tf.int32))

    def call(self, frames: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Only real frames go through the ResNet. Its batch norm keeps ImageNet's statistics, so that a
        # frame's vector does not depend on its batch.
        used = ops.maximum(lengths, 1)
        images = self.pixels(ops.cast(tf.boolean_mask(frames, valid_frames(used, ops.shape(frames)[1])), "float32"))
        vectors = ops.mean(self.backbone(images, training=False), (1, 2))

        # Each clip is padded with its own first and last frame.
        def padded(count: Tensor) -> Tensor:
            return (count + STRIDE - 1) // STRIDE * STRIDE + 2 * MARGIN

        places = ops.minimum(ops.maximum(ops.arange(padded(ops.max(used))) - MARGIN, 0)[None], used[:, None] - 1)
        x, lengths = (
            tf.gather(vectors, places + (ops.cumsum(used) - used)[:, None]),
            padded(lengths) * ops.sign(lengths),
        )
        for block in self.blocks:
            x, lengths = block(x, lengths, training=training)
        y, mask = x, valid_frames(ops.maximum(lengths, 1), ops.shape(x)[1])
        for place, lstm in enumerate(self.lstms):
            y = lstm(self.dropout(y, training=training) if place else y, mask=mask)
        return ops.cast(x, "float32"), self.classifier(x), self.classifier(y), lengths

    def load_backbone(self, preset: str) -> None:
        try:
            with console.silenced():
                source = keras_hub.models.ResNetBackbone.from_preset(preset)
        except Exception as error:  # Hubs and loaders raise many kinds.
            raise KasrError(
                f"model.weights: {preset} cannot be loaded ({str(error).strip().splitlines()[0][:200]}). "
                "Check the name and the network, give a preset's folder, or set null to start from random weights."
            ) from error
        theirs = {layer.name: layer.get_weights() for layer in source.layers}
        for layer in self.backbone.layers:
            found = theirs.get(layer.name, [])
            if list(map(np.shape, found)) != [tuple(weight.shape) for weight in layer.weights]:
                raise UsageError(f"model.weights: {preset} is not a ResNet-{self.depth}. Set model.depth.")
            layer.set_weights(found)
        with (
            contextlib.suppress(ValueError, FileNotFoundError),
            console.silenced(),
        ):  # A bare backbone has no converter.
            converter = keras_hub.layers.ResNetImageConverter.from_preset(preset)
            if converter and converter.scale is not None and isinstance(self.pixels, Pixels):
                self.pixels.set(converter.scale, converter.offset or 0.0)


class EmbeddingNetwork(Network):
    model_options: Smkd
    features_options: VideoFrames

    def __init__(self, model: Smkd, features: VideoFrames, classes: int) -> None:
        super().__init__(model, features)
        self.model, self.built = model.build(features.crop, classes), True

    def call(self, frames: Tensor, lengths: Tensor, training: bool = False) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.model(frames, lengths, training=training)

    def load_pretrained(self) -> None:
        if preset := self.model_options.preset:
            console.say(f"Starting the ResNet from {preset}.")
            self.model.load_backbone(preset)

    def signatures(
        self, batch_size: int = 1, chunk_frames: int | None = None, activations: Sequence[str] = ()
    ) -> dict[str, Signature]:
        def embed(frames: Tensor, length: Tensor) -> Tensors:
            features, _, logits, length = self(frames, length)
            return {"features": features, "log_probs": tf.nn.log_softmax(logits), "length": length}

        side = self.features_options.crop
        frames = spec("frames", None, None, side, side, 3, dtype="uint8")
        return {"embed": (embed, [frames, spec("length", None, dtype="int32")])}

    def batch_losses(self, batch: Mapping[str, Tensor], batches: Any) -> Losses:
        """Each head's CTC loss per sentence, and the per-frame distillation loss from the LSTM head to the other."""
        options = self.model_options
        _, student, teacher, lengths = self(batch["sign/inputs"], batch["sign/input_lengths"], training=True)
        labels, sizes = batch["sign/targets"], tf.maximum(batch["sign/target_lengths"] - 1, 0)  # without <eos>
        sentences = tf.reduce_sum(tf.cast(lengths > 0, tf.float32))
        losses = {
            name: (tf.reduce_sum(ctc_loss(logits, lengths, labels, sizes)), sentences)
            for name, logits in {"ctc_convolution": student, "ctc_lstm": teacher}.items()
        }
        student_log_probs, teacher_log_probs = (
            tf.nn.log_softmax(x[:, :, :-1] / options.temperature) for x in (student, tf.stop_gradient(teacher))
        )
        valid = valid_frames(lengths, tf.shape(student)[1], "float32")
        divergence = tf.reduce_sum(
            tf.reduce_sum(tf.exp(teacher_log_probs) * (teacher_log_probs - student_log_probs), 2) * valid
        )
        return losses | {
            "distillation": (options.distillation * options.temperature**2 * divergence, tf.reduce_sum(valid))
        }

"""The CTC network, its runner and its loss."""

from collections.abc import Mapping, Sequence
from typing import Any

from kasr.nn import backend  # isort: skip
import keras
import numpy as np
from keras import ops

from kasr.contracts import Features, Model, Stage, Tensor
from kasr.data.loader import Loader, pad_rows
from kasr.errors import UsageError
from kasr.nn.ctc import ctc_loss, fits
from kasr.nn.front_end import FrontEnd, Hook
from kasr.nn.signatures import Signature, spec
from kasr.nn.streaming import Carry
from kasr.tasks.ctc.augmenter import augmenter
from kasr.tasks.ctc.signatures import StreamSignature, transcribe_signature
from kasr.tasks.keras_runner import SignatureRunner, with_few_shapes
from kasr.tasks.task import Losses

CLIPS = [spec("samples", None, None), spec("lengths", None, dtype="int32")]
#: With static shapes: the least that a clip is padded to, and how many samples go through the network at once.
SHORTEST, SAMPLES_A_CALL = 2**15, 2**19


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
        super().__init__(network, lambda: {"transcribe": transcribe_signature(network, 1, ()), **network.signatures()})

        def forward(samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            logits, lengths = network(samples, lengths)
            return ops.log_softmax(logits), lengths

        self._forward = backend.compiled(forward, CLIPS, [network])

    def log_probs(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        samples, lengths = pad_rows(clips)
        samples, results = with_few_shapes(samples, {1: SHORTEST}), []
        rows = max(1, SAMPLES_A_CALL // samples.shape[1]) if backend.STATIC_SHAPES and len(clips) > 1 else len(clips)
        for start in range(0, len(clips), rows):
            part = (with_few_shapes(each[start : start + rows], {0: rows}) for each in (samples, lengths))
            results += [row[:length] for row, length in zip(*self._forward(*part), strict=True)]
        return results[: len(clips)]


def build_network(model: Model, features: Features, classes: int) -> CtcNetwork:
    network, samples = CtcNetwork(model, features, classes), features.sample_rate // 4
    backend.build(network, np.zeros((1, samples), np.float32), np.array([samples], np.int32))
    return network


def ctc_losses(network: Any, batch: Mapping[str, Tensor], loader: Loader) -> Losses:
    """The loss is per token, so that long and short batches weigh alike."""
    hook = augmenter(loader, batch["draws"])
    logits, lengths = network(batch["inputs"], batch["lengths"], start=loader.stage, hook=hook, training=True)
    labels, label_lengths = batch["labels"], batch["label_lengths"]
    tokens = ops.where(fits(labels, label_lengths, lengths), ops.maximum(ops.cast(label_lengths, "float32"), 1.0), 0.0)
    total, count = ops.sum(ctc_loss(logits, lengths, labels, label_lengths)), ops.sum(tokens)
    penalties = network.losses  # from the layers' Keras regularisers
    return {"ctc": (total, count)} | ({"penalty": (sum(penalties) * count, count)} if penalties else {})

"""The CTC network, its runner and its loss."""

from collections.abc import Mapping, Sequence

from kasr.nn import backend  # isort: skip
import numpy as np
from keras import ops

from kasr.contracts import Features, Model, Stage, Tensor, TensorAugmentation
from kasr.data.loader import Loader
from kasr.errors import UsageError
from kasr.nn import Carry, FrontEnd, Losses, Network, Signature, ctc_loss, mask_padding, spec
from kasr.nn.ctc import fits
from kasr.nn.front_end import Hook
from kasr.nn.signatures import SignatureRunner, pad_to_bucket
from kasr.tasks.ctc.signatures import StreamSignature, transcribe_signature

CLIPS = [spec("samples", None, None), spec("lengths", None, dtype="int32")]
#: With static shapes: the shortest padded length of a clip, and how many samples go through the network at once.
MIN_BUCKET, SAMPLES_PER_CALL = 2**15, 2**19


class CtcNetwork(Network):
    """Samples [B, N] and lengths [B] to float32 logits [B, T, V] and their lengths."""

    features_options: Features

    def __init__(self, model: Model, features: Features, classes: int) -> None:
        super().__init__(model, features)
        self.front_end = FrontEnd(features, name="front_end")
        self.model = model.build(features.size, classes)
        self.model.name = "model"
        #: How many of a `Stack`'s stages an input at the stage `frozen` has been through.
        self.cached_stages = 0
        samples = features.sample_rate // 4
        backend.build(self, np.zeros((1, samples), np.float32), np.array([samples], np.int32))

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
        size, signatures = self.chunk_size(chunk_frames), {}
        if not (size and self.model_options.recurrent):
            signatures["transcribe"] = transcribe_signature(self, batch_size, activations)
        if size:
            signatures["stream"] = StreamSignature(self, size, batch_size, activations).signature()
        return signatures

    def runner(self) -> SignatureRunner:
        return KerasRunner(self, lambda: self.signatures() | {"transcribe": transcribe_signature(self, None, ())})

    def batch_losses(self, batch: Mapping[str, Tensor], batches: Loader) -> Losses:
        """The loss is per token, so that long and short batches weigh alike."""
        hook = augmenter(batches, batch["draws"])
        logits, lengths = self(batch["inputs"], batch["lengths"], start=batches.stage, hook=hook, training=True)
        labels, counts = batch["labels"], batch["label_lengths"]
        tokens = ops.where(fits(labels, counts, lengths), ops.maximum(ops.cast(counts, "float32"), 1.0), 0.0)
        total, count = ops.sum(ctc_loss(logits, lengths, labels, counts)), ops.sum(tokens)
        penalties = self.losses  # These come from the layers' Keras regularisers.
        return {"ctc": (total, count)} | ({"penalty": (sum(penalties) * count, count)} if penalties else {})

    def batch_weight(self, batch: Mapping[str, Tensor], losses: Losses) -> Tensor:
        return losses["ctc"][1]


class KerasRunner(SignatureRunner):
    """A runner whose `transcribe` takes any number of clips. With static shapes, it pads them to a few sizes."""

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        if signature != "transcribe" or not backend.STATIC_SHAPES:
            return super().call(signature, **inputs)
        samples, parts = pad_to_bucket(inputs["samples"], {1: MIN_BUCKET}), []
        rows = max(1, SAMPLES_PER_CALL // samples.shape[1]) if len(samples) > 1 else 1
        for start in range(0, len(samples), rows):
            batch, length = (pad_to_bucket(x[start : start + rows], {0: rows}) for x in (samples, inputs["length"]))
            parts.append(super().call(signature, samples=batch, length=length))
        return {name: np.concatenate([part[name] for part in parts])[: len(samples)] for name in parts[0]}


def augmenter(loader: Loader, draws: Tensor) -> Hook:
    """The front end's hook for a batch, given the random numbers [B, K] that the loader drew for it."""

    def hook(stage: Stage, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        start = 0
        for index, count in loader.draw_counts.items():
            augmentation = loader.recipe.augment[index]
            if isinstance(augmentation, TensorAugmentation) and augmentation.stage == stage:
                x, lengths = augmentation.transform(mask_padding(x, lengths), lengths, draws[:, start : start + count])
            start += count
        return x, lengths

    return hook

"""What the networks of the speech tasks share, and that of CTC."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from kasr.nn import backend  # isort: skip
import numpy as np
from keras import ops

from kasr.contracts import Features, Model, Stage, Tensor, TensorAugmentation
from kasr.data.loader import Loader
from kasr.errors import UsageError
from kasr.nn import Carry, FrontEnd, Losses, Network, Signature, Tensors, ctc_loss, mask_padding, spec
from kasr.nn.ctc import fits
from kasr.nn.front_end import Hook
from kasr.nn.signatures import SignatureRunner, pad_to_bucket
from kasr.tasks.speech.signatures import StreamSignature, whole_signature, window_signature

CLIPS = [spec("samples", None, None), spec("lengths", None, dtype="int32")]
#: With static shapes: the shortest padded length of a clip, and how many samples go through the network at once.
MIN_BUCKET, SAMPLES_PER_CALL = 2**15, 2**19
#: And the fewest frames or labels that a row is padded to.
MIN_ITEMS = 64


class SpeechNetwork(Network):
    """Samples [B, N] and lengths [B] to float32 frames [B, T, V] and their lengths."""

    features_options: Features
    #: The name of the signature for whole clips.
    whole_signature: ClassVar[str]

    def __init__(self, model: Model, features: Features, classes: int) -> None:
        super().__init__(model, features)
        self.front_end = FrontEnd(features, name="front_end")
        self.model = model.build(features.size, classes)
        self.model.name = "model"
        #: How many of a `Stack`'s stages an input at the stage `frozen` has been through.
        self.cached_stages = 0

    def make_weights(self) -> Self:
        samples = self.features_options.sample_rate // 4
        backend.build(self, np.zeros((1, samples), np.float32), np.array([samples], np.int32))
        return self

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def outputs(self, frames: Tensor) -> Tensors:
        """The frames as the signatures give them."""
        raise NotImplementedError

    def through(
        self, layers: Callable[..., Any], x: Tensor, lengths: Tensor, start: Stage, hook: Hook | None, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Runs the rest of the front end after the stage `start`, and then the model's `layers`."""
        if start != "frozen":
            return layers(*self.front_end(x, lengths, start=start, hook=hook), training=training)
        if self.model.frozen < self.cached_stages:
            raise UsageError("A layer whose output is cached has been unfrozen. Build with data.cache=none.")
        return layers(x, lengths, training=training, start=self.cached_stages)

    def chunk_size(self, frames: int | None = None) -> int | None:
        """The samples that a stream takes at a time to give `frames`. None if it cannot stream."""
        inputs = self.model_options.chunk_inputs(frames) if self.front_end.streams else None
        return inputs and inputs * self.features_options.hop

    def signatures(
        self, batch_size: int = 1, chunk_frames: int | None = None, activations: Sequence[str] = ()
    ) -> dict[str, Signature]:
        size, signatures = self.chunk_size(chunk_frames), {}
        if not (size and self.model_options.recurrent):
            signatures[self.whole_signature] = whole_signature(self, batch_size, activations)
        if size:
            signatures["stream"] = StreamSignature(self, size, batch_size, activations).signature()
        return signatures

    def fixed_signatures(self, chunk_frames: int | None, window_seconds: float) -> dict[str, Signature]:
        if size := self.chunk_size(chunk_frames):
            return {"fixed": StreamSignature(self, size, 1, ()).signature("int32")}
        return {"fixed": window_signature(self, round(window_seconds * self.features_options.sample_rate))}

    def runner(self) -> SignatureRunner:
        return KerasRunner(self, self.keras_signatures)

    def keras_signatures(self) -> dict[str, Signature]:
        return self.signatures() | {self.whole_signature: whole_signature(self, None, ())}

    def batch_weight(self, batch: Mapping[str, Tensor], losses: Losses) -> Tensor:
        return next(iter(losses.values()))[1]

    def with_penalties(self, losses: Losses) -> Losses:
        """Adds those of the layers' Keras regularisers."""
        penalties, count = self.losses, next(iter(losses.values()))[1]
        return losses | ({"penalty": (sum(penalties) * count, count)} if penalties else {})


class CtcNetwork(SpeechNetwork):
    """Its frames are logits."""

    whole_signature: ClassVar[str] = "transcribe"

    def call(
        self, x: Tensor, lengths: Tensor, *, start: Stage = "samples", hook: Hook | None = None, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        logits, lengths = self.through(self.model, x, lengths, start, hook, training)
        return ops.cast(logits, "float32"), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        return self.model.stream(*self.front_end.stream(x, valid, carry), carry)

    def outputs(self, frames: Tensor) -> Tensors:
        return {"log_probs": ops.log_softmax(frames)}

    def batch_losses(self, batch: Mapping[str, Tensor], batches: Loader) -> Losses:
        hook = augmenter(batches, batch["draws"])
        logits, lengths = self(batch["inputs"], batch["lengths"], start=batches.stage, hook=hook, training=True)
        return self.with_penalties({"ctc": ctc_total(logits, lengths, batch["labels"], batch["label_lengths"])})


def ctc_total(logits: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The summed loss, and its number of tokens. A loss is per token, so that long and short batches weigh alike."""
    tokens = ops.where(fits(labels, counts, lengths), ops.maximum(ops.cast(counts, "float32"), 1.0), 0.0)
    return ops.sum(ctc_loss(logits, lengths, labels, counts)), ops.sum(tokens)


class KerasRunner(SignatureRunner):
    """A runner that takes any number of whole clips. With static shapes, it pads its inputs to a few sizes."""

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        if signature == "stream" or not backend.STATIC_SHAPES:
            return super().call(signature, **inputs)
        if "samples" not in inputs:
            specs, rows = self.inputs(signature) or {}, len(next(iter(inputs.values())))
            for name, x in inputs.items():
                free = [axis for axis, size in enumerate(specs[name]["shape"]) if size is None]
                inputs[name] = pad_to_bucket(x, {axis: MIN_ITEMS if axis else 1 for axis in free})
            return {name: x[:rows] for name, x in super().call(signature, **inputs).items()}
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

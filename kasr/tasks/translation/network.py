"""A translation model behind its front end, with its losses and the signatures that runners and exports call."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kasr.nn import backend  # isort: skip
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.data.signs.contracts import TAGS, TASKS, SignFeatures, TranslationModel
from kasr.nn import Losses, Network, Signature, Tensors, ctc_loss, spec, valid_frames
from kasr.nn.signatures import SignatureRunner, pad_to_bucket
from kasr.tasks.translation.front_end import SignFrontEnd

#: Extra translation text shares the loss of gloss2text.
_LOSS_OF = {task: task for task in TASKS} | {"text2text": "gloss2text"}


class TranslationNetwork(Network):
    model_options: TranslationModel
    features_options: SignFeatures

    def __init__(self, model: TranslationModel, features: SignFeatures, classes: int) -> None:
        super().__init__(model, features)
        self.front_end = SignFrontEnd(features, name="front_end")
        self.model = model.build(self.front_end.channels * features.stack, classes - 1)  # Only CTC has the blank.
        self.model.name = "model"
        one, tokens = np.ones(1, np.int32), np.ones((1, 2), np.int32)  # Keras warns of a softmax over one.
        for group in sorted(model.reads):
            x = np.zeros((1, 2, features.size or 0), np.float32) if group == "sign" else tokens
            backend.build(self, x, one, one, tokens)

    def batch_losses(self, batch: Mapping[str, Tensor], batches: Any) -> Losses:
        """A smoothed cross-entropy for each task, and CTC on the encoded signs."""
        options, losses = self.model_options, {}
        for group in sorted(options.reads):
            rows = {name.removeprefix(f"{group}/"): x for name, x in batch.items() if name.startswith(f"{group}/")}
            targets, sizes = rows["targets"], rows["target_lengths"]
            tags = ops.take(np.array([TAGS[target] for _, target in TASKS.values()], np.int32), rows["tasks"])
            states, ctc_logits, frames = self(rows["inputs"], rows["input_lengths"], tags, targets, training=True)
            totals = self._sentence_losses(states, targets, sizes)
            tokens = counts = ops.cast(sizes, "float32")
            if options.loss_per == "sentence":
                totals, counts = totals / ops.maximum(tokens, 1.0), ops.sign(tokens)
            group_tasks = [task for task in options.tasks if task.startswith("sign") == (group == "sign")]
            for name in dict.fromkeys(_LOSS_OF[task] for task in group_tasks):
                chosen = ops.take(np.array([_LOSS_OF[task] == name for task in TASKS], np.float32), rows["tasks"])
                losses[name] = ops.sum(totals * chosen), ops.sum(counts * chosen)

            if group == "sign" and options.ctc_weight:
                labels, label_lengths = rows["labels"], rows["label_lengths"]
                labelled = ops.sign(label_lengths)
                totals = options.ctc_weight * ctc_loss(ctc_logits, frames * labelled, labels, label_lengths)
                if options.loss_per == "sentence":
                    totals = totals / ops.maximum(tokens, 1.0)
                losses["ctc"] = ops.sum(totals), ops.sum(counts * ops.cast(labelled, "float32"))
        return losses

    def runner(self) -> SignatureRunner:
        return KerasRunner(self, self.signatures)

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
        length, tokens = spec("length", None, dtype="int32"), spec("tokens", None, None, dtype="int32")
        sources = {"sign": spec("features", None, None, self.features_options.size), "text": tokens}
        signatures: dict[str, Signature] = {
            f"encode_{group}": (self._encode, [sources[group], length, spec("tag", None, dtype="int32")])
            for group in sorted(self.model_options.reads)
        }
        position = spec("position", 1, dtype="int32")
        cache, memory = spec("cache", None, None, None, width), spec("memory", None, None, width)
        return signatures | {"step": (self._step, [tokens, position, cache, memory, length])}

    def _sentence_losses(self, states: Tensor, targets: Tensor, sizes: Tensor) -> Tensor:
        """Each sentence's loss [B], from the decoder's states [B, U, D]."""
        (batch, width), smoothing = ops.shape(targets), self.model_options.label_smoothing
        real = ops.reshape(valid_frames(sizes, width), (-1,))
        states, targets = ops.reshape(states, (-1, states.shape[-1])), ops.reshape(targets, (-1,))
        if backend.STATIC_SHAPES:
            each = ops.where(real, smoothed_cross_entropy(self.model.logits(states), targets, smoothing), 0.0)
            return ops.sum(ops.reshape(each, (batch, width)), 1)
        # Only real tokens reach the output layer, which is the largest product of all.
        places = ops.nonzero(real)[0]
        logits = self.model.logits(ops.take(states, places, 0))
        each = smoothed_cross_entropy(logits, ops.take(targets, places, 0), smoothing)
        return ops.segment_sum(each, places // width, batch)

    def _encode(self, x: Tensor, lengths: Tensor, tags: Tensor) -> Tensors:
        signs = len(x.shape) == 3
        if signs:
            x, lengths = self.front_end(x, lengths)
        memory, lengths = self.model.encode(x, lengths, tags)
        outputs = {"memory": ops.cast(self.model.remember(memory), "float32"), "length": lengths}
        if signs and self.model_options.ctc_weight:
            outputs["ctc_log_probs"] = ops.log_softmax(ops.cast(self.model.ctc_logits(memory), "float32"))
        return outputs

    def _step(self, tokens: Tensor, position: Tensor, cache: Tensor, memory: Tensor, lengths: Tensor) -> Tensors:
        outputs = self.model.step(tokens, position[0], cache, memory, lengths)
        logits, entry, attention = (ops.cast(x, "float32") for x in outputs)
        return {"log_probs": ops.log_softmax(logits), "entry": entry, "attention": attention}


class KerasRunner(SignatureRunner):
    """Sentences end and caches grow at every step, so with static shapes it pads the inputs and crops the outputs."""

    def call(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        if not backend.STATIC_SHAPES:
            return super().call(signature, **inputs)
        time = {"cache": 2, "memory": 1} if signature == "step" else {"features": 1, "tokens": 1}
        padded = {name: pad_to_bucket(x, {time[name]: 32} if name in time else {}) for name, x in inputs.items()}
        padded = {name: x if name == "position" else pad_to_bucket(x, {0: 8}, 4) for name, x in padded.items()}
        outputs = {name: x[: len(inputs["length"])] for name, x in super().call(signature, **padded).items()}
        if signature == "step":
            return outputs | {"attention": outputs["attention"][:, :, : inputs["memory"].shape[1]]}
        return {name: x if x.ndim < 3 else x[:, : outputs["length"].max()] for name, x in outputs.items()}


def smoothed_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Losses [N] from logits [N, V]. The target's own entropy is subtracted, so that the minimum loss is 0."""
    others = logits.shape[-1] - 1
    entropy = -sum(mass * math.log(mass / count) for mass, count in ((1 - smoothing, 1), (smoothing, others)) if mass)
    one_hot = ops.one_hot(labels, others + 1, dtype="float32")
    target = one_hot * (1 - smoothing - smoothing / others) + smoothing / others
    return ops.categorical_crossentropy(target, ops.cast(logits, "float32"), from_logits=True) - entropy

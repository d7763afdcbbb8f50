"""A model of isolated signs behind its front end, with its loss and its signature."""

from collections.abc import Mapping, Sequence
from typing import Any

from kasr.nn import backend  # isort: skip
import numpy as np
from keras import ops

from kasr.contracts import Tensor
from kasr.data.signs.contracts import IsolatedModel, SignFeatures
from kasr.nn import Losses, Network, Signature, spec
from kasr.nn.signatures import SignatureRunner
from kasr.tasks.translation.front_end import SignFrontEnd
from kasr.tasks.translation.network import KerasRunner, smoothed_cross_entropy


class IsolatedNetwork(Network):
    model_options: IsolatedModel
    features_options: SignFeatures

    def __init__(self, model: IsolatedModel, features: SignFeatures, classes: int) -> None:
        super().__init__(model, features)
        self.front_end = SignFrontEnd(features, name="front_end")
        self.model = model.build(self.front_end.channels * features.stack, classes - 1)  # It has no use for the blank.
        self.model.name = "model"
        backend.build(self, np.zeros((1, 2, features.size or 0), np.float32), np.ones(1, np.int32))

    def call(self, x: Tensor, lengths: Tensor, training: bool = False) -> Tensor:
        return ops.cast(self.model(*self.front_end(x, lengths), training=training), "float32")

    def batch_losses(self, batch: Mapping[str, Tensor], batches: Any) -> Losses:
        logits = self(batch["sign/inputs"], batch["sign/input_lengths"], training=True)
        real = ops.cast(batch["sign/input_lengths"] > 0, "float32")
        losses = smoothed_cross_entropy(logits, batch["sign/targets"][:, 0], self.model_options.label_smoothing)
        return {"sign": (ops.sum(losses * real), ops.sum(real))}

    def runner(self) -> SignatureRunner:
        return KerasRunner(self, self.signatures)

    def signatures(
        self, batch_size: int = 1, chunk_frames: int | None = None, activations: Sequence[str] = ()
    ) -> dict[str, Signature]:
        inputs = [spec("features", None, None, self.features_options.size), spec("length", None, dtype="int32")]
        return {"classify": (lambda x, lengths: {"log_probs": ops.log_softmax(self(x, lengths))}, inputs)}

"""A transducer's network: a model plugin's encoder, with a predictor and a joint network beside its head."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from kasr.nn import backend  # noqa: F401  # isort: skip
import keras
from keras import layers, ops

from kasr.contracts import Features, Model, Stage, Tensor
from kasr.data.loader import Loader
from kasr.errors import UsageError
from kasr.nn import LSTM, Carry, Dropout, Losses, Signature, Stack, Tensors, as_clips, as_rows, spec
from kasr.nn.front_end import Hook
from kasr.nn.transducer import transducer_loss
from kasr.recipe.objectives import Transducer
from kasr.tasks.speech.network import SpeechNetwork, augmenter, ctc_total


class Predictor(layers.Layer):
    """Tokens [B, U] to predictions [B, U, J]. The blank stands for the start of the text.

    An LSTM's state is each layer's h and c. That of the stateless kind is the embeddings of its last tokens.
    """

    def __init__(self, options: Transducer, classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.context = options.predictor_width, options.context
        count = options.predictor_layers if options.predictor == "lstm" else 0
        self.state_size = self.width * (2 * count or self.context)
        self.embedding = layers.Embedding(classes, self.width, keras.initializers.RandomNormal(0, 1), name="embedding")
        self.lstms = [LSTM(self.width, return_sequences=True, name=f"lstm_{index}") for index in range(count)]
        self.dropout = Dropout(options.dropout)
        self.projection = layers.Dense(options.joint_width, name="projection")

    def build(self, tokens_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, tokens: Tensor, training: bool = False) -> Tensor:
        x, count = self.dropout(self.embedding(tokens), training=training), ops.shape(tokens)[1]
        for lstm in self.lstms:
            x = self.dropout(lstm(x), training=training)
        if not self.lstms:
            x = ops.pad(x, [[0, 0], [self.context - 1, 0], [0, 0]])
            x = ops.concatenate([x[:, start : start + count] for start in range(self.context)], -1)
        return as_clips(self.projection(as_rows(x)), x)

    def step(self, token: Tensor, state: Tensor) -> Tensors:
        """One token [N] from a state [N, S], in operations that every runtime has."""
        x, states = ops.take(self.embedding.embeddings, token, 0), []
        for index, lstm in enumerate(self.lstms):
            h, c = (state[:, place * self.width : (place + 1) * self.width] for place in (2 * index, 2 * index + 1))
            gates = ops.matmul(x, lstm.cell.kernel) + ops.matmul(h, lstm.cell.recurrent_kernel) + lstm.cell.bias
            input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4, axis=-1)
            c = ops.sigmoid(forget_gate) * c + ops.sigmoid(input_gate) * ops.tanh(candidate)
            states += [x := ops.sigmoid(output_gate) * ops.tanh(c), c]
        state = ops.concatenate(states or [state, x], -1)[:, -self.state_size :]
        return {"predicted": ops.cast(self.projection(x if self.lstms else state), "float32"), "state": state}


class Joint(layers.Layer):
    """Pairs of a frame and a prediction, each [N, J], to log-probabilities of the classes and of any durations."""

    def __init__(self, options: Transducer, classes: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokens = layers.Dense(classes, name="tokens")
        self.durations = layers.Dense(len(options.durations), name="durations") if options.durations else None

    def build(self, encoded_shape: Any) -> None:
        """Sublayers build themselves when first called."""

    def call(self, encoded: Tensor, predicted: Tensor) -> Tensors:
        hidden, heads = ops.relu(encoded + predicted), {"log_probs": self.tokens, "duration_log_probs": self.durations}
        return {name: ops.log_softmax(ops.cast(head(hidden), "float32")) for name, head in heads.items() if head}


class TransducerNetwork(SpeechNetwork):
    """Its frames are the encoder's output, projected for the joint network. The plugin's own head is never built."""

    whole_signature: ClassVar[str] = "encoder"
    token_outputs: ClassVar[tuple[str, ...]] = ("head", "joint/tokens")
    token_inputs: ClassVar[tuple[str, ...]] = ("predictor/embedding",)

    def __init__(self, model: Model, features: Features, classes: int, options: Transducer) -> None:
        super().__init__(model, features, classes)
        if not hasattr(self.model, "encode"):
            raise UsageError(f"task: {model.name} has no encode(), so it serves CTC alone. Choose another model.")
        self.options, self.blank_id = options, classes - 1
        self.encoder_projection = layers.Dense(options.joint_width, name="encoder_projection")
        self.predictor = Predictor(options, classes, name="predictor")
        self.joint = Joint(options, classes, name="joint")
        self.head = layers.Dense(classes, name="head", dtype="float32") if options.ctc_weight else None

    def call(
        self, x: Tensor, lengths: Tensor, *, start: Stage = "samples", hook: Hook | None = None, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        hidden, lengths = self.through(self._encode, x, lengths, start, hook, training)
        with keras.name_scope(self.model.name):
            encoded = self._projected(hidden)
            if not self.joint.built:
                self.joint(encoded[:, 0], self.predictor(ops.zeros_like(lengths)[:, None])[:, 0])
                if self.head:
                    self.head(as_rows(hidden))
        return ops.cast(encoded, "float32"), lengths

    def stream(self, x: Tensor, valid: Tensor, carry: Carry) -> tuple[Tensor, Tensor]:
        hidden, valid = self.model.encode_stream(*self.front_end.stream(x, valid, carry), carry)
        return self._projected(hidden), valid

    def chunk_size(self, frames: int | None = None) -> int | None:
        return super().chunk_size(frames) if hasattr(self.model, "encode_stream") else None

    def outputs(self, frames: Tensor) -> Tensors:
        return {"encoded": frames}

    def signatures(
        self, batch_size: int = 1, chunk_frames: int | None = None, activations: Sequence[str] = ()
    ) -> dict[str, Signature]:
        return super().signatures(batch_size, chunk_frames, activations) | self._search_signatures("", None)

    def fixed_signatures(self, chunk_frames: int | None, window_seconds: float) -> dict[str, Signature]:
        return super().fixed_signatures(chunk_frames, window_seconds) | self._search_signatures("fixed_", 1)

    def _search_signatures(self, prefix: str, rows: int | None) -> dict[str, Signature]:
        predictor = [spec("token", rows, dtype="int32"), spec("state", rows, self.predictor.state_size)]
        joint = [spec(name, rows, self.options.joint_width) for name in ("encoded", "predicted")]
        return {
            f"{prefix}predictor": (lambda *inputs: self.predictor.step(*inputs), predictor),
            f"{prefix}joint": (lambda *inputs: self.joint(*inputs), joint),
        }

    def keras_signatures(self) -> dict[str, Signature]:
        inputs = [spec("encoded", 1, None, self.options.joint_width), spec("length", 1, dtype="int32")]
        inputs += [spec("labels", 1, None, dtype="int32"), spec("label_length", 1, dtype="int32")]
        return super().keras_signatures() | {"loss": (lambda *inputs: {"loss": self._loss(*inputs)}, inputs)}

    def batch_losses(self, batch: Mapping[str, Tensor], batches: Loader) -> Losses:
        hook, labels, counts = augmenter(batches, batch["draws"]), batch["labels"], batch["label_lengths"]
        hidden, lengths = self.through(self._encode, batch["inputs"], batch["lengths"], batches.stage, hook, True)
        losses = self._loss(self._projected(hidden), lengths, labels, counts, training=True)
        tokens = ops.maximum(ops.cast(counts, "float32"), 1.0) * ops.sign(ops.cast(lengths, "float32"))
        totals = {"transducer": (ops.sum(losses), ops.sum(tokens))}
        if self.head:
            total, count = ctc_total(as_clips(self.head(as_rows(hidden)), hidden), lengths, labels, counts)
            totals["ctc"] = self.options.ctc_weight * total, count
        return self.with_penalties(totals)

    def _encode(self, *arguments: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
        """A weight is named after the scopes that it is made in. A `Stack` opens its own, by calling itself."""
        with contextlib.nullcontext() if isinstance(self.model, Stack) else keras.name_scope(self.model.name):
            return self.model.encode(*arguments, **options)

    def _projected(self, hidden: Tensor) -> Tensor:
        return as_clips(self.encoder_projection(as_rows(hidden)), hidden)

    def _loss(self, encoded: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor, training: bool = False) -> Tensor:
        tokens = ops.pad(labels, [[0, 0], [1, 0]], constant_values=self.blank_id)
        predicted = self.predictor(tokens, training=training)
        encoded, durations = ops.cast(encoded, predicted.dtype), self.options.durations
        weights = [
            each for head in (self.joint.tokens, self.joint.durations) if head for each in (head.kernel, head.bias)
        ]
        return transducer_loss(encoded, lengths, predicted, labels, counts, weights, durations)
